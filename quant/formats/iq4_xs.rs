//! IQ4_XS: an f16 scale, eight six-bit sub-scales, then 256 indices into IQ4_NL's levels. A weight is
//! `level · scale · (sub_scale − 32)`.

use super::iq4_nl::Iq4Nl;
use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Layout, fit};

pub(super) struct Iq4Xs;

type CodeBits = Plane<8, 4, 16>;
type ScaleBits = (Plane<4, 4, 1>, Plane<2, 2, 1>);

impl BlockFormat<256> for Iq4Xs {
    const BYTES: usize = 136;
    const LAYOUT: Layout = Iq4Nl::LAYOUT.with_sub_blocks(32);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<256> {
        let mut block = Block::new(CodeBits::read(bytes), read_u16(bytes, 0));
        block.sub_scales[..8]
            .copy_from_slice(&ScaleBits::read::<8>(bytes).map(|bits| bits as i8 - 32));
        block
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 0);
        ScaleBits::write::<8>(std::array::from_fn(|sub| (block.sub_scales[sub] + 32) as u8), bytes);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        fit::quantize(values, Self::LAYOUT, -32..=31)
    }
}
