//! What callers can do with a [`Format`]: sizes, and conversion to and from floats.

use crate::error::check_length;
use crate::matrix::{Input, Output};
use crate::quant::BLOCK_LEN;
use crate::{Element, Error, Format, MatMut, MatRef, Result};

impl Format {
    /// The format with this `ggml_type` number, as a GGUF file gives it for each tensor.
    pub fn from_ggml_type(ggml_type: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.codec().ggml_type == ggml_type)
    }

    /// The size in bytes of `n` rows of `k` weights each.
    ///
    /// # Errors
    ///
    /// If `k` is not a whole number of blocks, or the size overflows.
    pub fn byte_len(self, n: usize, k: usize) -> Result<usize> {
        if !k.is_multiple_of(BLOCK_LEN) {
            return Err(Error::PartialBlock { format: self, k, block_len: BLOCK_LEN });
        }
        (k / BLOCK_LEN)
            .checked_mul(n)
            .and_then(|blocks| blocks.checked_mul(self.codec().block_bytes))
            .ok_or(Error::TooLarge { rows: n, cols: k })
    }

    /// Rounds an N × K matrix of weights to this format, as ggml's reference quantizer does.
    ///
    /// # Errors
    ///
    /// If K is not a whole number of blocks, a value is not finite or would overflow the block's
    /// scale, or memory runs out.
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
        let (codec, k) = (self.codec(), weights.shape.cols);
        let bytes = self.byte_len(weights.shape.rows, k)?;
        let mut blocks = Vec::new();
        blocks.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory { bytes })?;
        blocks.resize(bytes, 0);
        for (index, stored) in blocks.chunks_exact_mut(codec.block_bytes).enumerate() {
            let (row, col) = (index * BLOCK_LEN / k, index * BLOCK_LEN % k);
            let values = weights.row(row).widen(col);
            let block = (codec.quantize)(&values);
            let finite = values.iter().all(|value| value.is_finite());
            if !(finite && block.scale.is_finite() && block.offset.is_finite()) {
                return Err(Error::Unrepresentable { format: self, row, col });
            }
            (codec.encode)(&block, stored);
        }
        Ok(blocks)
    }

    fn dequantize_erased(self, blocks: &[u8], weights: Output<'_>) -> Result<()> {
        let (codec, Output { mut data, shape }) = (self.codec(), weights);
        check_length("blocks", self.byte_len(shape.rows, shape.cols)?, blocks.len())?;
        for (index, stored) in blocks.chunks_exact(codec.block_bytes).enumerate() {
            let (row, col) = (index * BLOCK_LEN / shape.cols, index * BLOCK_LEN % shape.cols);
            data.narrow(row * shape.stride + col, &(codec.decode)(stored).values(codec.layout));
        }
        Ok(())
    }
}
