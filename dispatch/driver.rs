//! The loop nest around every kernel: prepare a slab of X, then compute its tasks.

use std::mem::take;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::must_cast_slice_mut;

use super::parts::{Part, PartQueue};
use super::profile::Probe;
use super::schedule::{Form, Operand, Schedule};
use super::scratch::{Memory, lock};
use super::{Executor, host};
use crate::kernels::finish::Finisher;
use crate::kernels::{Correction, Cpu, Destination, Ending, Rows, Task};
use crate::quant::Line;
use crate::{Activations, Precision, Target};

/// Values of X that a worker prepares at a time: a few microseconds of work.
const PIECE_VALUES: usize = 16384;

/// What the tasks of one slab have in common.
#[derive(Clone, Copy)]
pub(super) struct Driver<'a, P> {
    pub x: Activations<'a>,
    /// As in [`Rows`].
    pub picks: Option<&'a [usize]>,
    /// Whether sums are corrected for the calibration of X, or left as those of bare codes.
    pub corrects: bool,
    pub cpu: Cpu,
    pub executor: &'a dyn Executor,
    pub probe: P,
}

impl<P: Probe> Driver<'_, P> {
    /// `memory` must have grown to fit `schedule`.
    pub fn run(&self, schedule: &Schedule, targets: &mut [Target<'_>], memory: &mut Memory) {
        let activations = must_cast_slice_mut(memory.activations.lines_mut());
        self.prepare(schedule, targets, activations);

        let (probe, activations) = (self.probe, &*activations);
        let workers = &memory.workers[..schedule.team.workers];
        let even_share = schedule.grids.parts().div_ceil(workers.len());
        let parts = &PartQueue::new(targets, &schedule.grids, workers.len());
        self.share(workers.len(), move |worker, sweeps_up| {
            let mut scratch = lock(&workers[worker % workers.len()]);
            let compute = |part| {
                self.compute(schedule, parts.targets, part, activations, scratch.lines_mut())
            };
            probe.compute(even_share, parts.taker(sweeps_up), compute);
        });
    }

    /// Runs `job` on so many workers, and then once more on the caller. Its second argument is true
    /// that last time, when it must empty its queue.
    pub fn share(&self, workers: usize, job: impl Fn(usize, bool) + Copy + Sync) {
        if workers > 1 {
            let job = move |worker| host::in_default_float_mode(|| job(worker, false));
            host::in_host_float_mode(|| self.probe.run(self.executor, workers, job));
        }
        // The caller does whatever is left: all of it, some that the executor skipped, or nothing.
        job(0, true);
    }

    fn prepare(&self, schedule: &Schedule, targets: &[Target<'_>], mut activations: &mut [u32]) {
        let forms = schedule.forms.iter().filter(|form| form.row_words > 0);
        let mut pieces = forms.flat_map(|form| {
            let (words, rest) = take(&mut activations).split_at_mut(form.end() - form.start);
            activations = rest;
            // Whole tiles, and enough of them that the lock is seldom taken.
            let rows =
                PIECE_VALUES.div_ceil(self.x.shape.cols).next_multiple_of(form.kernel.tile.rows);
            let pieces = words[..form.words(form.rows.len())].chunks_mut(rows * form.row_words);
            form.rows
                .clone()
                .step_by(rows)
                .zip(pieces)
                .map(move |(first, words)| (form, first, words))
        });
        let prepare = |(form, first, words): (&Form, _, _)| {
            let weights = form.reader.of(targets).panels();
            (form.kernel.prepare)(
                self.cpu,
                Rows { x: self.x, picks: self.picks, first, weights },
                words,
            );
        };
        if schedule.team.preparers == 1 {
            return self.probe.prepare(|| pieces.next(), prepare);
        }
        let pieces = Mutex::new(&mut pieces);
        self.share(schedule.team.preparers, |_, _| {
            self.probe.prepare(|| lock(&pieces).next(), prepare)
        });
    }

    fn compute(
        &self,
        schedule: &Schedule,
        targets: &[Target<'_>],
        part: Part<'_>,
        activations: &[u32],
        scratch: &mut [Line],
    ) {
        let Part { grid, rows, columns, y } = part;
        let term = &schedule.terms[grid];
        let options = &targets[term.weights.target].options;
        let (scratch, staging) = scratch.split_at_mut(schedule.kernel_lines);
        let mut multiply = |operand: Operand, form: usize, y: Destination<'_>| {
            let (form, weights) = (&schedule.forms[form], operand.of(targets));
            let bias = if operand.is_gate { options.gate_bias } else { options.bias };
            let bias = bias.map(|all| &all[operand.expert * weights.n()..][columns.clone()]);
            if weights.k() == 0 {
                return fill_with_bias(y, bias);
            }
            let correction = self.correction(form, weights.sums.get(), columns.clone());
            let activations =
                &activations[form.start + (rows.start - form.rows.start) * form.row_words..];
            let weights = weights.panels().slice(columns.clone());
            let task = Task {
                activations: &activations[..form.words(rows.len())],
                weights,
                ending: Ending { correction, bias, y },
                // Other kernels of the same call may have asked for more.
                scratch: &mut scratch[..(form.kernel.scratch_lines)(rows.len(), weights.count())],
            };
            (form.kernel.multiply)(self.cpu, task);
        };
        if !options.needs_finishing() {
            return multiply(term.weights, term.form, y);
        }

        let (values, gate) = staging.split_at_mut(schedule.staging_lines);
        let mut stage = |operand, form, lines| {
            let values = &mut must_cast_slice_mut::<Line, f32>(lines)[..rows.len() * columns.len()];
            multiply(operand, form, Destination::dense(values, rows.len(), columns.len()));
            values
        };
        let values = stage(term.weights, term.form, values);
        let gate = term.gate_form.map(|form| stage(term.weights.gate(), form, gate));
        let backend = schedule.forms[term.form].kernel.backend;
        Finisher { cpu: self.cpu, backend, adds: options.adds }.finish(
            values,
            gate,
            options.nonlinearity,
            y,
        );
    }

    fn correction<'a>(
        &self,
        form: &Form,
        sums: Option<&'a Vec<f32>>,
        columns: Range<usize>,
    ) -> Option<Correction<'a>> {
        let is_rounded = self.corrects && form.kernel.precision == Precision::Int8;
        let calibration = self.x.calibration.filter(|_| is_rounded)?;
        let sums = (calibration.zero != 0).then(|| sums.expect("they are summed before the call"));
        Some(Correction { weight_sums: sums.map(|sums| &sums[columns]), calibration })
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
