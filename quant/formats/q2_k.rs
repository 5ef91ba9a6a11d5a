//! Q2_K: sixteen bytes that each hold a sub-scale and a sub-offset, 256 two-bit codes, an f16 scale,
//! then an f16 minimum. A weight is `code · scale · sub_scale − minimum · sub_offset`.

use bytemuck::must_cast;

use crate::quant::block::{Block, BlockFormat, read_f16, read_u16, write_f16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, fit};

pub(super) struct Q2K;

/// The sub-scales, then the sub-offsets.
type FactorBits = Plane<0, 4, 16>;
type CodeBits = Plane<16, 2, 32>;

impl BlockFormat<256> for Q2K {
    const BYTES: usize = 84;
    const LAYOUT: Layout = Layout::short(Codes::TwoBits, Shift::Offset).with_sub_blocks(16);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<256> {
        let [scales, sub_offsets]: [[u8; 16]; 2] = must_cast(FactorBits::read::<32>(bytes));
        let (scale, offset) = (read_u16(bytes, 80), -read_f16(bytes, 82));
        Block {
            offset,
            sub_scales: must_cast(scales),
            sub_offsets,
            ..Block::new(CodeBits::read(bytes), scale)
        }
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        FactorBits::write::<32>(must_cast([must_cast(block.sub_scales), block.sub_offsets]), bytes);
        CodeBits::write(block.codes, bytes);
        write_u16(block.scales[0], bytes, 80);
        write_f16(-block.offset, bytes, 82);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        fit::quantize(values, Self::LAYOUT, 0..=15)
    }
}
