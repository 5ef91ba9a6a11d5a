//! The loop nest around every kernel.

use std::ops::Range;
use std::sync::Mutex;

use bytemuck::must_cast_slice_mut;

use super::parts::{Part, PartQueue};
use super::profile::Probe;
use super::scratch::lock;
use super::{Executor, Plan, ScratchPool, cpu};
use crate::kernels::{Correction, Destination, Ending, Rows, Task};
use crate::matrix::Output;
use crate::quant::{Line, Panels};
use crate::{Activations, Result};

/// Values of X that a worker prepares at a time: a few microseconds of work.
const PIECE_VALUES: usize = 32768;

/// A product whose shapes agree.
pub(crate) struct Product<'a> {
    pub x: Activations<'a>,
    pub weights: Panels<'a>,
    pub correction: Option<Correction<'a>>,
    pub bias: Option<&'a [f32]>,
    pub y: Output<'a>,
}

/// Computes `product`. If scratch cannot be had, it fails before Y is touched.
pub(crate) fn run(
    product: Product<'_>,
    plan: &Plan,
    executor: &dyn Executor,
    pool: &ScratchPool,
    probe: impl Probe,
) -> Result<()> {
    let Product { x, weights, correction, bias, y } = product;
    let m = y.shape.rows;
    if m == 0 || y.shape.cols == 0 {
        return Ok(());
    }
    let mut y = Destination::new(y);
    if weights.blocks == 0 {
        fill_with_bias(&mut y, bias);
        return Ok(());
    }
    let driver = Driver { plan, executor, probe, x, weights, correction, bias };
    pool.lend(plan, |scratch| {
        for first in (0..m).step_by(plan.slab_rows) {
            let slab = first..m.min(first + plan.slab_rows);
            let words: &mut [u32] = must_cast_slice_mut(scratch.activations.lines_mut());
            let activations = &mut words[..plan.prepared_words(slab.len())];
            driver.prepare(slab.clone(), activations);
            let parts = PartQueue::new(&mut y, slab, plan.task_rows, plan.task_columns());
            let even_share = parts.count().div_ceil(plan.workers);
            let (driver, parts, activations, workers) =
                (&driver, &parts, &*activations, &scratch.workers[..plan.workers]);
            driver.share(plan.workers, move |worker| {
                let mut scratch = lock(&workers[worker % workers.len()]);
                probe.compute(
                    even_share,
                    || parts.take(),
                    |part| {
                        let words = &activations[(part.rows.start - first) * plan.row_words..];
                        driver.compute(part, words, scratch.lines_mut());
                    },
                );
            });
        }
    })
}

/// The product where K is zero.
fn fill_with_bias(y: &mut Destination<'_>, bias: Option<&[f32]>) {
    for row in 0..y.rows() {
        for column in 0..y.columns() {
            y.row(row).narrow(column, &[0.0 + bias.map_or(0.0, |bias| bias[column])]);
        }
    }
}

struct Driver<'a, P> {
    plan: &'a Plan,
    executor: &'a dyn Executor,
    probe: P,
    x: Activations<'a>,
    weights: Panels<'a>,
    correction: Option<Correction<'a>>,
    bias: Option<&'a [f32]>,
}

impl<P: Probe> Driver<'_, P> {
    /// Runs `job`, which empties a queue, on so many workers.
    fn share(&self, workers: usize, job: impl Fn(usize) + Copy + Sync) {
        if workers > 1 {
            self.probe.run(self.executor, workers, job);
        }
        // The caller does whatever is left: all of it, some that the executor skipped, or nothing.
        job(0);
    }

    fn prepare(&self, slab: Range<usize>, activations: &mut [u32]) {
        let Plan { kernel, row_words, preparers, .. } = *self.plan;
        // Whole tiles, and enough of them that the lock is seldom taken.
        let piece_rows = PIECE_VALUES.div_ceil(self.weights.k).next_multiple_of(kernel.tile.rows);
        let pieces = activations.chunks_mut(piece_rows * row_words);
        let pieces = Mutex::new(slab.step_by(piece_rows).zip(pieces));
        let take = || lock(&pieces).next();
        self.share(preparers, |_| {
            let mut range = None;
            while let Some((first, words)) = take() {
                range.get_or_insert_with(|| self.probe.quantizing());
                (kernel.prepare)(cpu(), Rows { x: self.x, first, weights: self.weights }, words);
            }
        });
    }

    /// `activations` start at the part's first row.
    fn compute(&self, part: Part<'_>, activations: &[u32], scratch: &mut [Line]) {
        let Part { rows, columns, y } = part;
        let correction = self.correction.map(|whole| Correction {
            weight_sums: whole.weight_sums.map(|sums| &sums[columns.clone()]),
            ..whole
        });
        let task = Task {
            activations: &activations[..self.plan.prepared_words(rows.len())],
            weights: self.weights.slice(columns.clone()),
            ending: Ending { correction, bias: self.bias.map(|bias| &bias[columns]), y },
            scratch: &mut scratch[..self.plan.scratch_lines()],
        };
        (self.plan.kernel.multiply)(cpu(), task);
    }
}
