//! Q5_1: an f16 scale, an f16 offset, then 32 five-bit codes. A weight is `code · scale + offset`.

use crate::quant::block::{Block, BlockFormat, read_f16, read_u16, write_f16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, round};

pub(super) struct Q5_1;

type CodeBits = (Plane<8, 4, 16>, Plane<4, 1, 1>);

impl BlockFormat<32> for Q5_1 {
    const BYTES: usize = 24;
    const LAYOUT: Layout = Layout::short(Codes::FiveBits, Shift::Offset);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<32> {
        Block {
            offset: read_f16(bytes, 2),
            ..Block::new(CodeBits::read(bytes), read_u16(bytes, 0))
        }
    }

    fn encode(block: &Block<32>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 0);
        write_f16(block.offset, bytes, 2);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 32]) -> Block<32> {
        round::with_offset(values, Self::LAYOUT.codes)
    }
}
