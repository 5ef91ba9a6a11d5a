//! Q4_0: an f16 scale, then 32 four-bit codes. A weight is `(code − 8) · scale`.

use half::f16;

use super::block::{
    BLOCK_LEN, Block, BlockFormat, join_nibbles, read_f16, reciprocal, split_nibbles,
};
use super::{Codes, Layout, Shift};

pub(super) struct Q4_0;

impl BlockFormat for Q4_0 {
    const NAME: &'static str = "q4_0";
    const GGML_TYPE: u32 = 2;
    const BYTES: usize = 18;
    const LAYOUT: Layout = Layout::short(Codes::Nibbles, Shift::None);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block {
        Block { codes: split_nibbles(&bytes[2..]), scale: read_f16(bytes), offset: f16::ZERO }
    }

    fn encode(block: &Block, bytes: &mut [u8]) {
        bytes[..2].copy_from_slice(&block.scale.to_le_bytes());
        join_nibbles(&block.codes, &mut bytes[2..]);
    }

    fn quantize(values: &[f32; BLOCK_LEN]) -> Block {
        // The value furthest from zero gets code 0, the longer end of the range, whatever its sign.
        let extreme = values.iter().fold(0.0, |a: f32, &b| if b.abs() > a.abs() { b } else { a });
        let scale = extreme / -8.0;
        let inverse = reciprocal(scale);
        Block {
            codes: values.map(|value| ((value * inverse + 8.5) as u8).min(15)),
            scale: f16::from_f32(scale),
            offset: f16::ZERO,
        }
    }
}
