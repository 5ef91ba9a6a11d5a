//! The loops around every kernel: prepare a chunk of X, then compute its tasks.

use std::iter;
use std::mem::take;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::must_cast_slice_mut;

use super::share::share;
use crate::dispatch::plan::{Bounds, Operand, Plan, PreparedX, Selector, Target};
use crate::dispatch::runtime::{Executor, Memory, TaskQueue};
use crate::host::lock;
use crate::kernels::outliers::{Lists, Outliers};
use crate::kernels::post_ops::PostOps;
use crate::kernels::{Correction, Destination, Epilogue, Repacker, Rows, Task};
use crate::profile::Probe;
use crate::quant::{Line, PANEL_COLUMNS, Panels};
use crate::types::{Activations, Precision};

/// What the tasks of one chunk have in common. The memory that it is given must fit its plan.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'a, P> {
    pub x: Activations<'a>,
    pub plan: &'a Plan,
    pub selector: Selector,
    pub executor: &'a dyn Executor,
    pub probe: P,
}

impl<P: Probe> Chunk<'_, P> {
    pub fn multiply(&self, targets: &mut [Target<'_>], memory: &mut Memory) {
        let (plan, shared) = (self.plan, must_cast_slice_mut(memory.x.as_mut_slice()));
        if plan.own_x_lines == 0 {
            self.prepare(targets, shared);
        }
        let (probe, shared, workers) = (self.probe, &*shared, &memory.workers[..plan.team.workers]);
        let queue = &TaskQueue::new(targets, &plan.tasks, workers.len());
        let even_share = plan.tasks.tasks().div_ceil(workers.len());
        self.share(workers.len(), move |worker, drains| {
            let mut scratch = lock(&workers[worker % workers.len()]);
            let (own, scratch) = scratch.as_mut_slice().split_at_mut(plan.own_x_lines);
            let (own, mut take) = (must_cast_slice_mut(own), queue.taker(worker, drains));
            let Some(first) = take() else { return };
            if !own.is_empty() {
                self.prepare(queue.targets, own);
            }
            let all: &[u32] = if own.is_empty() { shared } else { own };
            let mut tasks = iter::once(first).chain(iter::from_fn(take));
            let prepared = |x: usize| &all[plan.prepared[x].start..];
            let compute = |(task, y)| self.compute(queue.targets, task, y, prepared, scratch);
            probe.compute(even_share, || tasks.next(), compute);
        });
    }

    pub fn share(&self, workers: usize, job: impl Fn(usize, bool) + Copy + Sync) {
        share(self.executor, self.probe, workers, job);
    }

    fn prepare(&self, targets: &[Target<'_>], mut out: &mut [u32]) {
        let mut tasks = self.plan.prepared.iter().flat_map(|x| {
            let (all, rest) = take(&mut out).split_at_mut(x.end() - x.start);
            out = rest;
            let (mut words, mut lists) = all.split_at_mut(x.words(x.rows.len()));
            (0..x.tasks()).map_while(move |index| {
                let (first, own, list) = x.task(index);
                let lists =
                    Lists { words: lists.split_off_mut(..list.len())?, row_words: x.list_words };
                Some((x, first, words.split_off_mut(..own.len())?, lists))
            })
        });
        let prepare = |(x, first, out, lists): (&PreparedX, _, _, _)| {
            let rows =
                Rows { x: self.x, picks: None, first, weights: x.reader.of(targets).panels() };
            (x.kernel.prepare)(self.selector.cpu(), rows, out, lists);
        };
        if self.plan.team.preparers == 1 {
            return self.probe.prepare(|| tasks.next(), prepare);
        }
        let tasks = Mutex::new(&mut tasks);
        self.share(self.plan.team.preparers, |_, _| {
            self.probe.prepare(|| lock(&tasks).next(), prepare)
        });
    }

    /// One task: the kernel, the gate's kernel if there is one, and the post-ops. `prepared` gives
    /// the words of each X of the plan.
    pub fn compute<'x>(
        &self,
        targets: &[Target<'_>],
        task: Bounds,
        y: Destination<'_>,
        prepared: impl Fn(usize) -> &'x [u32],
        scratch: &mut [Line],
    ) {
        let (Bounds { rows, columns, .. }, plan) = (&task, self.plan);
        let (product, options) = (&plan.products[task.grid], &targets[task.target].options);
        let (scratch, staging) = scratch.split_at_mut(plan.kernel_lines);
        let mut multiply = |operand: Operand, x: usize, y: Destination<'_>| {
            self.run_kernel(targets, operand, (&plan.prepared[x], prepared(x)), &task, y, scratch)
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
        let post_ops = PostOps { cpu: self.selector.cpu(), backend, adds: options.adds };
        post_ops.apply(values, gate, options.nonlinearity, y);
    }

    /// Borrowed weights are packed into `scratch`, a few panels at a time.
    fn run_kernel(
        &self,
        targets: &[Target<'_>],
        operand: Operand,
        (x, words): (&PreparedX, &[u32]),
        Bounds { rows, columns, .. }: &Bounds,
        mut y: Destination<'_>,
        scratch: &mut [Line],
    ) {
        let (weights, options) = (operand.of(targets), &targets[operand.target].options);
        let bias = if operand.is_gate { options.gate_bias } else { options.bias };
        let bias = bias.map(|all| &all[operand.expert * weights.n()..]);
        if weights.k() == 0 {
            return fill_with_bias(y, bias.map(|bias| &bias[columns.clone()]));
        }
        let (cpu, kernel, [own, lists]) = (self.selector.cpu(), x.kernel, x.part(rows));
        let (activations, lists) = (&words[own], &words[lists]);
        let is_rounded = self.plan.reads_x(operand) && kernel.info.precision == Precision::Int8;
        let calibration = self.x.calibration.filter(|_| is_rounded);
        let params = self.selector.tuning.params(kernel, rows.len());
        let run = |panels: Panels<'_>, some: Range<usize>, y: Destination<'_>, scratch: &mut _| {
            let correction = calibration.map(|calibration| Correction {
                weight_sums: (calibration.zero != 0).then(|| &weights.row_sums()[some.clone()]),
                calibration,
            });
            let outliers = Outliers::new(lists, x.list_words, panels);
            let epilogue = Epilogue { outliers, correction, bias: bias.map(|all| &all[some]), y };
            kernel.run(cpu, Task { activations, weights: panels, epilogue, params, scratch });
        };
        let (all, Some(blocks)) = (weights.panels(), weights.borrowed()) else {
            return run(weights.panels().slice(columns.clone()), columns.clone(), y, scratch);
        };
        let width = kernel.panels_at_once(&all, rows.len()) * PANEL_COLUMNS;
        for first in columns.clone().step_by(width) {
            let some = first..columns.end.min(first + width);
            let (lines, scratch) =
                scratch.split_at_mut(some.len().div_ceil(PANEL_COLUMNS) * all.panel_lines());
            Repacker { cpu, backend: kernel.info.backend }
                .pack(blocks.rows(first, some.len()), lines);
            let y = y.columns_in(first - columns.start..some.end - columns.start);
            run(Panels { columns: some.len(), lines, ..all }, some, y, scratch);
        }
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
