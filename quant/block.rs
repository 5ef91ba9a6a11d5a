//! What a format must say about itself: how one block decodes, and how floats become one.

use std::array::from_fn;

use half::{bf16, f16};

use super::{Layout, MAX_SUB_BLOCKS, ScaleType, Shift};
use crate::types::halves::widen_f16;

/// The most packed blocks that a stored one becomes.
const MAX_PARTS: usize = 4;

/// One block of one output column, free of any byte order.
///
/// A weight is `(integer − centre) · scale · sub_scale + offset · sub_offset`. The [`Layout`] says
/// which integer a code stands for, and what the centre is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block<const LEN: usize> {
    pub codes: [u8; LEN],
    /// The bits of the layout's type of scale, for each of the layout's blocks that this one is cut into.
    pub scales: [u16; MAX_PARTS],
    /// Zero where the layout has no offset.
    pub offset: f16,
    /// Ones where it has no sub-blocks.
    pub sub_scales: [i8; MAX_SUB_BLOCKS],
    pub sub_offsets: [u8; MAX_SUB_BLOCKS],
}

impl<const LEN: usize> Block<LEN> {
    /// A block with no offset and no sub-blocks.
    #[inline(always)]
    pub fn new(codes: [u8; LEN], scale: u16) -> Self {
        Self {
            codes,
            scales: [scale; _],
            offset: f16::ZERO,
            sub_scales: [1; _],
            sub_offsets: [1; _],
        }
    }

    pub fn scale(&self, layout: Layout, part: usize) -> f32 {
        match (layout.scale, self.scales[part]) {
            (ScaleType::F16, bits) => widen_f16(f16::from_bits(bits)),
            (ScaleType::E4m3, bits) => layout.factor.scale(bits as u8),
            (_, bits) => bf16::from_bits(bits).into(),
        }
    }

    /// The weights that the block stands for.
    #[inline(never)]
    pub fn values(&self, layout: Layout) -> [f32; LEN] {
        let scales: [f32; MAX_PARTS] = from_fn(|part| self.scale(layout, part));
        let offset = widen_f16(self.offset);
        from_fn(|place| {
            let scale = scales[place >> layout.block_len.ilog2()];
            let sub = layout.sub_block_of(place);
            let integer = i32::from(layout.integer(self.codes[place])) - layout.centre();
            let scaled = integer as f32 * (scale * f32::from(self.sub_scales[sub]));
            // Adding a zero offset would turn −0 into +0.
            match layout.shift {
                Shift::Offset => scaled + offset * f32::from(self.sub_offsets[sub]),
                _ => scaled,
            }
        })
    }
}

/// A source format with `LEN` weights in a block, as it is stored in a file.
pub(super) trait BlockFormat<const LEN: usize> {
    const BYTES: usize;
    const LAYOUT: Layout;
    /// A greater magnitude is refused, where the type of the scale would not overflow with it.
    const LARGEST: f32 = f32::MAX;

    /// Reads [`Self::BYTES`] bytes without loss. Any bytes are a valid block.
    fn decode(bytes: &[u8]) -> Block<LEN>;

    /// The inverse of [`Self::decode`], into bytes that start as zero.
    fn encode(block: &Block<LEN>, bytes: &mut [u8]);

    /// Rounds finite values to a block. Others give any block.
    fn quantize(values: &[f32; LEN]) -> Block<LEN>;
}

#[inline(always)]
pub(super) fn read_u16(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

#[inline(always)]
pub(super) fn read_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].as_chunks().0[0])
}

pub(super) fn write_u16(value: u16, bytes: &mut [u8], at: usize) {
    bytes[at..at + 2].copy_from_slice(&value.to_le_bytes());
}

#[inline(always)]
pub(super) fn read_f16(bytes: &[u8], at: usize) -> f16 {
    f16::from_bits(read_u16(bytes, at))
}

pub(super) fn write_f16(value: f16, bytes: &mut [u8], at: usize) {
    write_u16(value.to_bits(), bytes, at);
}
