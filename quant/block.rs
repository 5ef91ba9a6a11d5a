//! What a format must say about itself: how one block decodes, and how floats become one.

use half::f16;

use super::{Layout, Shift};

/// Consecutive values along K that share a scale.
pub(super) const BLOCK_LEN: usize = 32;

/// One block of one output column, free of any byte order.
///
/// Weight `i` is `(codes[i] − centre) · scale + offset`, where `centre` belongs to the [`Layout`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub codes: [u8; BLOCK_LEN],
    pub scale: f16,
    /// Zero where the layout has no offset.
    pub offset: f16,
}

impl Block {
    /// The weights that the block stands for.
    pub fn values(&self, layout: Layout) -> [f32; BLOCK_LEN] {
        let (scale, offset) = (self.scale.to_f32(), self.offset.to_f32());
        self.codes.map(|code| {
            let scaled = (i32::from(code) - layout.centre()) as f32 * scale;
            // Adding a zero offset would turn −0 into +0.
            if layout.shift == Shift::Offset { scaled + offset } else { scaled }
        })
    }
}

/// A source format, as it is stored in a file.
pub(super) trait BlockFormat {
    const NAME: &'static str;
    /// The format's number in ggml's `ggml_type` and in GGUF files.
    const GGML_TYPE: u32;
    const BYTES: usize;
    const LAYOUT: Layout;

    /// Reads [`Self::BYTES`] bytes without loss. Any bytes are a valid block.
    fn decode(bytes: &[u8]) -> Block;

    /// The inverse of [`Self::decode`].
    fn encode(block: &Block, bytes: &mut [u8]);

    /// Rounds finite values to a block, exactly as ggml's reference quantizer does.
    fn quantize(values: &[f32; BLOCK_LEN]) -> Block;
}

/// `1 / scale`, or zero for the scale of an all-zero block.
pub(super) fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

#[inline(always)]
pub(super) fn read_f16(bytes: &[u8]) -> f16 {
    f16::from_le_bytes([bytes[0], bytes[1]])
}

/// ggml's nibble order: byte `j` holds code `j` in its low half and code `j + 16` in its high half.
#[inline(always)]
pub(super) fn split_nibbles(bytes: &[u8]) -> [u8; BLOCK_LEN] {
    const LOW_NIBBLES: u64 = u64::from_le_bytes([0x0f; 8]);
    let mut codes = [0; BLOCK_LEN];
    let words = codes.as_chunks_mut::<8>().0;
    // Eight at a time: byte by byte, this would be most of the cost of packing.
    for (j, &word) in bytes[..BLOCK_LEN / 2].as_chunks().0.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        words[j] = (word & LOW_NIBBLES).to_le_bytes();
        words[j + 2] = (word >> 4 & LOW_NIBBLES).to_le_bytes();
    }
    codes
}

/// The inverse of [`split_nibbles`].
pub(super) fn join_nibbles(codes: &[u8; BLOCK_LEN], bytes: &mut [u8]) {
    for (j, byte) in bytes[..BLOCK_LEN / 2].iter_mut().enumerate() {
        *byte = codes[j] | codes[j + BLOCK_LEN / 2] << 4;
    }
}
