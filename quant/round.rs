//! Rounding to a block whose scale comes from its extremes, as ggml's reference quantizers do.

use super::block::Block;
use super::{Codes, RUN_LEN};
use crate::types::halves::narrow_f16;

/// `1 / scale`, or zero for the scale of an all-zero block.
pub(super) fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// The first of the values that are furthest from zero.
pub(super) fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |a: f32, &b| if b.abs() > a.abs() { b } else { a })
}

/// The lowest value and the highest.
pub(super) fn range(values: &[f32]) -> (f32, f32) {
    // Not `min` and `max`, which may return either of two zeros.
    let lowest = values.iter().fold(f32::MAX, |a, &b| if b < a { b } else { a });
    (lowest, values.iter().fold(f32::MIN, |a, &b| if b > a { b } else { a }))
}

/// The extreme gets code 0, the longer end of the range, whatever its sign.
pub(super) fn centred(values: &[f32; RUN_LEN], codes: Codes) -> Block<RUN_LEN> {
    let centre: u8 = 1 << (codes.bits() - 1);
    let scale = extreme(values) / -f32::from(centre);
    let (inverse, start) = (reciprocal(scale), f32::from(centre) + 0.5);
    let codes = values.map(|value| ((value * inverse + start) as u8).min(2 * centre - 1));
    Block::new(codes, narrow_f16(scale).to_bits())
}

pub(super) fn with_offset(values: &[f32; RUN_LEN], codes: Codes) -> Block<RUN_LEN> {
    let ((lowest, highest), top) = (range(values), u8::MAX >> (8 - codes.bits()));
    let scale = (highest - lowest) / f32::from(top);
    let inverse = reciprocal(scale);
    let codes = values.map(|value| (((value - lowest) * inverse + 0.5) as u8).min(top));
    Block { offset: narrow_f16(lowest), ..Block::new(codes, narrow_f16(scale).to_bits()) }
}

/// The extreme becomes −1 or 1, which have the codes 0 and 2.
pub(super) fn ternary<const LEN: usize>(values: &[f32; LEN]) -> Block<LEN> {
    let scale = extreme(values).abs();
    let inverse = reciprocal(scale);
    let codes = values.map(|value| (((value * inverse).round() + 1.0) as u8).min(2));
    Block::new(codes, narrow_f16(scale).to_bits())
}

/// The index of the first of the `levels` that, times `scale`, is nearest to `value`.
pub(super) fn nearest_level(levels: &[i8; 16], scale: f32, value: f32) -> u8 {
    let error =
        |&index: &u8| (f32::from(levels[usize::from(index)]) * scale - value).abs().to_bits();
    (0..16).min_by_key(error).unwrap_or(0)
}
