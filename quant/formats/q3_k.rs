//! Q3_K: 256 three-bit codes, sixteen six-bit sub-scales, then an f16 scale. A weight is
//! `(code − 4) · scale · (sub_scale − 32)`.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, fit};

pub(super) struct Q3K;

type CodeBits = (Plane<32, 2, 32>, Plane<0, 1, 32>);
type ScaleBits = (Plane<96, 4, 8>, Plane<104, 2, 4>);

impl BlockFormat<256> for Q3K {
    const BYTES: usize = 110;
    const LAYOUT: Layout = Layout::short(Codes::ThreeBits, Shift::None).with_sub_blocks(16);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<256> {
        let sub_scales = ScaleBits::read(bytes).map(|bits| bits as i8 - 32);
        Block { sub_scales, ..Block::new(CodeBits::read(bytes), read_u16(bytes, 108)) }
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        CodeBits::write(block.codes, bytes);
        ScaleBits::write(block.sub_scales.map(|scale| (scale + 32) as u8), bytes);
        write_u16(block.scales[0], bytes, 108);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        fit::quantize(values, Self::LAYOUT, -32..=31)
    }
}
