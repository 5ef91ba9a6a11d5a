//! An attention, or one of its two products, from its checked arguments to its results.

use bytemuck::{cast_slice_mut, must_cast_slice_mut};

use super::share::share;
use crate::dispatch::plan::{AttentionPlan, Cut, Selector};
use crate::dispatch::runtime::{Executor, Memory, ScratchPool, Tile, TileQueue, WorkerScratch};
use crate::host::lock;
use crate::kernels::Destination;
use crate::kernels::attention::{States, state_lines};
use crate::profile::{self, Audience, Matrix, Probe, Unwatched};
use crate::quant::{Line, PANEL_COLUMNS};
use crate::types::element::FloatsMut;
use crate::types::{Attention, Format, HeadProduct, Heads, Report, Result, ShortName};

/// The states that pay for waking a worker to merge them: about 5 µs.
const LINES_PER_MERGING_WORKER: usize = 2000;

/// What a call runs on.
#[derive(Clone, Copy)]
pub(crate) struct HeadCall<'a> {
    pub selector: Selector,
    pub executor: &'a dyn Executor,
    pub pool: &'a ScratchPool,
}

/// Evaluates `$body` with a probe, which watches if there is an audience.
macro_rules! probed {
    ($label:expr, $report:expr, $described:expr, |$probe:ident| $body:expr) => {
        match Audience::current() {
            Some(audience) => {
                profile::watch(&audience, $label, $report, $described, |$probe| $body)
            }
            None => {
                let $probe = Unwatched;
                $body
            }
        }
    };
}

impl HeadCall<'_> {
    /// For a call that has no results.
    pub fn idle_report(&self) -> Report {
        Report { kernel: &self.selector.select_attention(true, Format::F32).info, threads: 1 }
    }

    /// `y` has a row for each token, with a value for each head, and is not empty.
    pub fn attend(&self, attention: &Attention<'_>, y: Destination<'_>) -> Result<Report> {
        let Attention { q, k, v, options } = attention;
        let middles =
            (0..q.sequences).map(|sequence| attention.reach(sequence, q.tokens / 2).len());
        let load = [middles.fold(0, usize::saturating_add) / q.sequences, k.size + v.size];
        let plan =
            AttentionPlan::new(&self.selector, [q, k], load, true, || self.executor.workers());
        let label = if options.label.is_empty() { "attention" } else { options.label };
        self.pool.lend(|scratch| {
            let (memory, lines) = (&mut scratch.memory, state_lines(v.size));
            let kernel_lines = plan.scratch_lines([k.size, v.size]);
            memory.grow_workers(plan.workers, plan.most_rows * lines + kernel_lines)?;
            memory.results[0].grow_to(plan.most_states * lines)?;
            let row_bytes = k.row_bytes + v.row_bytes;
            probed!(label, plan.report(), describe(q, k, load, row_bytes), |probe| self
                .run(attention, &plan, y, memory, probe));
            Ok(plan.report())
        })
    }

    fn run(
        &self,
        attention: &Attention<'_>,
        plan: &AttentionPlan,
        y: Destination<'_>,
        memory: &mut Memory,
        probe: impl Probe,
    ) {
        let (AttentionPlan { kernel, tokens, heads, chunks, workers, .. }, cpu) =
            (*plan, self.selector.cpu());
        let (size, lines) = (attention.v.size, state_lines(attention.v.size));
        let (task_lines, keys) = (plan.rows() * lines, attention.k.tokens);
        let finish = |states: &[Line], head: usize, out: &mut FloatsMut<'_>, start: usize| {
            let states = States { lines: states, count: chunks.count(), step: task_lines, size };
            (kernel.finish)(
                cpu,
                states,
                attention.options.sinks.map(|sinks| sinks[head]),
                out,
                start,
            );
        };
        if chunks.count() == 1 {
            let queue = TileQueue::new(y, [tokens, heads], size, workers);
            return self.compute(&queue, &memory.workers[..workers], probe, |mut tile, scratch| {
                let (part, (states, scratch)) =
                    (plan.part(tile.rows, tile.groups, 0..keys), scratch.split_at_mut(task_lines));
                (kernel.attend)(cpu, attention, &part, scratch, states);
                for ((token, head), state) in part.rows().zip(states.chunks(lines)) {
                    finish(
                        state,
                        head,
                        &mut tile.y.row(token - part.tokens.start),
                        (head - part.heads.start) * size,
                    );
                }
            });
        }

        // Each task leaves its states in columns of their own. A tile's chunks follow each other.
        let all = must_cast_slice_mut(memory.results[0].as_mut_slice());
        let (width, cuts) =
            (task_lines * PANEL_COLUMNS, [Cut::singles(1), Cut::singles(plan.tasks())]);
        let queue =
            TileQueue::new(Destination::dense(all, 1, plan.tasks() * width), cuts, width, workers);
        self.compute(&queue, &memory.workers[..workers], probe, |mut task, scratch| {
            let (tile, chunk) = (
                task.groups.start / chunks.count(),
                chunks.piece(task.groups.start % chunks.count()),
            );
            let part = plan.part(
                tokens.piece(tile / heads.count()),
                heads.piece(tile % heads.count()),
                chunk,
            );
            let FloatsMut::F32(states) = task.y.row(0) else { unreachable!("they are f32") };
            (kernel.attend)(cpu, attention, &part, scratch, cast_slice_mut(states));
        });
        let all = memory.results[0].as_slice();
        let workers = (plan.tasks() * task_lines / LINES_PER_MERGING_WORKER).clamp(1, workers);
        let queue = TileQueue::new(y, [tokens, Cut::singles(attention.q.heads)], size, workers);
        self.compute(&queue, &memory.workers[..workers], probe, |mut column, _| {
            let head = column.groups.start;
            let (across, down) = (heads.index_of(head), tokens.index_of(column.rows.start));
            let (first, heads) = (
                (down * heads.count() + across) * chunks.count() * task_lines,
                heads.piece(across),
            );
            for token in 0..column.rows.len() {
                let row = token * heads.len() + head - heads.start;
                finish(&all[first + row * lines..], head, &mut column.y.row(token), 0);
            }
        });
    }

    /// `y` is as in [`attend`](Self::attend), and B's rows are not empty.
    pub fn multiply(&self, product: &HeadProduct<'_>, y: Destination<'_>) -> Result<Report> {
        let (HeadProduct { a, b, .. }, cpu) = (product, self.selector.cpu());
        let load = [b.tokens, b.size];
        let plan =
            AttentionPlan::new(&self.selector, [a, b], load, false, || self.executor.workers());
        let multiply = plan.kernel.multiply.expect("its precision is F32");
        let queue = TileQueue::new(y, [plan.tokens, plan.heads], product.columns(), plan.workers);
        let work = |tile: Tile<'_>, scratch: &mut [Line]| {
            multiply(
                cpu,
                product,
                &plan.part(tile.rows, tile.groups, 0..b.tokens),
                scratch,
                tile.y,
            );
        };
        self.pool.lend(|scratch| {
            scratch.memory.grow_workers(plan.workers, plan.scratch_lines([b.size; 2]))?;
            let workers = &scratch.memory.workers[..plan.workers];
            probed!("", plan.report(), describe(a, b, load, b.row_bytes), |probe| self
                .compute(&queue, workers, probe, work));
            Ok(plan.report())
        })
    }

    fn compute(
        &self,
        queue: &TileQueue<'_>,
        workers: &[WorkerScratch],
        probe: impl Probe,
        work: impl Fn(Tile<'_>, &mut [Line]) + Sync,
    ) {
        let (work, even_share) = (&work, queue.count().div_ceil(workers.len()));
        share(self.executor, probe, workers.len(), move |worker, drains| {
            let mut scratch = lock(&workers[worker % workers.len()]);
            probe.compute(even_share, queue.taker(worker, drains), |tile| {
                work(tile, scratch.as_mut_slice())
            });
        });
    }
}

/// What observers are told: the rows of `q`, the keys that each meets, and a key's values and bytes.
fn describe(
    q: &Heads<'_>,
    k: &Heads<'_>,
    [keys, values]: [usize; 2],
    row_bytes: usize,
) -> (usize, Matrix) {
    let bytes = [q.sequences, k.heads, keys, row_bytes].into_iter().fold(1, usize::saturating_mul);
    let [n, k_values, bytes] = [keys, values, bytes].map(|size| size as u64);
    (
        q.sequences * q.tokens * q.heads,
        Matrix { format: ShortName::new(k.format), n, k: k_values, bytes },
    )
}
