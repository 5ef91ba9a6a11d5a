//! A chunk of a mixture: the experts multiply into scratch, and a last pass sums each token's
//! results into Y.

use std::iter;

use bytemuck::{must_cast_slice, must_cast_slice_mut};

use super::chunk::Chunk;
use crate::dispatch::plan::{Bounds, MatmulOptions, Routes, Stage, Target};
use crate::dispatch::runtime::{Memory, Pipelines, TaskQueue, Turn};
use crate::host::lock;
use crate::kernels::post_ops::PostOps;
use crate::kernels::{Destination, Rows};
use crate::profile::Probe;
use crate::quant::Line;
use crate::types::Routing;

impl<P: Probe> Chunk<'_, P> {
    /// There is one target, or a second that multiplies the results of the first. The last has Y.
    pub fn mix(&self, routing: Routing<'_>, targets: &mut [Target<'_>], memory: &mut Memory) {
        self.run_experts(targets, memory);
        let (plan, last) = (self.plan, targets.len() - 1);
        let (n, slots) = (targets[last].y.columns(), routing.ids.cols());
        let results: &[f32] = must_cast_slice(memory.results[last].as_slice());
        let addends = |row: usize| {
            let weights = routing.weights.map_or(&[1.0][..], |weights| weights.row(row));
            let places = &plan.routes.places[row * weights.len() - plan.chunk.start * slots..];
            let present = weights.iter().zip(places).filter(|&(_, &place)| place != Routes::ABSENT);
            present.map(|(&weight, place)| (weight, &results[place * n..][..n]))
        };
        let backend = self.selector.select(targets[0].weights.first().description.layout, 1);
        let (backend, adds) = (backend.info.backend, targets[last].options.adds);
        let post_ops = PostOps { cpu: self.selector.cpu(), backend, adds };
        let (tasks, workers) = (&plan.mixing_tasks, plan.mixing_workers);
        let queue = TaskQueue::new(&mut targets[last..], tasks, workers);
        let mix = |(task, y): (Bounds, _)| post_ops.mix(|row| addends(task.rows.start + row), y);
        self.share(workers, |worker, drains| {
            self.probe.compute(tasks.tasks().div_ceil(workers), queue.taker(worker, drains), mix)
        });
    }

    fn run_experts(&self, targets: &[Target<'_>], memory: &mut Memory) {
        let (Memory { x, results: [first, second], progress, workers, .. }, plan) =
            (memory, self.plan);
        let mut into_scratch = [(0, first), (1, second)].map(|(index, results)| {
            let target = &targets[index.min(targets.len() - 1)];
            let rows = if index < targets.len() { plan.routes.picks.len() } else { 0 };
            let results = must_cast_slice_mut(results.as_mut_slice());
            Target {
                weights: target.weights,
                y: Destination::dense(results, rows, target.y.columns()),
                options: MatmulOptions { adds: false, ..target.options },
            }
        });
        let words = must_cast_slice_mut(x.as_mut_slice());
        let pipelines = &Pipelines::new(&mut into_scratch, plan, progress, words);
        let workers = &workers[..plan.team.workers];
        self.share(workers.len(), move |worker, _| {
            let mut scratch = lock(&workers[worker % workers.len()]);
            for pipeline in pipelines.order(worker % workers.len(), workers.len()) {
                self.run_pipeline(pipelines, pipeline, scratch.as_mut_slice());
            }
        });
    }

    fn run_pipeline(&self, pipelines: &Pipelines<'_>, pipeline: usize, scratch: &mut [Line]) {
        let mut turns = iter::from_fn(|| pipelines.take(pipeline)).peekable();
        while let Some(stage) = turns.peek().map(|turn| turn.stage) {
            let take = || turns.next_if(|turn| turn.stage == stage);
            match stage {
                Stage::Prepare(x) => {
                    self.probe.prepare(take, |turn| self.prepare_turn(pipelines.targets, x, turn))
                }
                Stage::Multiply(_) => self.probe.compute(usize::MAX, take, |mut turn| {
                    if let Some((task, y, prepared)) = turn.multiplying() {
                        self.compute(pipelines.targets, task, y, prepared, scratch);
                    }
                }),
            }
        }
    }

    fn prepare_turn(&self, targets: &[Target<'_>], x: usize, mut turn: Turn<'_>) {
        let (x, (first, out, lists, results)) = (&self.plan.prepared[x], turn.preparing());
        let picks = results.is_none().then(|| &self.plan.routes.picks[x.rows.clone()]);
        let (first, weights) = (first - x.rows.start, x.reader.of(targets).panels());
        let rows = Rows { x: results.unwrap_or(self.x), picks, first, weights };
        (x.kernel.prepare)(self.selector.cpu(), rows, out, lists);
    }
}
