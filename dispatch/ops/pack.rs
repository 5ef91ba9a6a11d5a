//! Packing: fills the panels of a matrix, and sums its rows while they are in the cache.

use std::iter;
use std::sync::Mutex;

use bytemuck::{Zeroable, must_cast_slice_mut};

use super::share::share;
use crate::dispatch::cpu;
use crate::dispatch::plan::Selector;
use crate::dispatch::runtime::Executor;
use crate::host::{in_default_float_mode, lock};
use crate::kernels::outliers::Lists;
use crate::kernels::{Destination, Epilogue, Rows, Task};
use crate::profile::Unwatched;
use crate::quant::{Description, Line, PANEL_COLUMNS, Panels, Spot};
use crate::types::memory::{Buffer, clear_for, try_filled};
use crate::types::{Activations, Backend, Error, MatRef, Precision, Result};

/// Panels that are summed at a time: as many as a decode kernel reads at once.
const BATCH: usize = 8;

/// A worker is worth waking for so many bytes.
const BYTES_PER_WORKER: usize = 256 << 10;

/// Some panels of one matrix, from row `first` of W on, and the sums of their rows. All are zeros.
struct Batch<'a> {
    matrix: usize,
    first: usize,
    panels: &'a mut [Line],
    sums: &'a mut [Line],
}

/// The lines of a matrix that is not empty. `fill` gets each panel, zeroed, with its first row of W.
pub(crate) fn pack(
    description: &Description,
    cap: Option<Backend>,
    mut fill: impl FnMut(usize, &mut [Line]),
) -> Result<Buffer<Line>> {
    let mut lines = zeroed(description, 1)?;
    let batches = batches(description, lines.as_mut_slice(), 1);
    pack_batches(description, cap, batches, |_, row, panel| fill(row, panel))?;
    Ok(lines)
}

/// The same for `count` matrices, one after the other. `fill` is told which it is first.
pub(crate) fn pack_stack(
    description: &Description,
    count: usize,
    cap: Option<Backend>,
    executor: &dyn Executor,
    fill: impl Fn(usize, usize, &mut [Line]) + Sync,
) -> Result<Buffer<Line>> {
    let mut lines = zeroed(description, count)?;
    let worth = size_of_val(lines.as_slice()) / BYTES_PER_WORKER;
    let mut all = Vec::new();
    clear_for(&mut all, count * description.n.div_ceil(BATCH * PANEL_COLUMNS))?;
    all.extend(batches(description, lines.as_mut_slice(), count).map(Some));

    // Each worker takes one long run, so that two seldom wait for the same huge page to be cleared.
    let workers = executor.workers().min(worth).clamp(1, all.len());
    let per_worker = all.len().div_ceil(workers);
    let (runs, outcome) = (Mutex::new(all.chunks_mut(per_worker)), Mutex::new(Ok(())));
    let job = |_, _| {
        let runs = iter::from_fn(|| lock(&runs).next());
        let batches = runs.flatten().filter_map(Option::take);
        if let Err(error) = pack_batches(description, cap, batches, &fill) {
            *lock(&outcome) = Err(error);
        }
    };
    share(executor, Unwatched, workers, job);
    lock(&outcome).clone()?;
    Ok(lines)
}

fn zeroed(description: &Description, count: usize) -> Result<Buffer<Line>> {
    let Description { n, k, layout, blocks, .. } = *description;
    let panel_lines = Some(description.panel_lines())
        .filter(|_| layout.lines(blocks) < Spot::MOST_LINES || !layout.codes.are_integers())
        .and_then(|lines| lines.checked_mul(n.div_ceil(PANEL_COLUMNS)));
    let total = panel_lines
        .and_then(|lines| lines.checked_add(description.sum_lines())?.checked_mul(count));
    Buffer::zeroed(total.ok_or(Error::TooLarge { rows: n, cols: k })?)
}

fn batches<'a>(
    description: &Description,
    lines: &'a mut [Line],
    count: usize,
) -> impl Iterator<Item = Batch<'a>> {
    let (panel_lines, sum_lines) = (description.panel_lines(), description.sum_lines());
    lines.chunks_exact_mut(lines.len() / count).enumerate().flat_map(move |(matrix, lines)| {
        let (sums, panels) = lines.split_at_mut(sum_lines);
        let mut sums = sums.chunks_mut(BATCH);
        let firsts = (0..).step_by(BATCH * PANEL_COLUMNS);
        firsts.zip(panels.chunks_mut(BATCH * panel_lines)).map(move |(first, panels)| Batch {
            matrix,
            first,
            panels,
            sums: sums.next().unwrap_or_default(),
        })
    })
}

fn pack_batches<'a>(
    description: &Description,
    cap: Option<Backend>,
    batches: impl Iterator<Item = Batch<'a>>,
    mut fill: impl FnMut(usize, usize, &mut [Line]),
) -> Result<()> {
    let mut batches = batches.peekable();
    let has_sums = batches.peek().is_some_and(|batch| !batch.sums.is_empty());
    let mut sum_rows = has_sums.then(|| row_summer(description, cap)).transpose()?;
    for Batch { matrix, first, panels, sums } in batches {
        let each = panels.chunks_exact_mut(description.panel_lines());
        (first..)
            .step_by(PANEL_COLUMNS)
            .zip(each)
            .for_each(|(row, panel)| fill(matrix, row, panel));
        if let Some(sum_rows) = &mut sum_rows {
            let columns = (description.n - first).min(BATCH * PANEL_COLUMNS);
            sum_rows(description.panels(columns, panels), must_cast_slice_mut(sums));
        }
    }
    Ok(())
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
    let mut scratch = try_filled(kernel.scratch_for(&weights, params, 1, BATCH), Line::zeroed())?;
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
