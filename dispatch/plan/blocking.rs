//! The arithmetic of planning: how many workers some work is worth, and how large its tasks are.

use std::ops::Add;

use super::grid::TailSplit;
use crate::dispatch::cpu::Blocking;
use crate::kernels::Kernel;
use crate::quant::{PANEL_COLUMNS, Panels};
use crate::types::{Backend, Precision};

/// Bounds the scratch of a product however large M is.
const CHUNK_BYTES: usize = 8 << 20;

/// A mixture reads its experts again for each chunk, of which each expert gets only a few rows.
/// So it may take this much scratch, or this share of the experts' own size if that is more.
const MIXTURE_CHUNK_BYTES: usize = 64 << 20;
const MIXTURE_CHUNK_DIVISOR: usize = 4;

/// The most tasks for each worker. With more, a slow or late one leaves less for the others to
/// wait for, but tasks smaller than [`LINES_PER_TASK`] do not pay.
const TASKS_PER_WORKER: usize = 8;

/// In a team of this many, some slow worker is likely to take one of the last tasks. So each has
/// [`LARGE_TEAM_TASKS`], even if those are too small to pay otherwise, and the last are split.
pub(crate) const LARGE_TEAM: usize = 8;
const LARGE_TEAM_TASKS: usize = 4;

/// Tasks that can get no narrower are cut down to this many rows. Unpacking the weights again for
/// each then costs about 4%.
const FEWEST_ROWS: usize = 32;

/// The work that pays for waking a worker, in rows times lines of weights: about 5 µs.
const LINES_PER_WORKER: usize = 4000;

/// The work that pays for one more task, whose streams of weights start with nothing prefetched.
const LINES_PER_TASK: usize = 16000;

/// Fetching the weights costs as much as about this many more rows. In a model they are never in
/// the cache, however small they are.
const FETCH_ROWS: usize = 2;

/// Tile kernels get through about this many rows in the time that vector kernels take for one.
const TILE_SPEEDUP: usize = 4;

/// The work that pays for waking a worker to prepare X, in values.
const VALUES_PER_WORKER: usize = 32768;

/// How much there is to do in a chunk, or in one of its products.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// In rows times lines of weights.
    work: usize,
    most_tasks: usize,
    /// Of X, to prepare.
    values: usize,
}

impl Load {
    pub fn multiplying(
        kernel: &Kernel,
        blocking: Blocking,
        rows: usize,
        weights: Panels<'_>,
    ) -> Self {
        // Two float multiply-adds cost as much as a line of integer ones.
        let (uses_tiles, per_line) =
            (kernel.info.backend == Backend::Amx, weights.layout.codes.per_line());
        let row_cost = match kernel.info.precision {
            Precision::F32 => per_line.div_ceil(2),
            Precision::Bf16 if !uses_tiles => per_line.div_ceil(4),
            _ => 1,
        };
        let like_rows = if uses_tiles { rows / TILE_SPEEDUP + TILE_SPEEDUP } else { rows };
        let row_costs = like_rows.saturating_add(FETCH_ROWS).saturating_mul(row_cost);
        let across = weights.count().div_ceil((kernel.narrowest)(rows));
        Self {
            work: row_costs.saturating_mul(weights.count() * weights.layout.lines(weights.blocks)),
            most_tasks: rows.div_ceil(blocking.mc).saturating_mul(across),
            values: 0,
        }
    }

    pub fn preparing(rows: usize, k: usize) -> Self {
        Self { values: rows.saturating_mul(k), ..Self::default() }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            work: self.work.saturating_add(other.work),
            most_tasks: self.most_tasks.saturating_add(other.most_tasks),
            values: self.values.saturating_add(other.values),
        }
    }
}

/// How many workers a load is worth.
#[derive(Clone, Copy, Default)]
pub(crate) struct Team {
    pub workers: usize,
    /// How many of the workers prepare X.
    pub preparers: usize,
    tasks: usize,
    work: usize,
}

impl Team {
    /// It does not ask for `most_workers` if the load is for one.
    pub(super) fn new(load: Load, most_workers: &dyn Fn() -> usize) -> Self {
        let worth_waking = load.work / LINES_PER_WORKER;
        let workers = match worth_waking.min(load.most_tasks) {
            0 | 1 => 1,
            useful => most_workers().clamp(1, useful),
        };
        // The same number for each, or one would be left with an odd task out.
        let each = match workers {
            1 => 1,
            ..LARGE_TEAM => (load.work / LINES_PER_TASK / workers).clamp(1, TASKS_PER_WORKER),
            _ => LARGE_TEAM_TASKS,
        };
        Self {
            workers,
            preparers: workers_for_values(load.values, workers),
            tasks: workers * each,
            work: load.work,
        }
    }

    /// How many tasks a product with this `load` should have, so that all take about as long. In a
    /// mixture of so many `experts`, the workers that share one each get the same number.
    pub(super) fn tasks_for(&self, load: Load, experts: usize) -> usize {
        let wanted = match self.tasks {
            1 => 1,
            tasks => ((load.work as f64 / self.work as f64 * tasks as f64).round() as usize).max(1),
        };
        wanted.next_multiple_of(self.workers.checked_div(experts).unwrap_or(1).max(1))
    }

    /// The rows and panels of about `wanted` tasks that have so many in all, and at least one row.
    ///
    /// Their rows are a multiple of `row_unit`, or all there are.
    pub(super) fn task_size(
        &self,
        wanted: usize,
        kernel: &Kernel,
        blocking: Blocking,
        row_unit: usize,
        [rows, panels]: [usize; 2],
    ) -> [usize; 2] {
        let mut task_rows = even_size(rows, blocking.mc, row_unit);
        let widest = |task_rows| panels.div_ceil(wanted.div_ceil(rows.div_ceil(task_rows)));
        // Tiles outrun L3, so a tall and narrow task would wait for its X.
        while kernel.info.backend == Backend::Amx
            && wanted > 1
            && task_rows > row_unit.max(2 * PANEL_COLUMNS * widest(task_rows).max(kernel.nr))
        {
            task_rows = even_size(rows, task_rows / 2, row_unit);
        }
        let narrowest = (kernel.narrowest)(rows);
        while self.workers >= LARGE_TEAM
            && widest(task_rows) < narrowest
            && task_rows >= 2 * FEWEST_ROWS.max(row_unit)
        {
            task_rows = even_size(rows, task_rows / 2, row_unit);
        }
        let most = widest(task_rows).min(blocking.nc * blocking.mc / task_rows);
        let unit = if most < kernel.nr { narrowest } else { kernel.nr };
        [task_rows, even_size(panels, most, unit)]
    }

    /// How a large team's last tasks, of this size, are cut in half each way, on each of so many `nodes`.
    pub(super) fn tail_split(
        &self,
        [rows, panels]: [usize; 2],
        kernel: &Kernel,
        row_unit: usize,
        nodes: usize,
    ) -> Option<TailSplit> {
        if self.workers < LARGE_TEAM {
            return None;
        }
        let halve = |total: usize, unit: usize| total.div_ceil(2).next_multiple_of(unit).min(total);
        let height = if rows < 2 * FEWEST_ROWS { rows } else { halve(rows, row_unit) };
        // Many workers on one row wait for memory, so they can afford to waste arithmetic.
        let narrowest = (kernel.narrowest)(rows).div_ceil(if rows == 1 { 2 } else { 1 });
        Some(TailSplit {
            tasks: self.workers / nodes,
            size: [height, halve(panels, narrowest) * PANEL_COLUMNS],
        })
    }
}

/// How many of `workers` it pays to wake for one pass over so many values.
pub(super) fn workers_for_values(values: usize, workers: usize) -> usize {
    (values / VALUES_PER_WORKER).clamp(1, workers)
}

/// The rows of a chunk, each of which takes so many words of scratch.
pub(super) fn chunk_rows(m: usize, row_words: usize, kernel: &Kernel) -> usize {
    even_size(m, CHUNK_BYTES / size_of::<u32>() / row_words.max(1), kernel.span)
}

/// The tokens of a mixture's chunk, each of which takes so many words of scratch.
pub(super) fn chunk_tokens(tokens: usize, token_words: usize, expert_bytes: usize) -> usize {
    let bytes = MIXTURE_CHUNK_BYTES.max(expert_bytes / MIXTURE_CHUNK_DIVISOR);
    even_size(tokens, bytes / size_of::<u32>() / token_words.max(1), 1)
}

/// The size that cuts `total` into the fewest nearly equal parts of about `most` or less.
/// It is never zero, and is a multiple of `unit` unless one part holds everything.
fn even_size(total: usize, most: usize, unit: usize) -> usize {
    if total <= most {
        return total.max(1);
    }
    let units = total.div_ceil(unit).max(1);
    let parts = units.div_ceil(most.div_ceil(unit).max(1));
    (units.div_ceil(parts) * unit).clamp(1, total.max(1))
}
