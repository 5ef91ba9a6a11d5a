//! Packing: fills the panels of a matrix, and sums its rows while they are in the cache.

use std::iter;
use std::sync::Mutex;

use bytemuck::{Zeroable, must_cast_slice_mut};

use super::share::share;
use crate::dispatch::cpu;
use crate::dispatch::plan::Selector;
use crate::dispatch::runtime::Executor;
use crate::host::{SMALL_ALLOCATIONS, in_default_float_mode, lock};
use crate::kernels::outliers::Lists;
use crate::kernels::{Destination, Epilogue, Repacker, Rows, Task};
use crate::profile::Unwatched;
use crate::quant::{Description, Line, PANEL_COLUMNS, Panels, Storage, Weights};
use crate::types::memory::{Buffer, check_room, try_filled};
use crate::types::{Activations, Backend, Error, MatRef, Precision, Result};

/// Panels that are filled and summed at a time: as many as a decode kernel reads at once.
const BATCH: usize = 8;

/// A source that has K outermost is read in runs of so many panels: half a page.
pub(crate) const MOST_BATCH: usize = 32;

/// A worker is worth waking for so many bytes.
const BYTES_PER_WORKER: usize = 256 << 10;

/// A worker takes batches until it has about so many, so that two seldom wait for the same huge
/// page to be cleared.
const MOST_RUN_BYTES: usize = 8 << 20;

const MOST_RUN_BATCHES: usize = 32;

/// Some panels of one matrix, from row `first` of W on, and the sums of their rows.
struct Batch<'a> {
    matrix: usize,
    first: usize,
    panels: &'a mut [Line],
    sums: &'a mut [Line],
}

/// The kernels and the threads that weights are packed with.
pub(crate) struct Packing<'a> {
    cap: Option<Backend>,
    executor: &'a dyn Executor,
    /// The panels that are filled at a time.
    pub batch: usize,
    /// For a benchmark: memory of the right size, to use in place of fresh pages.
    pub memory: Option<Buffer<Line>>,
}

impl<'a> Packing<'a> {
    pub fn new(cap: Option<Backend>, executor: &'a dyn Executor) -> Self {
        Self { cap, executor, batch: BATCH, memory: None }
    }

    pub fn repacker(&self) -> Repacker {
        Repacker { cpu: cpu::cpu(), backend: self.cap.unwrap_or(Backend::Avx512) }
    }

    /// The lines of `count` matrices that are not empty, and how many memory nodes share them.
    ///
    /// Each worker calls `start` for a function that writes all of some panels. That is given their
    /// matrix and their first row of W.
    pub fn run<Fill: FnMut(usize, usize, &mut [Line])>(
        mut self,
        description: &Description,
        count: usize,
        start: impl Fn() -> Result<Fill> + Sync,
    ) -> Result<(Buffer<Line>, usize)> {
        check_room(SMALL_ALLOCATIONS)?;
        let too_large = Error::TooLarge { rows: count, cols: description.n };
        let len = description.checked_lines()?.checked_mul(count).ok_or(too_large)?;
        let mut lines = self.memory.take().map_or_else(|| Buffer::zeroed(len), Ok)?;
        let (nodes, bytes) = (lines.spread(), size_of_val(lines.as_slice()));
        let total = count * description.n.div_ceil(self.batch * PANEL_COLUMNS);
        let workers = match total.min(bytes / BYTES_PER_WORKER) {
            0 | 1 => 1,
            useful => self.executor.workers().clamp(1, useful),
        };
        let runs = bytes.div_ceil(MOST_RUN_BYTES).next_multiple_of(workers);
        let run = total.div_ceil(runs).min(MOST_RUN_BATCHES);

        let all = Mutex::new(batches(description, lines.as_mut_slice(), count, self.batch));
        let take_run = || {
            let mut all = lock(&all);
            let batches: [_; MOST_RUN_BATCHES] =
                std::array::from_fn(|index| (index < run).then(|| all.next()).flatten());
            batches[0].is_some().then_some(batches.into_iter().flatten())
        };
        let outcome = Mutex::new(Ok(()));
        share(self.executor, Unwatched, workers, |_, _| {
            if let Err(error) = self.pack(description, iter::from_fn(take_run).flatten(), &start) {
                *lock(&outcome) = Err(error);
            }
        });
        drop(all);
        lock(&outcome).clone().map(|()| (lines, nodes))
    }

    fn pack<'b, Fill: FnMut(usize, usize, &mut [Line])>(
        &self,
        description: &Description,
        batches: impl Iterator<Item = Batch<'b>>,
        start: impl Fn() -> Result<Fill>,
    ) -> Result<()> {
        let mut batches = batches.peekable();
        let Some(has_sums) = batches.peek().map(|batch| !batch.sums.is_empty()) else {
            return Ok(());
        };
        let mut sum_rows = has_sums.then(|| row_summer(description, self.cap)).transpose()?;
        let mut fill = start()?;
        for Batch { matrix, first, panels, sums } in batches {
            fill(matrix, first, panels);
            if let Some(sum_rows) = &mut sum_rows {
                let columns = (description.n - first).min(self.batch * PANEL_COLUMNS);
                sum_rows(description.panels(columns, panels), must_cast_slice_mut(sums));
            }
        }
        Ok(())
    }
}

/// Sees that borrowed `weights` have the sums of their rows. Only the first call allocates.
pub(crate) fn sum_borrowed_rows(weights: &Weights<'_>, packing: &Packing<'_>) -> Result<()> {
    let (description, repacker) = (&weights.description, packing.repacker());
    let Storage::Borrowed(blocks, known) = &weights.storage else { return Ok(()) };
    if known.get().is_some() || description.sum_lines() == 0 {
        return Ok(());
    }
    let mut all = Buffer::zeroed(description.sum_lines())?;
    let mut lines = try_filled(BATCH * description.panel_lines(), Line::zeroed())?;
    let mut sum_rows = row_summer(description, packing.cap)?;
    for (first, sums) in
        (0..).step_by(BATCH * PANEL_COLUMNS).zip(all.as_mut_slice().chunks_mut(BATCH))
    {
        let columns = (description.n - first).min(BATCH * PANEL_COLUMNS);
        let panels = &mut lines[..sums.len() * description.panel_lines()];
        repacker.pack(blocks.rows(first, columns), panels);
        sum_rows(description.panels(columns, panels), must_cast_slice_mut(sums));
    }
    known.get_or_init(|| all);
    Ok(())
}

fn batches<'a>(
    description: &Description,
    lines: &'a mut [Line],
    count: usize,
    batch: usize,
) -> impl Iterator<Item = Batch<'a>> {
    let (panel_lines, sum_lines) = (description.panel_lines(), description.sum_lines());
    lines.chunks_exact_mut(lines.len() / count).enumerate().flat_map(move |(matrix, lines)| {
        let (sums, panels) = lines.split_at_mut(sum_lines);
        let mut sums = sums.chunks_mut(batch);
        let firsts = (0..).step_by(batch * PANEL_COLUMNS);
        firsts.zip(panels.chunks_mut(batch * panel_lines)).map(move |(first, panels)| Batch {
            matrix,
            first,
            panels,
            sums: sums.next().unwrap_or_default(),
        })
    })
}

/// What writes the sum of each row of some panels. It is their product with codes that are all one,
/// padding included, so it rounds just as the products that it corrects.
fn row_summer(
    description: &Description,
    cap: Option<Backend>,
) -> Result<impl FnMut(Panels<'_>, &mut [f32])> {
    let selector = Selector::new(cpu::cpu().features(), cap, Precision::Int8);
    let (cpu, &Description { layout, blocks, .. }) = (selector.cpu(), description);
    let (kernel, k) = (selector.select(layout, 1), blocks * layout.block_len);
    let params = selector.tuning.params(kernel, 1);
    let weights = Panels { k, order: None, ..description.panels(0, &[]) };
    let mut scratch =
        try_filled(kernel.scratch_for(&weights, params, 1, MOST_BATCH), Line::zeroed())?;
    let mut activations = try_filled(kernel.row_unit * (kernel.row_words)(layout, blocks), 0)?;

    let ones = try_filled(k, 1_i8)?;
    let x = Activations::quantized(MatRef::new(&ones, 1, k)?, 1.0, 0)?;
    in_default_float_mode(|| {
        (kernel.prepare)(
            cpu,
            Rows { x, picks: None, first: 0, weights },
            &mut activations,
            Lists { words: &mut [], row_words: 0 },
        )
    });
    Ok(move |weights: Panels<'_>, sums: &mut [f32]| {
        let epilogue = Epilogue {
            outliers: None,
            correction: None,
            bias: None,
            y: Destination::dense(sums, 1, weights.columns),
        };
        let task =
            Task { activations: &activations, weights, epilogue, params, scratch: &mut scratch };
        in_default_float_mode(|| kernel.run(cpu, task));
    })
}
