//! One call, from its checked arguments to its last chunk of rows.

use std::cell::OnceCell;

use super::chunk::Chunk;
use crate::dispatch::plan::{Plan, Problem, Selector, Target};
use crate::dispatch::runtime::{Executor, Scratch, ScratchPool};
use crate::profile::{self, Audience, Matrix, Probe, Unwatched};
use crate::types::{Activations, Report, Result, Routing};

/// What a call has besides its targets, of which there is at least one. All shapes agree.
pub(crate) struct Call<'a> {
    pub x: Activations<'a>,
    /// As in [`Problem`].
    pub routing: Option<Routing<'a>>,
    pub selector: Selector,
    pub executor: &'a dyn Executor,
    pub pool: &'a ScratchPool,
}

impl Call<'_> {
    /// Multiplies X into each target, and tells the `audience` of it.
    pub fn run(&self, targets: &mut [Target<'_>], audience: Option<Audience>) -> Result<Report> {
        self.planned(targets, |problem, targets, scratch| {
            let report = scratch.plan.report(problem, targets);
            let Some(audience) = audience else {
                return self.run_chunks(problem, targets, scratch, Unwatched).map(|()| report);
            };
            let m = self.routing.map_or(problem.x_rows, |Routing { ids, .. }| {
                let tokens = 0..if ids.cols() == 0 { 0 } else { ids.rows() };
                let slots = tokens.flat_map(|token| ids.row(token));
                slots.filter(|&&id| targets[0].weights.get(id as usize).is_some()).count()
            });
            let (label, weights) = (targets[0].options.label, describe(&scratch.plan, targets));
            profile::watch(&audience, label, report, (m, weights), |probe| {
                self.run_chunks(problem, targets, scratch, probe)
            })?;
            Ok(report)
        })
    }

    /// Borrows scratch, plans the first chunk in it, and leaves the rest to `run`.
    pub(super) fn planned<'t, T>(
        &self,
        targets: &mut [Target<'t>],
        run: impl FnOnce(&Problem<'_>, &mut [Target<'t>], &mut Scratch) -> Result<T>,
    ) -> Result<T> {
        let problem = Problem {
            x_rows: self.x.shape.rows,
            routing: self.routing,
            selector: self.selector,
            most_workers: &|| self.executor.workers(),
            known_workers: OnceCell::new(),
        };
        self.pool.lend(|scratch| {
            scratch.plan.make(&problem, targets, 0)?;
            run(&problem, targets, scratch)
        })
    }

    /// If scratch cannot be had, it fails before any Y is touched.
    pub(super) fn run_chunks(
        &self,
        problem: &Problem<'_>,
        targets: &mut [Target<'_>],
        Scratch { plan, memory }: &mut Scratch,
        probe: impl Probe,
    ) -> Result<()> {
        if targets.iter().all(|target| target.y.rows() == 0 || target.y.columns() == 0) {
            return Ok(());
        }
        // Chunks may differ in their kernels and tasks. So all are planned once for their memory,
        // and then again, which cannot fail.
        loop {
            memory.grow_to(plan, targets)?;
            if plan.chunk.end == problem.rows() {
                break;
            }
            plan.make(problem, targets, plan.chunk.end)?;
        }
        let mut first = 0;
        while first < problem.rows() {
            if plan.chunk.start != first {
                plan.make(problem, targets, first)?;
            }
            let Self { x, routing, selector, executor, .. } = *self;
            let chunk = Chunk { x, plan, selector, executor, probe };
            match routing {
                None => chunk.multiply(targets, memory),
                Some(routing) => chunk.mix(routing, targets, memory),
            }
            first = plan.chunk.end;
        }
        Ok(())
    }
}

/// What observers are told of a call's weights.
fn describe(plan: &Plan, targets: &[Target<'_>]) -> Matrix {
    let mut weights = Matrix { n: 0, ..targets[0].weights.first().description.matrix(0) };
    for target in targets {
        let Matrix { n, k, .. } = target.weights.first().description.matrix(0);
        // Weights of another K count as the rows that would take as many operations.
        let n = if k == weights.k { n } else { n.saturating_mul(k) / weights.k.max(1) };
        let count = 1 + u64::from(target.options.gates.is_some());
        weights.n = weights.n.saturating_add(count.saturating_mul(n));
    }
    for product in &plan.products {
        let operands = [Some(product.weights), product.gate_x.map(|_| product.weights.gate())];
        let sizes =
            operands.into_iter().flatten().map(|operand| operand.of(targets).packed_bytes());
        weights.bytes += sizes.sum::<usize>() as u64;
    }
    weights
}
