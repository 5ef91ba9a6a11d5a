//! Borrowing weights, and reading weights back.

use std::sync::OnceLock;

use crate::quant::{Blocks, Description, Home, PANEL_COLUMNS, Source, Storage};
use crate::types::error::{check_length, unsupported};
use crate::woq::Scheme;
use crate::{Element, Error, Format, PackedWeights, Result, Weights, in_default_float_mode};

impl<'a> Weights<'a> {
    /// Uses `blocks` where they lie, such as in a mapped file. The arguments are those of
    /// [`from_blocks`](Self::from_blocks), and products have the same bits.
    ///
    /// Nothing is read until a product runs, and each task then packs what it needs into its scratch.
    /// That costs little with hundreds of rows, but with few it takes longer than the product itself.
    ///
    /// ```
    /// # use qgemm::{Format, Gemm, MatMut, MatRef, Weights};
    /// # let file = Format::Q4_0.quantize(MatRef::new(&[0.5; 64], 2, 32)?)?;
    /// let (weights, mut y) = (Weights::borrow_blocks(Format::Q4_0, &file, 2, 32)?, [0.0_f32; 2]);
    /// Gemm::new().matmul(MatRef::new(&[1.0; 32], 1, 32)?, &weights, MatMut::new(&mut y, 1, 2)?)?;
    /// # assert_eq!(y, [16.0; 2]);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`from_blocks`](Self::from_blocks).
    pub fn borrow_blocks(format: Format, blocks: &'a [u8], n: usize, k: usize) -> Result<Self> {
        check_length("blocks", format.byte_len(n, k)?, blocks.len())?;
        if blocks.is_empty() {
            return PackedWeights::from_blocks(format, blocks, n, k);
        }
        let description = Description::of_blocks(format, n, k);
        description.checked_lines()?;
        let blocks = Blocks::new(format, blocks, k, blocks.len() / n)?;
        let storage = Storage::Borrowed(blocks, OnceLock::new());
        Ok(Self { description, storage, home: Home::Anywhere })
    }

    /// The format of weights from [`from_blocks`](Self::from_blocks).
    pub fn format(&self) -> Option<Format> {
        if let Source::Format(format) = self.description.source { Some(format) } else { None }
    }

    /// The scheme of weights from [`from_woq`](Self::from_woq).
    pub fn scheme(&self) -> Option<Scheme> {
        if let Source::Scheme(scheme) = self.description.source { Some(scheme) } else { None }
    }

    /// Writes one row of W to `out`, with the same bits as [`Format::dequantize`] or
    /// [`Layer::dequantize`](crate::woq::Layer::dequantize) gives. So an embedding that is tied to the
    /// output matrix needs no copy of its own.
    ///
    /// # Errors
    ///
    /// If `row` is not below N, or `out` does not have K elements.
    pub fn read_row<T: Element>(&self, row: usize, out: &mut [T]) -> Result<()> {
        if row >= self.n() {
            return Err(Error::RowOutOfRange { row, rows: self.n() });
        }
        check_length("out", self.k(), out.len())?;
        let (panels, mut out) = (self.panels(), T::erase_mut(out));
        if let Some(blocks) = self.borrowed() {
            let dequantize = blocks.format.codec().dequantize;
            in_default_float_mode(|| dequantize(blocks.row(row), &mut out, 0));
            return Ok(());
        }
        for index in 0..panels.blocks {
            let values = panels.values(&panels.read(row, index));
            if panels.order.is_none() {
                let start = index * panels.layout.block_len;
                out.narrow(start, &values[..panels.layout.block_len.min(self.k() - start)]);
                continue;
            }
            for (column, value) in panels.sources(index).zip(values) {
                if let Some(column) = column {
                    out.narrow(column, &[value]);
                }
            }
        }
        Ok(())
    }

    /// The inverse of [`from_blocks`](Self::from_blocks): writes the bytes that were packed. So
    /// an engine that must be able to hand its tensors back needs no copy of them.
    ///
    /// # Errors
    ///
    /// If the weights are from [`from_woq`](Self::from_woq), or `blocks` has the wrong length.
    pub fn read_blocks(&self, blocks: &mut [u8]) -> Result<()> {
        let Source::Format(format) = self.description.source else {
            return Err(unsupported(
                "weights",
                format_args!("are {}, not blocks", self.description.name.as_str()),
            ));
        };
        check_length("blocks", format.byte_len(self.n(), self.k())?, blocks.len())?;
        if let Some(borrowed) = self.borrowed() {
            blocks.copy_from_slice(borrowed.bytes);
            return Ok(());
        }
        let (panels, row_bytes) =
            (self.panels(), format.byte_len(self.n().min(1), self.k())?.max(1));
        for (row, out) in blocks.chunks_exact_mut(row_bytes).enumerate() {
            (format.codec().unpack_row)(
                panels.panel(row / PANEL_COLUMNS),
                row % PANEL_COLUMNS,
                out,
            );
        }
        Ok(())
    }
}
