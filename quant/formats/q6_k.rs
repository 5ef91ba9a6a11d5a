//! Q6_K: 256 six-bit codes, sixteen signed bytes of sub-scales, then an f16 scale. A weight is
//! `(code − 32) · scale · sub_scale`.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, fit};

pub(super) struct Q6K;

type CodeBits = (Plane<0, 4, 64>, Plane<128, 2, 32>);
type ScaleBits = Plane<192, 8, 16>;

impl BlockFormat<256> for Q6K {
    const BYTES: usize = 210;
    const LAYOUT: Layout = Layout::short(Codes::SixBits, Shift::None).with_sub_blocks(16);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<256> {
        let sub_scales = ScaleBits::read(bytes).map(u8::cast_signed);
        Block { sub_scales, ..Block::new(CodeBits::read(bytes), read_u16(bytes, 208)) }
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        CodeBits::write(block.codes, bytes);
        ScaleBits::write(block.sub_scales.map(i8::cast_unsigned), bytes);
        write_u16(block.scales[0], bytes, 208);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        fit::quantize(values, Self::LAYOUT, -128..=127)
    }
}
