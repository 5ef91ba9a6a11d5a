//! TQ2_0: 256 two-bit codes, then an f16 scale. A weight is `(code − 1) · scale`.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, round};

pub(super) struct Tq2_0;

type CodeBits = Plane<0, 2, 32>;

impl BlockFormat<256> for Tq2_0 {
    const BYTES: usize = 66;
    /// In halves, it shares the kernels of two-bit groups.
    const LAYOUT: Layout = Layout { block_len: 128, ..Layout::short(Codes::TwoBits, Shift::None) };

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<256> {
        Block::new(CodeBits::read(bytes), read_u16(bytes, 64))
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 64);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        round::ternary(values)
    }
}
