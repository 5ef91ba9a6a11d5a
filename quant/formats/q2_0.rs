//! Q2_0: an f16 scale, then 64 two-bit codes. A weight is `(code − 1) · scale`.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, round};

pub(super) struct Q2_0;

type CodeBits = Plane<2, 2, 1>;

impl BlockFormat<64> for Q2_0 {
    const BYTES: usize = 18;
    const LAYOUT: Layout = Layout { block_len: 64, ..Layout::short(Codes::TwoBits, Shift::None) };

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<64> {
        Block::new(CodeBits::read(bytes), read_u16(bytes, 0))
    }

    fn encode(block: &Block<64>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 0);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 64]) -> Block<64> {
        round::ternary(values)
    }
}
