//! Weights in the layout that the kernels read.

use std::fmt;
use std::sync::OnceLock;

use crate::dispatch::Buffer;
use crate::dispatch::profile::{self, Audience, Matrix};
use crate::error::{check_length, unsupported};
use crate::names::ShortName;
use crate::quant::grouped::{Arrangement, Packer};
use crate::quant::{LINE_BYTES, Layout, PANEL_COLUMNS, Panels, Shift, Table};
use crate::woq::{Layer, Scheme};
use crate::{Element, Error, Format, Result, Shard};

/// An N × K weight matrix, repacked without loss for the kernels.
///
/// Pack once, then share it between threads and between [`Gemm`](crate::Gemm)s: one copy serves
/// every back end and precision. It owns its memory and has no stable byte layout.
pub struct PackedWeights {
    source: Source,
    /// That of the source.
    name: ShortName,
    n: usize,
    k: usize,
    // These four are as in `Panels`.
    layout: Layout,
    blocks: usize,
    order: Option<Vec<u32>>,
    table: Table,
    buffer: Buffer,
    /// The sum of each row, once activations with a zero point have needed it.
    pub(crate) sums: OnceLock<Vec<f32>>,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    Format(Format),
    Scheme(Scheme),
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
        Self::from_blocks_shard(format, blocks, n, k, Shard::N(0..n))
    }

    /// Packs a part of what [`from_blocks`](Self::from_blocks) would. `blocks`, `n` and `k` are
    /// those of the whole matrix, and no byte outside the shard is read.
    ///
    /// # Errors
    ///
    /// As [`from_blocks`](Self::from_blocks), and if the shard cuts a block or is out of range.
    pub fn from_blocks_shard(
        format: Format,
        blocks: &[u8],
        n: usize,
        k: usize,
        shard: Shard,
    ) -> Result<Self> {
        check_length("blocks", format.byte_len(n, k)?, blocks.len())?;
        let (codec, [rows, columns]) = (format.codec(), shard.within(n, k, format.block_len())?);
        let mut weights =
            Self::empty(Source::Format(format), rows.len(), columns.len(), codec.layout);
        let audience = Audience::current();
        let _range = profile::packing(audience.as_ref(), weights.matrix());
        if !rows.is_empty() && !columns.is_empty() {
            let panel_lines = weights.reserve(columns.len().div_ceil(codec.layout.block_len))?;
            let (stride, skipped) = (format.byte_len(1, k)?, format.byte_len(1, columns.start)?);
            let bytes = &blocks[rows.start * stride + skipped..rows.end * stride];
            for rows in bytes.chunks(stride * n.min(PANEL_COLUMNS)) {
                (codec.pack_panel)(
                    rows,
                    stride,
                    columns.len(),
                    weights.buffer.append_zeroed(panel_lines),
                );
            }
        }
        Ok(weights)
    }

    /// Packs group-wise quantized weights. Their tensors are copied.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn from_woq(layer: &Layer<'_>) -> Result<Self> {
        Self::from_woq_shard(layer, Shard::N(0..layer.parts.n))
    }

    /// Packs a part of what [`from_woq`](Self::from_woq) would.
    ///
    /// # Errors
    ///
    /// If the shard cuts a group or is out of range, or memory runs out.
    pub fn from_woq_shard(layer: &Layer<'_>, shard: Shard) -> Result<Self> {
        let (source, parts) = (Source::Scheme(layer.scheme()), &layer.parts);
        let unit = if parts.has_runs_of_groups() { parts.group_size } else { 1 };
        let [rows, columns] = shard.within(parts.n, parts.k, unit)?;
        let layout = Layout::short(parts.kind, Shift::None);
        let mut weights = Self::empty(source, rows.len(), columns.len(), layout);
        let audience = Audience::current();
        let _range = profile::packing(audience.as_ref(), weights.matrix());
        if !rows.is_empty() && !columns.is_empty() {
            let arrangement = Arrangement::new(parts, columns)?;
            let mut packer = Packer::new(parts, &arrangement)?;
            (weights.layout, weights.table) = (packer.layout, parts.table);
            let panel_lines = weights.reserve(arrangement.groups.len())?;
            for first in rows.step_by(PANEL_COLUMNS) {
                packer.pack_panel(first, weights.buffer.append_zeroed(panel_lines));
            }
            weights.order = arrangement.order;
        }
        Ok(weights)
    }

    fn empty(source: Source, n: usize, k: usize, layout: Layout) -> Self {
        let (buffer, sums) = (Buffer::default(), OnceLock::new());
        let name = match source {
            Source::Format(format) => ShortName::new(format),
            Source::Scheme(scheme) => ShortName::new(scheme),
        };
        Self { source, name, n, k, layout, blocks: 0, order: None, table: [0.0; 16], buffer, sums }
    }

    /// Makes room for panels of so many blocks, and returns the lines in one.
    fn reserve(&mut self, blocks: usize) -> Result<usize> {
        let panel_lines = self.layout.lines(blocks);
        let lines = panel_lines.checked_mul(self.n.div_ceil(PANEL_COLUMNS));
        let lines = lines.ok_or(Error::TooLarge { rows: self.n, cols: self.k })?;
        (self.buffer, self.blocks) = (Buffer::with_capacity(lines)?, blocks);
        Ok(panel_lines)
    }

    /// The format of weights from [`from_blocks`](Self::from_blocks).
    pub fn format(&self) -> Option<Format> {
        if let Source::Format(format) = self.source { Some(format) } else { None }
    }

    /// The scheme of weights from [`from_woq`](Self::from_woq).
    pub fn scheme(&self) -> Option<Scheme> {
        if let Source::Scheme(scheme) = self.source { Some(scheme) } else { None }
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
        self.buffer.lines().len() * LINE_BYTES + self.order.as_deref().map_or(0, size_of_val)
    }

    /// Writes one row of W to `out`, with the same bits as [`Format::dequantize`] or
    /// [`Layer::dequantize`] gives. So an embedding that is tied to the output matrix needs no
    /// copy of its own.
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
            let values = panels.values(&panels.read(row, index));
            if panels.order.is_none() {
                let start = index * self.layout.block_len;
                out.narrow(start, &values[..self.layout.block_len.min(self.k - start)]);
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
        let Source::Format(format) = self.source else {
            return Err(unsupported(
                "weights",
                format_args!("are {}, not blocks", self.name.as_str()),
            ));
        };
        check_length("blocks", format.byte_len(self.n, self.k)?, blocks.len())?;
        let (panels, row_bytes) = (self.panels(), format.byte_len(self.n.min(1), self.k)?.max(1));
        for (row, out) in blocks.chunks_exact_mut(row_bytes).enumerate() {
            (format.codec().unpack_row)(
                panels.panel(row / PANEL_COLUMNS),
                row % PANEL_COLUMNS,
                out,
            );
        }
        Ok(())
    }

    pub(crate) fn matrix(&self) -> Matrix {
        let [n, k, bytes] = [self.n, self.k, self.packed_bytes()].map(|size| size as u64);
        Matrix { format: self.name, n, k, bytes }
    }

    pub(crate) fn panels(&self) -> Panels<'_> {
        Panels {
            layout: self.layout,
            k: self.k,
            blocks: self.blocks,
            order: self.order.as_deref(),
            table: &self.table,
            columns: self.n,
            lines: self.buffer.lines(),
        }
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PackedWeights")
            .field("source", &self.source)
            .field("n", &self.n)
            .field("k", &self.k)
            .finish_non_exhaustive()
    }
}
