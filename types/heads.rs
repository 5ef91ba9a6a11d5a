//! Borrowed rows of attention heads, whose shape has been checked against their slice.

use std::fmt;

use super::Format;

/// Queries, keys, values or a mask, where an engine keeps them: a row for each sequence, token and
/// head, in that order.
///
/// A row is contiguous. Rows may lie in any order, and may overlap or repeat. So V can be the first
/// part of K's rows, and a stride of zero gives every sequence the same cache.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub(crate) format: Format,
    pub(crate) bytes: &'a [u8],
    pub(crate) sequences: usize,
    pub(crate) tokens: usize,
    pub(crate) heads: usize,
    /// The values in a row.
    pub(crate) size: usize,
    pub(crate) row_bytes: usize,
    /// In bytes, between sequences, tokens and heads.
    pub(crate) strides: [usize; 3],
}

impl<'a> Heads<'a> {
    /// The sequences, the tokens, the heads and the values in a row.
    pub fn shape(&self) -> [usize; 4] {
        [self.sequences, self.tokens, self.heads, self.size]
    }

    /// How the values are stored.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Where a row starts, or would.
    #[inline(always)]
    pub(crate) fn offset(&self, sequence: usize, token: usize, head: usize) -> usize {
        let [across, along, between] = self.strides;
        (sequence * across + head * between).wrapping_add(token.wrapping_mul(along))
    }

    #[inline(always)]
    pub(crate) fn row(&self, sequence: usize, token: usize, head: usize) -> &'a [u8] {
        &self.bytes[self.offset(sequence, token, head)..][..self.row_bytes]
    }
}

impl fmt::Debug for Heads<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Heads")
            .field("format", &self.format)
            .field("shape", &self.shape())
            .field("byte_strides", &self.strides)
            .finish()
    }
}
