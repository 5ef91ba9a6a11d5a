//! What callers can do with a [`Format`]: sizes, and conversion to and from floats.

use crate::quant::Quantize;
use crate::types::error::{check_length, unsupported};
use crate::types::memory::try_filled;
use crate::types::{Input, Output, Shape, ggml_name};
use crate::{Element, Error, Format, MatMut, MatRef, Result};

impl Format {
    /// The format with this `ggml_type` number, as a GGUF file gives it for each tensor.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`], with the type's name, if this version lacks it.
    pub fn from_ggml_type(ggml_type: u32) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|format| format.ggml_type() == ggml_type);
        found.ok_or_else(|| {
            let name = ggml_name(ggml_type);
            unsupported(
                "ggml_type",
                format_args!("is {ggml_type} ({name}), which is not supported"),
            )
        })
    }

    /// The weights in one block. K must be a multiple of this.
    pub fn block_len(self) -> usize {
        self.codec().block_len
    }

    /// Whether [`quantize`](Self::quantize) can write it. It cannot write IQ1, IQ2 or IQ3, which need
    /// a search through a codebook, guided by an importance matrix.
    pub fn can_quantize(self) -> bool {
        self.codec().quantize.is_some()
    }

    /// The size in bytes of `n` rows of `k` weights each.
    ///
    /// # Errors
    ///
    /// If `k` is not a whole number of blocks, or the size overflows.
    pub fn byte_len(self, n: usize, k: usize) -> Result<usize> {
        let block_len = self.codec().block_len;
        if !k.is_multiple_of(block_len) {
            return Err(Error::PartialBlock { format: self, k, block_len });
        }
        (k / block_len)
            .checked_mul(n)
            .and_then(|blocks| blocks.checked_mul(self.codec().block_bytes))
            .ok_or(Error::TooLarge { rows: n, cols: k })
    }

    /// Rounds an N × K matrix of weights to this format.
    ///
    /// The bytes are those of ggml's reference quantizer, except in the K-quants, IQ4_NL and IQ4_XS.
    /// There each quantizer searches for scales in its own way.
    ///
    /// # Errors
    ///
    /// Unless it [`can_quantize`](Self::can_quantize). Also if K is not a whole number of blocks, a
    /// value is not finite or is too large for the format, or memory runs out.
    pub fn quantize<T: Element>(self, weights: MatRef<'_, T>) -> Result<Vec<u8>> {
        self.quantize_erased(weights.erase())
    }

    /// Decodes `blocks` into the N × K matrix `weights`.
    ///
    /// # Errors
    ///
    /// If K is not a whole number of blocks, or `blocks` has the wrong length.
    pub fn dequantize<T: Element>(self, blocks: &[u8], weights: MatMut<'_, T>) -> Result<()> {
        self.dequantize_erased(blocks, weights.erase())
    }

    fn quantize_erased(self, weights: Input<'_>) -> Result<Vec<u8>> {
        let mut blocks = try_filled(self.byte_len(weights.shape.rows, weights.shape.cols)?, 0)?;
        self.quantize_into(weights, &mut blocks)?;
        Ok(blocks)
    }

    pub(crate) fn quantizer(self) -> Result<Quantize> {
        self.codec().quantize.ok_or_else(|| {
            unsupported("format", format_args!("is {self}, which can be read but not written"))
        })
    }

    /// `blocks` has the right length.
    pub(crate) fn quantize_into(self, weights: Input<'_>, blocks: &mut [u8]) -> Result<()> {
        let (codec, Shape { rows, cols, .. }) = (self.codec(), weights.shape);
        let quantize = self.quantizer()?;
        // Encoding sets bits, and clears none.
        blocks.fill(0);
        let row_bytes = self.byte_len(rows.min(1), cols)?.max(1);
        for (row, stored) in blocks.chunks_exact_mut(row_bytes).enumerate() {
            quantize(weights.row(row), stored)
                .map_err(|block| Error::Unrepresentable { row, col: block * codec.block_len })?;
        }
        Ok(())
    }

    fn dequantize_erased(self, blocks: &[u8], weights: Output<'_>) -> Result<()> {
        let Output { mut data, shape: Shape { rows, cols, stride } } = weights;
        check_length("blocks", self.byte_len(rows, cols)?, blocks.len())?;
        let row_bytes = self.byte_len(rows.min(1), cols)?.max(1);
        for (row, stored) in blocks.chunks_exact(row_bytes).enumerate() {
            (self.codec().dequantize)(stored, &mut data, row * stride);
        }
        Ok(())
    }
}
