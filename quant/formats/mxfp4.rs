//! MXFP4: an exponent byte, then 32 four-bit floats. A weight is `LEVELS[index] · 2^(exponent − 128)`.
//!
//! As in ggml, an exponent of 255 is a number like any other, and not a NaN.

use half::bf16;

use crate::quant::block::{Block, BlockFormat};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Layout, ScaleType, round};

pub(super) struct Mxfp4;

/// Twice each E2M1 float, which makes it an integer.
const LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

type CodeBits = Plane<1, 4, 16>;

/// The scale, as the bits of a bf16. The first two are subnormal.
#[inline(always)]
fn scale_bits(exponent: u8) -> u16 {
    if exponent < 2 { 0x20 << exponent } else { u16::from(exponent - 1) << 7 }
}

impl BlockFormat<32> for Mxfp4 {
    const BYTES: usize = 17;
    const LAYOUT: Layout = Layout { scale: ScaleType::Power, ..Layout::of_levels(LEVELS) };

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<32> {
        Block::new(CodeBits::read(bytes), scale_bits(bytes[0]))
    }

    fn encode(block: &Block<32>, bytes: &mut [u8]) {
        bytes[0] = if block.scale == scale_bits(0) { 0 } else { (block.scale >> 7) as u8 + 1 };
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 32]) -> Block<32> {
        // The extreme is then from 8 to 16 times the scale.
        let scale = scale_bits((round::extreme(values).abs().log2().floor() + 125.0) as u8);
        let weights = LEVELS.map(|level| f32::from(level) * bf16::from_bits(scale).to_f32());
        let nearest = |value: f32| {
            let error = |&index: &u8| (weights[usize::from(index)] - value).abs().to_bits();
            (0..16).min_by_key(error).unwrap_or(0)
        };
        Block::new(values.map(nearest), scale)
    }
}
