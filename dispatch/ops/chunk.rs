//! The loops around every kernel: prepare a chunk of X, then compute its tasks.

use std::mem::take;
use std::sync::Mutex;

use bytemuck::{must_cast_slice, must_cast_slice_mut};

use super::share::share;
use crate::dispatch::cpu::Tuning;
use crate::dispatch::plan::{
    Bounds, Grids, MatmulOptions, Operand, Plan, PreparedX, Selector, Target,
};
use crate::dispatch::runtime::{Executor, Memory, TaskQueue};
use crate::host::lock;
use crate::kernels::outliers::{Lists, Outliers};
use crate::kernels::post_ops::PostOps;
use crate::kernels::{Correction, Cpu, Destination, Epilogue, Rows, Task};
use crate::profile::Probe;
use crate::quant::Line;
use crate::types::{Activations, Precision, Routing};

/// Values of X that a worker prepares at a time: a few microseconds of work.
const PREPARING_TASK_VALUES: usize = 16384;

/// What the tasks of one chunk have in common. The memory that it is given must fit its plan.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'a, P> {
    pub x: Activations<'a>,
    pub plan: &'a Plan,
    pub cpu: Cpu,
    pub tuning: &'a Tuning,
    pub executor: &'a dyn Executor,
    pub probe: P,
}

impl<P: Probe> Chunk<'_, P> {
    /// `picks` are as in [`Rows`].
    pub fn multiply(
        &self,
        picks: Option<&[usize]>,
        targets: &mut [Target<'_>],
        memory: &mut Memory,
    ) {
        let x = must_cast_slice_mut(memory.x.as_mut_slice());
        self.prepare(picks, targets, x);
        let (probe, x, workers) = (self.probe, &*x, &memory.workers[..self.plan.team.workers]);
        let (queue, even_share) = Self::queue(targets, &self.plan.tasks, workers.len());
        let queue = &queue;
        self.share(workers.len(), move |worker, drains| {
            let mut scratch = lock(&workers[worker % workers.len()]);
            let compute =
                |(task, y)| self.compute(queue.targets, task, y, x, scratch.as_mut_slice());
            probe.compute(even_share, queue.taker(drains), compute);
        });
    }

    /// A mixture: the experts multiply into scratch, and a last pass sums each token's results into Y.
    pub fn mix(
        &self,
        routing: Routing<'_>,
        selector: Selector,
        target: &mut Target<'_>,
        memory: &mut Memory,
    ) {
        let (plan, n, mut results) = (self.plan, target.y.columns(), take(&mut memory.results));
        let picks = &plan.routes.picks;
        let into_scratch = Target {
            weights: target.weights,
            y: Destination::dense(must_cast_slice_mut(results.as_mut_slice()), picks.len(), n),
            options: MatmulOptions { adds: false, ..target.options },
        };
        self.multiply(Some(picks), &mut [into_scratch], memory);
        memory.results = results;

        let results: &[f32] = must_cast_slice(memory.results.as_slice());
        let slots = routing.ids.cols();
        let addends = |row: usize| {
            let weights = routing.weights.map_or(&[1.0][..], |weights| weights.row(row));
            let places = &plan.routes.places[row * weights.len() - plan.chunk.start * slots..];
            weights.iter().zip(places).map(|(&weight, place)| (weight, &results[place * n..][..n]))
        };
        let backend = selector.select(target.weights[0].description.layout, 1).info.backend;
        let post_ops = PostOps { cpu: self.cpu, backend, adds: target.options.adds };
        let (queue, even_share) =
            Self::queue(std::slice::from_mut(target), &plan.mixing_tasks, plan.mixing_workers);
        let mix = |(task, y): (Bounds, _)| post_ops.mix(|row| addends(task.rows.start + row), y);
        self.share(plan.mixing_workers, |_, drains| {
            self.probe.compute(even_share, queue.taker(drains), mix)
        });
    }

    /// With the tasks that each worker would do if all kept pace.
    fn queue<'q>(
        targets: &'q mut [Target<'_>],
        tasks: &'q Grids,
        workers: usize,
    ) -> (TaskQueue<'q>, usize) {
        (TaskQueue::new(targets, tasks, workers), tasks.tasks().div_ceil(workers))
    }

    fn share(&self, workers: usize, job: impl Fn(usize, bool) + Copy + Sync) {
        share(self.executor, self.probe, workers, job);
    }

    fn prepare(&self, picks: Option<&[usize]>, targets: &[Target<'_>], mut out: &mut [u32]) {
        let mut tasks = self.plan.prepared.iter().filter(|x| x.row_words > 0).flat_map(|x| {
            let (words, rest) = take(&mut out).split_at_mut(x.end() - x.start);
            out = rest;
            // Whole tiles, and enough of them that the lock is seldom taken.
            let rows =
                PREPARING_TASK_VALUES.div_ceil(self.x.shape.cols).next_multiple_of(x.kernel.span);
            let (words, mut lists) = words.split_at_mut(x.words(x.rows.len()));
            let outs = words.chunks_mut(rows * x.row_words);
            x.rows.clone().step_by(rows).zip(outs).map(move |(first, out)| {
                let (words, rest) =
                    take(&mut lists).split_at_mut(rows.min(x.rows.end - first) * x.list_words);
                lists = rest;
                (x, first, out, Lists { words, row_words: x.list_words })
            })
        });
        let prepare = |(x, first, out, lists): (&PreparedX, _, _, _)| {
            let weights = x.reader.of(targets).panels();
            (x.kernel.prepare)(self.cpu, Rows { x: self.x, picks, first, weights }, out, lists);
        };
        if self.plan.team.preparers == 1 {
            return self.probe.prepare(|| tasks.next(), prepare);
        }
        let tasks = Mutex::new(&mut tasks);
        self.share(self.plan.team.preparers, |_, _| {
            self.probe.prepare(|| lock(&tasks).next(), prepare)
        });
    }

    /// One task: the kernel, the gate's kernel if there is one, and the post-ops.
    fn compute(
        &self,
        targets: &[Target<'_>],
        task: Bounds,
        y: Destination<'_>,
        prepared: &[u32],
        scratch: &mut [Line],
    ) {
        let (Bounds { rows, columns, .. }, plan) = (&task, self.plan);
        let (product, options) = (&plan.products[task.grid], &targets[task.target].options);
        let (scratch, staging) = scratch.split_at_mut(plan.kernel_lines);
        let mut multiply = |operand: Operand, x: usize, y: Destination<'_>| {
            let (x, weights) = (&plan.prepared[x], operand.of(targets));
            let bias = if operand.is_gate { options.gate_bias } else { options.bias };
            let bias = bias.map(|all| &all[operand.expert * weights.n()..][columns.clone()]);
            if weights.k() == 0 {
                return fill_with_bias(y, bias);
            }
            let calibration =
                self.x.calibration.filter(|_| x.kernel.info.precision == Precision::Int8);
            let correction = calibration.map(|calibration| Correction {
                weight_sums: (calibration.zero != 0).then(|| &weights.row_sums()[columns.clone()]),
                calibration,
            });
            let (weights, params) =
                (weights.panels().slice(columns.clone()), self.tuning.params(x.kernel, rows.len()));
            let start = x.start + (rows.start - x.rows.start) * x.row_words;
            let outliers = Outliers::new(
                &prepared[x.list(rows.start)..x.list(rows.end)],
                x.list_words,
                weights,
            );
            let task = Task {
                activations: &prepared[start..][..x.words(rows.len())],
                weights,
                epilogue: Epilogue { outliers, correction, bias, y },
                params,
                scratch,
            };
            x.kernel.run(self.cpu, task);
        };
        if !options.has_post_ops() {
            return multiply(product.weights, product.x, y);
        }

        let (values, gate) = staging.split_at_mut(plan.staging_lines);
        let mut stage = |operand, x, lines| {
            let values = &mut must_cast_slice_mut::<Line, f32>(lines)[..rows.len() * columns.len()];
            multiply(operand, x, Destination::dense(values, rows.len(), columns.len()));
            values
        };
        let values = stage(product.weights, product.x, values);
        let gate = product.gate_x.map(|x| stage(product.weights.gate(), x, gate));
        let backend = plan.prepared[product.x].kernel.info.backend;
        PostOps { cpu: self.cpu, backend, adds: options.adds }.apply(
            values,
            gate,
            options.nonlinearity,
            y,
        );
    }
}

/// The product where K is zero.
fn fill_with_bias(mut y: Destination<'_>, bias: Option<&[f32]>) {
    for row in 0..y.rows() {
        for column in 0..y.columns() {
            y.row(row).narrow(column, &[0.0 + bias.map_or(0.0, |bias| bias[column])]);
        }
    }
}
