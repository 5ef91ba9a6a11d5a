//! Q5_0: an f16 scale, then 32 five-bit codes. A weight is `(code − 16) · scale`.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, round};

pub(super) struct Q5_0;

type CodeBits = (Plane<6, 4, 16>, Plane<2, 1, 1>);

impl BlockFormat<32> for Q5_0 {
    const BYTES: usize = 22;
    const LAYOUT: Layout = Layout::short(Codes::FiveBits, Shift::None);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<32> {
        Block::new(CodeBits::read(bytes), read_u16(bytes, 0))
    }

    fn encode(block: &Block<32>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 0);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 32]) -> Block<32> {
        round::centred(values, Self::LAYOUT.codes)
    }
}
