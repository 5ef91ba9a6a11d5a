//! Packing weights, and reading them back.

use std::sync::Arc;

use crate::dispatch::ops::{pack, pack_stack};
use crate::environment::environment_cap;
use crate::host::SMALL_ALLOCATIONS;
use crate::profile::{self, Audience};
use crate::quant::grouped::{Arrangement, Packer};
use crate::quant::{Description, Layout, Line, Lines, PANEL_COLUMNS, Shift, Source};
use crate::types::error::{check_length, unsupported};
use crate::types::memory::{Buffer, check_room, clear_for};
use crate::woq::{Layer, Scheme};
use crate::{Backend, Element, Error, Executor, Format, PackedWeights, Result, Shard};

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
        let mut description =
            Description::new(Source::Format(format), rows.len(), columns.len(), codec.layout);
        let audience = Audience::current();
        let _range = profile::packing(audience.as_ref(), description.matrix(0));
        if rows.is_empty() || columns.is_empty() {
            return Ok(Self { description, lines: Lines::Own(Buffer::default()) });
        }
        description.blocks = columns.len().div_ceil(codec.layout.block_len);
        let (stride, skipped) = (format.byte_len(1, k)?, format.byte_len(1, columns.start)?);
        let bytes = &blocks[rows.start * stride + skipped..rows.end * stride];
        let lines = pack_panels(&description, |first, panel| {
            (codec.pack_panel)(&bytes[first * stride..], stride, columns.len(), panel);
        })?;
        Ok(Self { description, lines })
    }

    /// Packs `count` matrices that follow each other, as the experts of a GGUF tensor do, on the
    /// threads of `executor`. Each is as [`from_blocks`](Self::from_blocks) would make it.
    ///
    /// They share one allocation, so even small ones lie on huge pages. It is freed with the last.
    ///
    /// # Errors
    ///
    /// As [`from_blocks`](Self::from_blocks).
    pub fn from_stacked_blocks(
        format: Format,
        blocks: &[u8],
        count: usize,
        n: usize,
        k: usize,
        executor: &dyn Executor,
    ) -> Result<Vec<Self>> {
        let rows = count.checked_mul(n).ok_or(Error::TooLarge { rows: count, cols: n })?;
        check_length("blocks", format.byte_len(rows, k)?, blocks.len())?;
        let mut matrices = Vec::new();
        clear_for(&mut matrices, count)?;
        if blocks.is_empty() {
            for _ in 0..count {
                matrices.push(Self::from_blocks(format, &[], n, k)?);
            }
            return Ok(matrices);
        }
        let (codec, stride) = (format.codec(), format.byte_len(1, k)?);
        let describe = || Description {
            blocks: k.div_ceil(codec.layout.block_len),
            ..Description::new(Source::Format(format), n, k, codec.layout)
        };
        let audience = Audience::current();
        let _range =
            profile::packing(audience.as_ref(), Description { n: rows, ..describe() }.matrix(0));
        check_room(SMALL_ALLOCATIONS)?;
        let all = pack_stack(&describe(), count, cap(), executor, |matrix, first, panel| {
            let rows = &blocks[(matrix * n + first) * stride..(matrix + 1) * n * stride];
            (codec.pack_panel)(rows, stride, k, panel);
        })?;
        check_room(SMALL_ALLOCATIONS)?;
        let (each, all) = (all.as_slice().len() / count, Arc::new(all));
        matrices.extend((0..count).map(|matrix| Self {
            description: describe(),
            lines: Lines::Shared(Arc::clone(&all), matrix * each..(matrix + 1) * each),
        }));
        Ok(matrices)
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
        let mut description = Description::new(source, rows.len(), columns.len(), layout);
        let audience = Audience::current();
        let _range = profile::packing(audience.as_ref(), description.matrix(0));
        if rows.is_empty() || columns.is_empty() {
            return Ok(Self { description, lines: Lines::Own(Buffer::default()) });
        }
        let arrangement = Arrangement::new(parts, columns)?;
        let mut packer = Packer::new(parts, &arrangement)?;
        (description.layout, description.table) = (packer.layout, parts.table);
        description.blocks = arrangement.groups.len();
        let lines =
            pack_panels(&description, |first, panel| packer.pack_panel(rows.start + first, panel))?;
        Ok(Self { description: Description { order: arrangement.order, ..description }, lines })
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
    /// [`Layer::dequantize`] gives. So an embedding that is tied to the output matrix needs no
    /// copy of its own.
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

fn pack_panels(description: &Description, fill: impl FnMut(usize, &mut [Line])) -> Result<Lines> {
    check_room(SMALL_ALLOCATIONS)?;
    pack(description, cap(), fill).map(Lines::Own)
}

/// A bad `QGEMM_BACKEND` is for products to report.
fn cap() -> Option<Backend> {
    environment_cap().unwrap_or(Some(Backend::Scalar))
}
