//! One call, from its checked arguments to its last slab.

use super::driver::Driver;
use super::profile::{self, Audience, Matrix, Probe, Unwatched};
use super::schedule::{Operand, Schedule};
use super::scratch::Scratch;
use super::{Executor, ScratchPool, Selector};
use crate::{Activations, Report, Result, Target};

/// What a call has besides its targets. All shapes agree.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub x: Activations<'a>,
    /// As in [`Driver`].
    pub corrects: bool,
    pub selector: Selector,
    pub executor: &'a dyn Executor,
    pub pool: &'a ScratchPool,
    /// Only the baseline of a benchmark is not.
    pub is_observable: bool,
}

/// Work that is compiled once for each kind of probe.
pub(super) trait Work {
    /// If scratch cannot be had, it fails before any Y is touched.
    fn run(self, call: &Call<'_>, probe: impl Probe) -> Result<()>;
}

impl<'a> Call<'a> {
    /// Multiplies all of X by each target, of which there is at least one.
    pub fn multiply(&self, targets: &mut [Target<'_>]) -> Result<Report> {
        self.planned(targets, |report, slabs| {
            let subject = self.subject(&slabs.scratch.schedule, slabs.targets, self.x.shape.rows);
            self.watch(subject, report, slabs)
        })
    }

    /// Cuts that product up, and gives the work to `run`.
    pub(super) fn planned<T>(
        &self,
        targets: &mut [Target<'_>],
        run: impl FnOnce(Report, Slabs<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let m = self.x.shape.rows;
        self.pool.lend(|scratch| {
            let schedule = &mut scratch.schedule;
            schedule.clear_for(targets.len())?;
            for target in 0..targets.len() {
                let weights = Operand { target, expert: 0, is_gate: false };
                schedule.push(targets, weights, 0..m, &self.selector);
            }
            let slab_rows = schedule.slab_rows(m);
            schedule.move_to(0..slab_rows);
            schedule.cut(targets, &|| self.executor.workers());
            let threads = if m == 0 { 1 } else { schedule.team.workers };
            let report = Report { kernel: schedule.forms[0].kernel, threads };
            run(report, Slabs { targets, scratch, slab_rows })
        })
    }

    /// What observers are told of a call with these terms, if there are any observers.
    pub(super) fn subject<'t>(
        &self,
        schedule: &Schedule,
        targets: &[Target<'t>],
        m: usize,
    ) -> Option<Subject<'t>> {
        let audience = self.is_observable.then(Audience::current).flatten()?;
        let mut weights = Matrix { n: 0, bytes: 0, ..targets[0].weights[0].matrix() };
        for target in targets {
            let count = 1 + u64::from(target.options.gates.is_some());
            weights.n = weights.n.saturating_add(count.saturating_mul(target.y.columns() as u64));
        }
        for term in &schedule.terms {
            let operands = [Some(term.weights), term.gate_form.map(|_| term.weights.gate())];
            let sizes =
                operands.into_iter().flatten().map(|operand| operand.of(targets).packed_bytes());
            weights.bytes += sizes.sum::<usize>() as u64;
        }
        Some(Subject { audience, label: targets[0].options.label, m, weights })
    }

    pub(super) fn watch(
        &self,
        subject: Option<Subject<'_>>,
        report: Report,
        work: impl Work,
    ) -> Result<Report> {
        match subject {
            None => work.run(self, Unwatched),
            Some(Subject { audience, label, m, weights }) => {
                profile::watch(&audience, label, report, (m, weights), |probe| {
                    work.run(self, probe)
                })
            }
        }?;
        Ok(report)
    }

    pub(super) fn driver<P>(&self, picks: Option<&'a [usize]>, probe: P) -> Driver<'a, P> {
        let Self { x, corrects, executor, .. } = *self;
        Driver { x, picks, corrects, cpu: self.selector.cpu(), executor, probe }
    }
}

pub(super) struct Subject<'a> {
    audience: Audience,
    label: &'a str,
    m: usize,
    weights: Matrix,
}

/// Its schedule has been cut for the first slab.
pub(super) struct Slabs<'a, 't> {
    targets: &'a mut [Target<'t>],
    scratch: &'a mut Scratch,
    slab_rows: usize,
}

impl Work for Slabs<'_, '_> {
    fn run(self, call: &Call<'_>, probe: impl Probe) -> Result<()> {
        let Self { targets, scratch: Scratch { schedule, memory, .. }, slab_rows } = self;
        let m = call.x.shape.rows;
        if m == 0 || schedule.grids.parts() == 0 {
            return Ok(());
        }
        memory.grow_to(schedule)?;
        for first in (0..m).step_by(slab_rows) {
            if first > 0 {
                schedule.shift_to(first..m.min(first + slab_rows));
            }
            call.driver(None, probe).run(schedule, targets, memory);
        }
        Ok(())
    }
}
