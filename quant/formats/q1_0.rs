//! Q1_0: an f16 scale, then 128 bits. A weight is the scale, negated where its bit is clear.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout};
use crate::types::halves::narrow_f16;

const LEVELS: [i8; 16] = [-1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

pub(super) struct Q1_0;

type CodeBits = Plane<2, 1, 1>;

impl BlockFormat<128> for Q1_0 {
    const BYTES: usize = 18;
    const LAYOUT: Layout = Layout { block_len: 128, ..Layout::of_levels(Codes::Signs, LEVELS) };

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<128> {
        Block::new(CodeBits::read(bytes), read_u16(bytes, 0))
    }

    fn encode(block: &Block<128>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 0);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 128]) -> Block<128> {
        let mean = values.iter().fold(0.0, |sum, value| sum + value.abs()) / 128.0;
        Block::new(values.map(|value| u8::from(value >= 0.0)), narrow_f16(mean).to_bits())
    }
}
