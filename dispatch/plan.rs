//! How a product is cut up: for the caches, and for the workers.
//!
//! X is prepared a *slab* of rows at a time. The slab's rows of Y are then cut into *tasks*.

use super::Executor;
use crate::kernels::Kernel;
use crate::quant::{LINE_BYTES, PANEL_COLUMNS, Panels};
use crate::{Backend, Precision};

/// Bounds the scratch of a product however large M is.
const SLAB_BYTES: usize = 8 << 20;

/// The most tasks for each worker. With more, a slow or late one leaves less for the others to
/// wait for, but tasks smaller than [`LINES_PER_WORKER`] do not pay.
const TASKS_PER_WORKER: usize = 8;

/// The work that pays for waking a worker, in rows times lines of weights: about 5 µs.
const LINES_PER_WORKER: usize = 4000;

/// Tile kernels get through about this many rows in the time that vector kernels take for one.
const TILE_SPEEDUP: usize = 4;

/// The work that pays for waking a worker to prepare X, in values.
const VALUES_PER_WORKER: usize = 65536;

/// The sizes of a product's pieces. Rows are multiples of the kernel's tile, or all there are.
pub(crate) struct Plan {
    pub kernel: &'static Kernel,
    pub workers: usize,
    /// How many of the workers prepare X.
    pub(super) preparers: usize,
    pub(super) slab_rows: usize,
    pub(super) task_rows: usize,
    task_panels: usize,
    /// Words in one prepared row of X.
    pub(super) row_words: usize,
}

impl Plan {
    pub fn new(
        kernel: &'static Kernel,
        m: usize,
        weights: Panels<'_>,
        executor: &dyn Executor,
    ) -> Self {
        let tile = kernel.tile;
        let row_words = (kernel.row_words)(weights.layout, weights.blocks);
        let slab_rows = even_pieces(m, SLAB_BYTES / size_of::<u32>() / row_words.max(1), tile.rows);
        let mut task_rows = even_pieces(slab_rows, kernel.task.rows, tile.rows);

        // Fetching the weights costs about as much as one more row. Two float multiply-adds cost
        // as much as a line of integer ones.
        let (uses_tiles, per_line) =
            (kernel.backend == Backend::Amx, weights.layout.codes.per_line());
        let row_cost = match kernel.precision {
            Precision::F32 => per_line.div_ceil(2),
            Precision::Bf16 if !uses_tiles => per_line.div_ceil(4),
            _ => 1,
        };
        let rows = if uses_tiles { slab_rows / TILE_SPEEDUP + TILE_SPEEDUP } else { slab_rows };
        let row_costs = rows.saturating_add(1).saturating_mul(row_cost);
        let worth_waking = row_costs.saturating_mul(weights.lines.len()) / LINES_PER_WORKER;
        let most_tasks =
            slab_rows.div_ceil(task_rows).saturating_mul(weights.count().div_ceil(tile.panels));
        let workers = match worth_waking.min(most_tasks) {
            0 | 1 => 1,
            useful => executor.workers().clamp(1, useful),
        };
        let preparers = (slab_rows.saturating_mul(weights.k) / VALUES_PER_WORKER).clamp(1, workers);

        let wanted_tasks = if workers > 1 {
            workers.saturating_mul(TASKS_PER_WORKER).min(worth_waking)
        } else {
            1
        };
        let widest =
            |rows| weights.count().div_ceil(wanted_tasks.div_ceil(slab_rows.div_ceil(rows)));
        // Tiles outrun L3, so a tall and narrow task would wait for its X.
        while uses_tiles
            && task_rows > 2 * PANEL_COLUMNS * widest(task_rows).max(tile.panels)
            && wanted_tasks > 1
        {
            task_rows = even_pieces(slab_rows, task_rows / 2, tile.rows);
        }
        let task_panels = even_pieces(
            weights.count(),
            widest(task_rows).min(kernel.task.panels * kernel.task.rows / task_rows),
            tile.panels,
        );
        Self { kernel, workers, preparers, slab_rows, task_rows, task_panels, row_words }
    }

    pub(super) fn task_columns(&self) -> usize {
        self.task_panels * PANEL_COLUMNS
    }

    pub(super) fn prepared_words(&self, rows: usize) -> usize {
        rows.next_multiple_of(self.kernel.row_unit) * self.row_words
    }

    pub(super) fn activation_lines(&self) -> usize {
        self.prepared_words(self.slab_rows).div_ceil(LINE_BYTES / size_of::<u32>())
    }

    pub(super) fn scratch_lines(&self) -> usize {
        (self.kernel.scratch_lines)(self.task_rows, self.task_panels)
    }
}

/// The size that cuts `total` into the fewest nearly equal pieces of about `most` or less.
/// It is never zero, and is a multiple of `unit` unless one piece holds everything.
fn even_pieces(total: usize, most: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit).max(1);
    let pieces = units.div_ceil(most.div_ceil(unit).max(1));
    (units.div_ceil(pieces) * unit).clamp(1, total.max(1))
}
