//! Q8_0: an f16 scale, then 32 signed bytes. A weight is `byte · scale`.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::{Codes, Layout, Shift, round};
use crate::types::halves::narrow_f16;

pub(super) struct Q8_0;

/// Flipping this bit of a signed byte adds 128, which makes it an unsigned code.
const SIGN: u8 = 0x80;

impl BlockFormat<32> for Q8_0 {
    const BYTES: usize = 34;
    const LAYOUT: Layout = Layout::short(Codes::Bytes, Shift::None);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<32> {
        let mut codes = [0; 32];
        let stored = bytes[2..Self::BYTES].as_chunks().0;
        for (codes, &word) in codes.as_chunks_mut().0.iter_mut().zip(stored) {
            *codes = (u32::from_le_bytes(word) ^ u32::from_le_bytes([SIGN; 4])).to_le_bytes();
        }
        Block::new(codes, read_u16(bytes, 0))
    }

    fn encode(block: &Block<32>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 0);
        bytes[2..].copy_from_slice(&block.codes.map(|code| code ^ SIGN));
    }

    fn quantize(values: &[f32; 32]) -> Block<32> {
        let scale = round::extreme(values).abs() / 127.0;
        let inverse = round::reciprocal(scale);
        let codes = values.map(|value| (value * inverse).round() as i8 as u8 ^ SIGN);
        Block::new(codes, narrow_f16(scale).to_bits())
    }
}
