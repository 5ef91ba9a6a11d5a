//! Q5_K: Q4_K's header, then 256 five-bit codes. A weight is as in Q4_K.

use super::q4_k::{read_header, write_header};
use crate::quant::block::{Block, BlockFormat};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, fit};

pub(super) struct Q5K;

type CodeBits = (Plane<48, 4, 32>, Plane<16, 1, 32>);

impl BlockFormat<256> for Q5K {
    const BYTES: usize = 176;
    const LAYOUT: Layout = Layout::short(Codes::FiveBits, Shift::Offset).with_sub_blocks(32);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<256> {
        read_header(bytes, CodeBits::read(bytes))
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        write_header(block, bytes);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        fit::quantize(values, Self::LAYOUT, 0..=63)
    }
}
