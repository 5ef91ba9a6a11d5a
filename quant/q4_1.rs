//! Q4_1: an f16 scale, an f16 offset, then 32 four-bit codes. A weight is `code · scale + offset`.

use half::f16;

use super::block::{
    BLOCK_LEN, Block, BlockFormat, join_nibbles, read_f16, reciprocal, split_nibbles,
};
use super::{Codes, Layout, Shift};

pub(super) struct Q4_1;

impl BlockFormat for Q4_1 {
    const NAME: &'static str = "q4_1";
    const GGML_TYPE: u32 = 3;
    const BYTES: usize = 20;
    const LAYOUT: Layout = Layout::short(Codes::Nibbles, Shift::Offset);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block {
        Block {
            codes: split_nibbles(&bytes[4..]),
            scale: read_f16(bytes),
            offset: read_f16(&bytes[2..]),
        }
    }

    fn encode(block: &Block, bytes: &mut [u8]) {
        bytes[..2].copy_from_slice(&block.scale.to_le_bytes());
        bytes[2..4].copy_from_slice(&block.offset.to_le_bytes());
        join_nibbles(&block.codes, &mut bytes[4..]);
    }

    fn quantize(values: &[f32; BLOCK_LEN]) -> Block {
        // Not `min` and `max`, which may return either of two zeros.
        let lowest = values.iter().fold(f32::MAX, |a, &b| if b < a { b } else { a });
        let highest = values.iter().fold(f32::MIN, |a, &b| if b > a { b } else { a });
        let scale = (highest - lowest) / 15.0;
        let inverse = reciprocal(scale);
        Block {
            codes: values.map(|value| (((value - lowest) * inverse + 0.5) as u8).min(15)),
            scale: f16::from_f32(scale),
            offset: f16::from_f32(lowest),
        }
    }
}
