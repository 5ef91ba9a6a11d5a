//! NVFP4: four E4M3 scales, then 64 of MXFP4's four-bit floats. Each scale serves sixteen.

use std::array::from_fn;

use super::mxfp4::LEVELS;
use crate::quant::block::{Block, BlockFormat};
use crate::quant::e4m3::{self, Factor};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, ScaleType, UNIT_LEN, round};

pub(super) struct Nvfp4;

type CodeBits = Plane<4, 4, 8>;

/// Rounds as ggml does: ties go up, no subnormal becomes normal, and 256 or more becomes 448.
fn scale_bits(scale: f32) -> u16 {
    // With its last bit set, no value is a tie.
    match e4m3::narrow(f32::from_bits(scale.to_bits() | 1)) {
        8 if scale < e4m3::widen(8) => 7,
        0x78.. => 0x7e,
        bits => bits.into(),
    }
}

impl BlockFormat<64> for Nvfp4 {
    const BYTES: usize = 36;
    const LAYOUT: Layout = Layout {
        block_len: UNIT_LEN,
        scale: ScaleType::E4m3,
        // The levels are doubled.
        factor: Factor::new(0.5),
        ..Layout::of_levels(Codes::NarrowLevels, LEVELS)
    };
    const LARGEST: f32 = 6.0 * e4m3::LARGEST;

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<64> {
        Block { scales: from_fn(|part| bytes[part].into()), ..Block::new(CodeBits::read(bytes), 0) }
    }

    fn encode(block: &Block<64>, bytes: &mut [u8]) {
        bytes[..4].copy_from_slice(&block.scales.map(|bits| bits as u8));
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 64]) -> Block<64> {
        let parts = values.as_chunks::<UNIT_LEN>().0;
        let scales = from_fn(|part| scale_bits(round::extreme(&parts[part]).abs() / 6.0));
        let block = Block { scales, ..Block::new([0; _], 0) };
        let scale = |place: usize| block.scale(Self::LAYOUT, place / UNIT_LEN);
        Block { codes: from_fn(|at| round::nearest_level(&LEVELS, scale(at), values[at])), ..block }
    }
}
