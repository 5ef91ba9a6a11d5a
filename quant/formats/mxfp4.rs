//! MXFP4: an exponent byte, then 32 four-bit floats. A weight is `LEVELS[index] · 2^(exponent − 128)`.
//!
//! As in ggml, an exponent of 255 is a number like any other, and not a NaN.

use half::bf16;

use crate::quant::block::{Block, BlockFormat};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, ScaleType, round};

pub(super) struct Mxfp4;

/// Twice each E2M1 float, which makes it an integer.
pub(crate) const LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

type CodeBits = Plane<1, 4, 16>;

/// The scale, as the bits of a bf16. The first two are subnormal.
#[inline(always)]
pub(crate) fn power_bits(exponent: u8) -> u16 {
    if exponent < 2 { 0x20 << exponent } else { u16::from(exponent - 1) << 7 }
}

/// The inverse.
pub(crate) fn exponent_of(power: u16) -> u8 {
    if power <= power_bits(0) { 0 } else { (power >> 7) as u8 + 1 }
}

impl BlockFormat<32> for Mxfp4 {
    const BYTES: usize = 17;
    const LAYOUT: Layout =
        Layout { scale: ScaleType::Power, ..Layout::of_levels(Codes::NarrowLevels, LEVELS) };

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<32> {
        Block::new(CodeBits::read(bytes), power_bits(bytes[0]))
    }

    fn encode(block: &Block<32>, bytes: &mut [u8]) {
        bytes[0] = exponent_of(block.scales[0]);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 32]) -> Block<32> {
        // The extreme is then from 8 to 16 times the scale.
        let scale = power_bits((round::extreme(values).abs().log2().floor() + 125.0) as u8);
        let nearest = |value| round::nearest_level(&LEVELS, bf16::from_bits(scale).to_f32(), value);
        Block::new(values.map(nearest), scale)
    }
}
