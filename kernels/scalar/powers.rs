//! Scales that are powers of two, which may be as large as any f32.

use crate::quant::{Panels, ScaleType, Stored};

/// 2⁹⁶. Times any dot product, it is finite.
pub(crate) const LARGEST_POWER: f32 = (1_u128 << 96) as f32;

/// A block of weights, and what multiplies the values of X that meet it. A greater power of two
/// could overflow where the product does not, so X takes the rest.
pub(super) fn read(weights: &Panels<'_>, column: usize, index: usize) -> (Stored, f32) {
    let block = weights.read(column, index);
    match weights.layout.scale {
        ScaleType::Power if block.scale > LARGEST_POWER => {
            (Stored { scale: LARGEST_POWER, ..block }, block.scale / LARGEST_POWER)
        }
        _ => (block, 1.0),
    }
}
