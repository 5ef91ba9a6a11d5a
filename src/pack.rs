//! Packing weights.

use std::sync::Arc;

use crate::dispatch::ops::{MOST_BATCH, Packing};
use crate::environment::environment_cap;
use crate::host::SMALL_ALLOCATIONS;
use crate::profile::{self, Audience};
use crate::quant::grouped::{self, Arrangement, Packer, narrowest_layout};
use crate::quant::{
    Blocks, Description, Home, Layout, Line, PANEL_COLUMNS, Shift, Source, Storage,
};
use crate::types::error::check_length;
use crate::types::memory::{Buffer, check_room, clear_for};
use crate::woq::Layer;
use crate::{Backend, Error, Format, Gemm, PackedWeights, Result, SerialExecutor, Shard};

impl PackedWeights {
    /// Packs `n` rows of `k` weights each, stored in `format` as a GGUF tensor is.
    ///
    /// GGUF lists dimensions innermost first, so its `[a, b]` means `k = a` and `n = b`.
    /// `blocks` may have any alignment and any content. It is copied, so to hold one copy of a
    /// memory-mapped model and not two, release each tensor's pages once it is packed.
    ///
    /// It runs on the calling thread. [`Gemm::pack_blocks`] uses all of an executor's.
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
        on_caller().blocks(format, blocks, [n, k], shard)
    }

    /// Packs group-wise quantized weights. Their tensors are copied, on the calling thread.
    /// [`Gemm::pack_woq`] uses all of an executor's.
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
        on_caller().woq(layer, shard)
    }

    fn empty(description: Description) -> Self {
        Self { description, storage: Storage::Own(Buffer::default()), home: Home::Anywhere }
    }

    fn owning(description: Description, (lines, nodes): (Buffer<Line>, usize)) -> Self {
        let home = if nodes > 1 { Home::Spread(nodes) } else { Home::Anywhere };
        Self { description, storage: Storage::Own(lines), home }
    }
}

impl Gemm {
    /// [`PackedWeights::from_blocks`], or [`from_blocks_shard`](PackedWeights::from_blocks_shard), on
    /// this one's threads. Any `Gemm` can multiply the result.
    ///
    /// # Errors
    ///
    /// As those.
    pub fn pack_blocks(
        &self,
        format: Format,
        blocks: &[u8],
        n: usize,
        k: usize,
        shard: Option<Shard>,
    ) -> Result<PackedWeights> {
        self.packing().blocks(format, blocks, [n, k], shard.unwrap_or(Shard::N(0..n)))
    }

    /// The same for `count` matrices that follow each other, as the experts of a GGUF tensor do.
    ///
    /// They share one allocation, so even small ones lie on huge pages. It is freed with the last.
    ///
    /// # Errors
    ///
    /// As [`PackedWeights::from_blocks`].
    pub fn pack_stacked_blocks(
        &self,
        format: Format,
        blocks: &[u8],
        count: usize,
        n: usize,
        k: usize,
    ) -> Result<Vec<PackedWeights>> {
        let rows = count.checked_mul(n).ok_or(Error::TooLarge { rows: count, cols: n })?;
        check_length("blocks", format.byte_len(rows, k)?, blocks.len())?;
        let mut matrices = Vec::new();
        clear_for(&mut matrices, count)?;
        if count == 1 || blocks.is_empty() {
            for _ in 0..count {
                matrices.push(self.pack_blocks(format, blocks, n, k, None)?);
            }
            return Ok(matrices);
        }
        let (describe, audience) = (|n| Description::of_blocks(format, n, k), Audience::current());
        let _range = profile::packing(audience.as_ref(), describe(rows).matrix(0));
        let blocks = Blocks::new(format, blocks, k, blocks.len() / rows)?;
        let (all, nodes) = self.packing().stack(&describe(n), count, blocks)?;
        check_room(SMALL_ALLOCATIONS)?;
        let (each, all) = (all.as_slice().len() / count, Arc::new(all));
        matrices.extend((0..count).map(|matrix| PackedWeights {
            description: describe(n),
            storage: Storage::Shared(Arc::clone(&all), matrix * each..(matrix + 1) * each),
            // That of its middle.
            home: match nodes {
                1 => Home::Anywhere,
                _ => Home::Node((2 * matrix + 1) * nodes / (2 * count)),
            },
        }));
        Ok(matrices)
    }

    /// [`PackedWeights::from_woq`], or [`from_woq_shard`](PackedWeights::from_woq_shard), on this
    /// one's threads.
    ///
    /// # Errors
    ///
    /// As those.
    pub fn pack_woq(&self, layer: &Layer<'_>, shard: Option<Shard>) -> Result<PackedWeights> {
        self.packing().woq(layer, shard.unwrap_or(Shard::N(0..layer.parts.n)))
    }
}

/// A bad `QGEMM_BACKEND` is for products to report.
fn on_caller() -> Packing<'static> {
    Packing::new(environment_cap().unwrap_or(Some(Backend::Scalar)), &SerialExecutor)
}

impl Packing<'_> {
    pub(crate) fn blocks(
        self,
        format: Format,
        blocks: &[u8],
        [n, k]: [usize; 2],
        shard: Shard,
    ) -> Result<PackedWeights> {
        check_length("blocks", format.byte_len(n, k)?, blocks.len())?;
        let [rows, columns] = shard.within(n, k, format.block_len())?;
        let description = Description::of_blocks(format, rows.len(), columns.len());
        let audience = Audience::current();
        let _range = profile::packing(audience.as_ref(), description.matrix(0));
        if description.blocks == 0 {
            return Ok(PackedWeights::empty(description));
        }
        let (stride, skipped) = (format.byte_len(1, k)?, format.byte_len(1, columns.start)?);
        let blocks = Blocks::new(format, &blocks[skipped..], columns.len(), stride)?;
        let lines = self.stack(&description, 1, blocks.rows(rows.start, rows.len()))?;
        Ok(PackedWeights::owning(description, lines))
    }

    fn stack(
        self,
        description: &Description,
        count: usize,
        blocks: Blocks<'_>,
    ) -> Result<(Buffer<Line>, usize)> {
        let (n, repacker, panel_lines) =
            (description.n, self.repacker(), description.panel_lines());
        let fill = |matrix: usize, first: usize, panels: &mut [Line]| {
            let rows = (n - first).min(panels.len() / panel_lines * PANEL_COLUMNS);
            repacker.pack(blocks.rows(matrix * n + first, rows), panels);
        };
        self.run(description, count, || Ok(fill))
    }

    pub(crate) fn woq(mut self, layer: &Layer<'_>, shard: Shard) -> Result<PackedWeights> {
        let (source, parts) = (Source::Scheme(layer.scheme()), &layer.parts);
        let unit = if parts.has_runs_of_groups() { parts.group_size } else { 1 };
        let [rows, columns] = shard.within(parts.n, parts.k, unit)?;
        let layout = Layout::short(parts.kind, Shift::None);
        let mut description = Description::new(source, rows.len(), columns.len(), layout);
        let audience = Audience::current();
        let _range = profile::packing(audience.as_ref(), description.matrix(0));
        if rows.is_empty() || columns.is_empty() {
            return Ok(PackedWeights::empty(description));
        }
        let (arrangement, repacker) = (Arrangement::new(parts, columns)?, self.repacker());
        let layout = narrowest_layout(parts, arrangement.block_len);
        (description.layout, description.table) = (layout, parts.table);
        description.blocks = arrangement.groups.len();
        if let grouped::Packing::ColumnWords { .. } = parts.codes.packing {
            self.batch = MOST_BATCH;
        }
        let lines = self.run(&description, 1, || {
            let mut packer = Packer::new(parts, &arrangement, layout)?;
            Ok(move |_, first: usize, panels: &mut [Line]| {
                repacker.pack_groups(&mut packer, rows.start + first, panels)
            })
        })?;
        if arrangement.order.is_some() {
            (description.order, description.groups) = (arrangement.order, arrangement.groups);
        }
        Ok(PackedWeights::owning(description, lines))
    }
}
