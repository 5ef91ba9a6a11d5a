//! Rows of blocks as a GGUF file stores them.

use super::{Layout, Moves};
use crate::types::{Format, Result};

/// Rows of `k` weights, of which there is at least one. They may have any alignment.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a> {
    pub format: Format,
    pub moves: &'static Moves,
    pub k: usize,
    pub row_bytes: usize,
    /// From one row to the next. The bytes between rows are not to be read.
    pub stride: usize,
    /// From the first row on.
    pub bytes: &'a [u8],
}

impl<'a> Blocks<'a> {
    pub fn new(format: Format, bytes: &'a [u8], k: usize, stride: usize) -> Result<Self> {
        let (moves, row_bytes) = (Moves::of(format)?, format.byte_len(1, k)?);
        Ok(Self { format, moves, k, row_bytes, stride, bytes })
    }

    pub fn layout(&self) -> Layout {
        self.format.codec().layout
    }

    pub fn row(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.stride..][..self.row_bytes]
    }

    /// So many rows from `first` on.
    pub fn rows(self, first: usize, count: usize) -> Self {
        let len = (count - 1) * self.stride + self.row_bytes;
        Self { bytes: &self.bytes[first * self.stride..][..len], ..self }
    }

    pub fn count(&self) -> usize {
        self.bytes.len().div_ceil(self.stride)
    }
}
