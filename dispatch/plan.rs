//! How a product is cut up: for the caches, and for the workers.
//!
//! X is prepared a *slab* of rows at a time. The slab's rows of Y are then cut into *tasks*.

use std::ops::Add;

use super::Executor;
use super::parts::Taper;
use crate::kernels::{Kernel, Tile};
use crate::quant::{PANEL_COLUMNS, Panels};
use crate::{Backend, Precision};

/// Bounds the scratch of a product however large M is.
const SLAB_BYTES: usize = 8 << 20;

/// A mixture reads its experts again for each slab, of which each expert gets only a few rows.
const MIXTURE_SLAB_BYTES: usize = 64 << 20;

/// The most tasks for each worker. With more, a slow or late one leaves less for the others to
/// wait for, but tasks smaller than [`LINES_PER_TASK`] do not pay.
const TASKS_PER_WORKER: usize = 8;

/// In a team of this many, some slow worker is likely to take one of the last tasks. So each has
/// [`LARGE_TEAM_TASKS`], even if those are too small to pay otherwise, and the last are tapered.
pub(super) const LARGE_TEAM: usize = 8;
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

/// How much there is to do in a slab, or in a part of one.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// In rows times lines of weights.
    work: usize,
    most_tasks: usize,
    /// Of X, to prepare.
    values: usize,
}

impl Load {
    pub fn multiplying(kernel: &Kernel, rows: usize, weights: Panels<'_>) -> Self {
        // Two float multiply-adds cost as much as a line of integer ones.
        let (uses_tiles, per_line) =
            (kernel.backend == Backend::Amx, weights.layout.codes.per_line());
        let row_cost = match kernel.precision {
            Precision::F32 => per_line.div_ceil(2),
            Precision::Bf16 if !uses_tiles => per_line.div_ceil(4),
            _ => 1,
        };
        let like_rows = if uses_tiles { rows / TILE_SPEEDUP + TILE_SPEEDUP } else { rows };
        let row_costs = like_rows.saturating_add(FETCH_ROWS).saturating_mul(row_cost);
        let across = weights.count().div_ceil((kernel.narrowest)(rows));
        Self {
            work: row_costs.saturating_mul(weights.lines.len()),
            most_tasks: rows.div_ceil(kernel.task.rows).saturating_mul(across),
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
pub(super) struct Team {
    pub workers: usize,
    /// How many of the workers prepare X.
    pub preparers: usize,
    tasks: usize,
    work: usize,
}

impl Team {
    /// It does not ask for `most_workers` if the load is for one.
    pub fn new(load: Load, most_workers: &dyn Fn() -> usize) -> Self {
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

    /// The size of the tasks for `part` of the load, which is so many `rows` times so many `panels`.
    /// A large part gets more tasks than a small one, so that all take about as long.
    ///
    /// Their rows are a multiple of `row_unit`, or all there are.
    pub fn task(&self, part: Load, kernel: &Kernel, row_unit: usize, whole: Tile) -> Tile {
        let Tile { rows, panels } = whole;
        let wanted = match self.tasks {
            1 => 1,
            tasks => ((part.work as f64 / self.work as f64 * tasks as f64).round() as usize).max(1),
        };
        let mut task_rows = even_pieces(rows, kernel.task.rows, row_unit);
        let widest = |task_rows| panels.div_ceil(wanted.div_ceil(rows.div_ceil(task_rows)));
        // Tiles outrun L3, so a tall and narrow task would wait for its X.
        while kernel.backend == Backend::Amx
            && wanted > 1
            && task_rows
                > row_unit.max(2 * PANEL_COLUMNS * widest(task_rows).max(kernel.tile.panels))
        {
            task_rows = even_pieces(rows, task_rows / 2, row_unit);
        }
        let narrowest = (kernel.narrowest)(rows);
        while self.workers >= LARGE_TEAM
            && widest(task_rows) < narrowest
            && task_rows >= 2 * FEWEST_ROWS.max(row_unit)
        {
            task_rows = even_pieces(rows, task_rows / 2, row_unit);
        }
        let most = widest(task_rows).min(kernel.task.panels * kernel.task.rows / task_rows);
        let unit = if most < kernel.tile.panels { narrowest } else { kernel.tile.panels };
        Tile { rows: task_rows, panels: even_pieces(panels, most, unit) }
    }

    /// How the last tasks of a large team's last term are cut in half each way.
    pub fn taper(&self, task: Tile, kernel: &Kernel, row_unit: usize) -> Option<Taper> {
        if self.workers < LARGE_TEAM {
            return None;
        }
        let halve = |total: usize, unit: usize| total.div_ceil(2).next_multiple_of(unit).min(total);
        let rows = if task.rows < 2 * FEWEST_ROWS { task.rows } else { halve(task.rows, row_unit) };
        // Many workers on one row wait for memory, so they can afford to waste arithmetic.
        let narrowest = (kernel.narrowest)(task.rows).div_ceil(if task.rows == 1 { 2 } else { 1 });
        let columns = halve(task.panels, narrowest) * PANEL_COLUMNS;
        Some(Taper { cells: self.workers, piece: [rows, columns] })
    }
}

/// How many of `workers` it pays to wake for one pass over so many values.
pub(super) fn workers_for_values(values: usize, workers: usize) -> usize {
    (values / VALUES_PER_WORKER).clamp(1, workers)
}

/// The rows of a slab, each of which takes so many words of scratch.
pub(super) fn slab_rows(m: usize, row_words: usize, kernel: &Kernel) -> usize {
    even_pieces(m, SLAB_BYTES / size_of::<u32>() / row_words.max(1), kernel.tile.rows)
}

/// The tokens of a mixture's slab, each of which takes so many words of scratch.
pub(super) fn slab_tokens(tokens: usize, token_words: usize) -> usize {
    even_pieces(tokens, MIXTURE_SLAB_BYTES / size_of::<u32>() / token_words.max(1), 1)
}

/// The workers of a plain product.
pub(crate) fn workers(
    kernel: &Kernel,
    m: usize,
    weights: Panels<'_>,
    executor: &dyn Executor,
) -> usize {
    let rows = slab_rows(m, (kernel.row_words)(weights.layout, weights.blocks), kernel).min(m);
    Team::new(Load::multiplying(kernel, rows, weights), &|| executor.workers()).workers
}

/// The size that cuts `total` into the fewest nearly equal pieces of about `most` or less.
/// It is never zero, and is a multiple of `unit` unless one piece holds everything.
fn even_pieces(total: usize, most: usize, unit: usize) -> usize {
    if total <= most {
        return total.max(1);
    }
    let units = total.div_ceil(unit).max(1);
    let pieces = units.div_ceil(most.div_ceil(unit).max(1));
    (units.div_ceil(pieces) * unit).clamp(1, total.max(1))
}
