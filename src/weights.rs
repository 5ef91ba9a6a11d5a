//! Weights in the layout that the kernels read.

use std::fmt;

use crate::dispatch::Buffer;
use crate::error::check_length;
use crate::quant::{BLOCK_LEN, LINE_BYTES, PANEL_COLUMNS, Panels};
use crate::{Element, Error, Format, Result};

/// An N × K weight matrix, repacked without loss for the kernels.
///
/// Pack once, then share it between threads and between [`Gemm`](crate::Gemm)s: one copy serves
/// every back end and precision. It owns its memory and has no stable byte layout.
pub struct PackedWeights {
    format: Format,
    n: usize,
    k: usize,
    buffer: Buffer,
}

impl PackedWeights {
    /// Packs `n` rows of `k` weights each, stored in `format` as a GGUF tensor is.
    ///
    /// GGUF lists dimensions innermost first, so its `[a, b]` means `k = a` and `n = b`.
    /// `blocks` may have any alignment and any content. It is copied, so to hold one copy of a
    /// memory-mapped model and not two, release each tensor's pages once it is packed.
    ///
    /// # Errors
    ///
    /// If `k` is not a whole number of blocks, `blocks` has the wrong length, or memory runs out.
    pub fn from_blocks(format: Format, blocks: &[u8], n: usize, k: usize) -> Result<Self> {
        check_length("blocks", format.byte_len(n, k)?, blocks.len())?;
        if blocks.is_empty() {
            return Ok(Self { format, n, k, buffer: Buffer::default() });
        }
        let codec = format.codec();
        let panel_lines = codec.layout.lines(k / BLOCK_LEN);
        let lines = panel_lines.checked_mul(n.div_ceil(PANEL_COLUMNS));
        let mut buffer = Buffer::with_capacity(lines.ok_or(Error::TooLarge { rows: n, cols: k })?)?;
        for rows in blocks.chunks(format.byte_len(n.min(PANEL_COLUMNS), k)?) {
            (codec.pack_panel)(rows, k / BLOCK_LEN, buffer.append_zeroed(panel_lines));
        }
        Ok(Self { format, n, k, buffer })
    }

    /// The format that the weights came in.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The rows of W, which are the columns of Y.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The columns of W and of X.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The memory that the weights take: about that of their source, with N rounded up to 16.
    pub fn packed_bytes(&self) -> usize {
        self.buffer.lines().len() * LINE_BYTES
    }

    /// Writes one row of W to `out`, with the same bits as [`Format::dequantize`] gives.
    ///
    /// # Errors
    ///
    /// If `row` is not below N, or `out` does not have K elements.
    pub fn read_row<T: Element>(&self, row: usize, out: &mut [T]) -> Result<()> {
        if row >= self.n {
            return Err(Error::RowOutOfRange { row, rows: self.n });
        }
        check_length("out", self.k, out.len())?;
        let (panels, mut out) = (self.panels(), T::erase_mut(out));
        for index in 0..panels.blocks {
            out.narrow(index * BLOCK_LEN, &panels.read(row, index).values(panels.layout));
        }
        Ok(())
    }

    pub(crate) fn panels(&self) -> Panels<'_> {
        Panels {
            layout: self.format.codec().layout,
            blocks: self.k / BLOCK_LEN,
            columns: self.n,
            lines: self.buffer.lines(),
        }
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedWeights")
            .field("format", &self.format)
            .field("n", &self.n)
            .field("k", &self.k)
            .finish_non_exhaustive()
    }
}
