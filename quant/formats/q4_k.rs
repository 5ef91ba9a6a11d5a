//! Q4_K: an f16 scale, an f16 minimum, eight sub-scales and sub-offsets of six bits, then 256 four-bit
//! codes. A weight is `code · scale · sub_scale − minimum · sub_offset`.

use crate::quant::block::{Block, BlockFormat, read_f16, read_u16, write_f16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, Shift, fit};

pub(super) struct Q4K;

type CodeBits = Plane<16, 4, 32>;

/// Reads the first sixteen bytes, which Q5_K shares.
///
/// The first four sub-scales are the low six bits of bytes 4 to 7. The last four have their high
/// bits above those, and their low bits in the low nibbles of bytes 12 to 15. The sub-offsets lie
/// likewise in bytes 8 to 11 and the high nibbles.
#[inline(always)]
pub(super) fn read_header(bytes: &[u8], codes: [u8; 256]) -> Block<256> {
    let mut block = Block { offset: -read_f16(bytes, 2), ..Block::new(codes, read_u16(bytes, 0)) };
    for sub in 0..4 {
        let (scales, offsets, nibbles) = (bytes[4 + sub], bytes[8 + sub], bytes[12 + sub]);
        block.sub_scales[sub] = (scales & 63) as i8;
        block.sub_scales[4 + sub] = (scales >> 6 << 4 | nibbles & 15) as i8;
        block.sub_offsets[sub] = offsets & 63;
        block.sub_offsets[4 + sub] = offsets >> 6 << 4 | nibbles >> 4;
    }
    block
}

pub(super) fn write_header(block: &Block<256>, bytes: &mut [u8]) {
    write_u16(block.scales[0], bytes, 0);
    write_f16(-block.offset, bytes, 2);
    let (scales, offsets) = (block.sub_scales.map(i8::cast_unsigned), block.sub_offsets);
    for sub in 0..4 {
        bytes[4 + sub] = scales[sub] | scales[4 + sub] >> 4 << 6;
        bytes[8 + sub] = offsets[sub] | offsets[4 + sub] >> 4 << 6;
        bytes[12 + sub] = scales[4 + sub] & 15 | offsets[4 + sub] << 4;
    }
}

impl BlockFormat<256> for Q4K {
    const BYTES: usize = 144;
    const LAYOUT: Layout = Layout::short(Codes::Nibbles, Shift::Offset).with_sub_blocks(32);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<256> {
        read_header(bytes, CodeBits::read(bytes))
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        write_header(block, bytes);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        fit::quantize(values, Self::LAYOUT, 0..=63)
    }
}
