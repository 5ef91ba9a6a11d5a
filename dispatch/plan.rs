//! How a product is cut up: for the caches, and for the workers.
//!
//! X is prepared a *slab* of rows at a time. The slab's rows of Y are then cut into *tasks*.

use super::Executor;
use crate::Precision;
use crate::kernels::Kernel;
use crate::quant::{LINE_BYTES, PANEL_COLUMNS, Panels};

/// Bounds the scratch of a product however large M is.
const SLAB_BYTES: usize = 8 << 20;

/// A stretch of these rows' activations, up to 200 KiB, stays in a 512 KiB L2. Unpacking the
/// weights again for each task then costs about 1%.
const TASK_ROWS: usize = 128;

/// Dequantizing to floats costs twice that share, and the float kernels prefetch their activations.
const FLOAT_TASK_ROWS: usize = 256;

/// The width of a task of the most rows: 128 or 256 KiB of f32 sums. Shorter ones are wider.
const TASK_PANELS: usize = 16;

/// The most tasks for each worker. With more, a slow or late one leaves less for the others to
/// wait for, but tasks smaller than [`LINES_PER_WORKER`] do not pay.
const TASKS_PER_WORKER: usize = 8;

/// The work that pays for waking a worker, in rows times lines of weights: about 5 µs.
const LINES_PER_WORKER: usize = 4000;

/// The same for preparing X, in values.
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
        let row_words = weights.blocks * (kernel.block_words)(weights.layout);
        let slab_rows = even_pieces(m, SLAB_BYTES / size_of::<u32>() / row_words.max(1), tile.rows);
        let is_float = kernel.precision == Precision::F32;
        let most_rows = if is_float { FLOAT_TASK_ROWS } else { TASK_ROWS };
        let task_rows = even_pieces(slab_rows, most_rows, tile.rows);
        let tasks_down = slab_rows.div_ceil(task_rows);

        // Fetching the weights costs about as much as one more row. Two float multiply-adds cost
        // as much as a line of integer ones.
        let row_cost = if is_float { weights.layout.codes.per_line() / 2 } else { 1 };
        let row_costs = slab_rows.saturating_add(1).saturating_mul(row_cost);
        let worth_waking = row_costs.saturating_mul(weights.lines.len()) / LINES_PER_WORKER;
        let most_tasks = tasks_down.saturating_mul(weights.count().div_ceil(tile.panels));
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
        let widest = weights.count().div_ceil(wanted_tasks.div_ceil(tasks_down));
        let task_panels = even_pieces(
            weights.count(),
            widest.min(TASK_PANELS * most_rows / task_rows),
            tile.panels,
        );
        Self { kernel, workers, preparers, slab_rows, task_rows, task_panels, row_words }
    }

    pub(super) fn task_columns(&self) -> usize {
        self.task_panels * PANEL_COLUMNS
    }

    pub(super) fn activation_lines(&self) -> usize {
        (self.slab_rows * self.row_words).div_ceil(LINE_BYTES / size_of::<u32>())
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
