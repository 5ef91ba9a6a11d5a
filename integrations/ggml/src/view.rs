//! A tensor as a stack of matrices.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use qgemm::{Format, PackedWeights};

use crate::abi::Tensor;

/// Where some N × K matrices lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub format: Format,
    pub n: usize,
    pub k: usize,
    /// The matrices along the two outer dimensions.
    pub counts: [usize; 2],
    /// The bytes between rows, and along those dimensions.
    strides: [usize; 3],
    row_bytes: usize,
    /// Its first address, and the one after its last.
    pub start: usize,
    pub end: usize,
}

impl View {
    /// `None` if qgemm lacks the tensor's type, or its rows are not runs of bytes.
    pub fn of(tensor: &Tensor) -> Option<Self> {
        let format =
            Format::ALL.iter().copied().find(|format| format.ggml_type() == tensor.kind)?;
        let ([k, n, counts @ ..], [step, strides @ ..]) = (tensor.sizes, tensor.strides);
        let row_bytes = format.byte_len(1, k).ok()?;
        let Range { start, end } = tensor.extent(row_bytes);
        let view = Self { format, n, k, counts, strides, row_bytes, start, end };
        (Ok(step) == format.byte_len(1, format.block_len())).then_some(view)
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start..self.end
    }

    /// The rows of all matrices.
    pub fn rows(&self) -> usize {
        self.n * self.counts[0] * self.counts[1]
    }

    pub fn matrix_bytes(&self) -> usize {
        self.n * self.row_bytes
    }

    /// The bytes from each row to the next, if that is the same for all and they do not overlap.
    pub fn row_stride(&self) -> Option<usize> {
        let sizes = [self.n, self.counts[0], self.counts[1]];
        let axes = sizes.into_iter().zip(self.strides).filter(|&(size, _)| size > 1);
        let first = axes.clone().next().map_or(self.row_bytes, |(_, stride)| stride);
        let next = |expected, (size, stride)| (stride == expected).then(|| size * stride);
        (first >= self.row_bytes && { axes }.try_fold(first, next).is_some()).then_some(first)
    }

    /// Whether its rows follow each other, with nothing between.
    pub fn is_dense(&self) -> bool {
        self.start == self.end || self.row_stride() == Some(self.row_bytes)
    }

    /// One of [`rows`](Self::rows), from the `bytes` at its addresses.
    pub fn row<'a>(&self, bytes: &'a [u8], row: usize) -> &'a [u8] {
        let (matrix, inner) = (row / self.n, self.counts[0]);
        let indices = [row % self.n, matrix % inner, matrix / inner];
        let start: usize =
            indices.iter().zip(self.strides).map(|(index, stride)| index * stride).sum();
        &bytes[start..][..self.row_bytes]
    }

    /// Packs each matrix, from the `bytes` at its addresses.
    pub fn pack(&self, bytes: &[u8]) -> Result<Arc<[PackedWeights]>> {
        let (Self { format, n, k, .. }, length) = (*self, self.matrix_bytes());
        let pack = |matrix: usize| {
            if self.is_dense() {
                return Ok(PackedWeights::from_blocks(
                    format,
                    &bytes[matrix * length..][..length],
                    n,
                    k,
                )?);
            }
            let mut rows = Vec::new();
            rows.try_reserve_exact(length)?;
            (matrix * n..).take(n).for_each(|row| rows.extend(self.row(bytes, row)));
            Ok(PackedWeights::from_blocks(format, &rows, n, k)?)
        };
        (0..self.counts[0] * self.counts[1]).map(pack).collect()
    }
}
