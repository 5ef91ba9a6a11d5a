//! Q8_0: an f16 scale, then 32 signed bytes. A weight is `byte · scale`.

use half::f16;

use super::block::{BLOCK_LEN, Block, BlockFormat, read_f16, reciprocal};
use super::{Codes, Layout, Shift};

pub(super) struct Q8_0;

/// Flipping this bit of a signed byte adds 128, which makes it an unsigned code.
const SIGN: u8 = 0x80;

impl BlockFormat for Q8_0 {
    const NAME: &'static str = "q8_0";
    const GGML_TYPE: u32 = 8;
    const BYTES: usize = 34;
    const LAYOUT: Layout = Layout::short(Codes::Bytes, Shift::None);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block {
        let mut codes = [0; BLOCK_LEN];
        let stored = bytes[2..Self::BYTES].as_chunks().0;
        for (codes, &word) in codes.as_chunks_mut().0.iter_mut().zip(stored) {
            *codes = (u32::from_le_bytes(word) ^ u32::from_le_bytes([SIGN; 4])).to_le_bytes();
        }
        Block { codes, scale: read_f16(bytes), offset: f16::ZERO }
    }

    fn encode(block: &Block, bytes: &mut [u8]) {
        bytes[..2].copy_from_slice(&block.scale.to_le_bytes());
        bytes[2..].copy_from_slice(&block.codes.map(|code| code ^ SIGN));
    }

    fn quantize(values: &[f32; BLOCK_LEN]) -> Block {
        let scale = values.iter().fold(0.0, |a: f32, b| a.max(b.abs())) / 127.0;
        let inverse = reciprocal(scale);
        Block {
            codes: values.map(|value| (value * inverse).round() as i8 as u8 ^ SIGN),
            scale: f16::from_f32(scale),
            offset: f16::ZERO,
        }
    }
}
