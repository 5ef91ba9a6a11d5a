//! Hands out a mixture's tasks. Each expert is a *pipeline* of stages, with a counter of its own:
//!
//! ```text
//! prepare X | multiply by gate and up | prepare the results | multiply by down
//! ```
//!
//! A stage starts when that expert's last has ended, whatever the other experts have reached. So a
//! worker keeps an expert to itself, and in its cache, while there are others for the rest. Tasks are
//! claimed in order, so a worker waits only for those that another has started.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::jobs::spin_until;
use crate::dispatch::plan::{Bounds, Plan, PreparedX, Stage, Target};
use crate::host::{CachePadded, current_node};
use crate::kernels::Destination;
use crate::kernels::outliers::Lists;
use crate::quant::Home;
use crate::types::{Activations, MatRef};

/// Of one pipeline's tasks.
#[derive(Default)]
pub(crate) struct Progress {
    claimed: AtomicUsize,
    ended: AtomicUsize,
}

pub(crate) struct Pipelines<'a> {
    /// Their Ys have a row for each place.
    pub targets: &'a [Target<'a>],
    plan: &'a Plan,
    progress: &'a [CachePadded<Progress>],
    /// The scratch of all prepared rows.
    words: *mut u32,
    borrow: PhantomData<&'a mut [u32]>,
}

// SAFETY: `words` stands for a mutable borrow, whose parts are given only to a `Turn`.
unsafe impl Sync for Pipelines<'_> {}

/// The right to do one task. It exists only once all earlier stages have ended, and no later one
/// starts until it is dropped.
pub(crate) struct Turn<'a> {
    pipelines: &'a Pipelines<'a>,
    progress: &'a Progress,
    pub stage: Stage,
    /// Among the tasks of the stage.
    index: usize,
}

impl<'a> Pipelines<'a> {
    pub fn new(
        targets: &'a mut [Target<'_>],
        plan: &'a Plan,
        progress: &'a mut [CachePadded<Progress>],
        words: &'a mut [u32],
    ) -> Self {
        assert!(plan.prepared.is_sorted_by(|a, b| a.end() <= b.start));
        assert!(plan.prepared.last().is_none_or(|last| last.end() <= words.len()));
        let progress = &mut progress[..plan.experts];
        progress.fill_with(CachePadded::default);
        Self { targets, plan, progress, words: words.as_mut_ptr(), borrow: PhantomData }
    }

    /// The pipelines for one of so many `workers` to work through. It starts those of its own node
    /// that nobody has, then helps with the rest of that node's, and then with any.
    pub fn order(&self, worker: usize, workers: usize) -> impl Iterator<Item = usize> {
        let count = self.progress.len();
        let home = |pipeline: usize| self.plan.products[pipeline].weights.of(self.targets).home;
        let is_placed = count > 0 && matches!(home(0), Home::Node(_));
        let node = is_placed.then(current_node).flatten();
        let is_near = move |pipeline| node.is_none_or(|node| home(pipeline) == Home::Node(node));
        let all = (0..count).map(move |step| (worker * count / workers + step) % count);
        let is_new = |&pipeline: &usize| self.progress[pipeline].claimed.load(Relaxed) == 0;
        let near = all.clone().filter(move |&pipeline| is_near(pipeline));
        let far = all.filter(move |&pipeline| !is_near(pipeline));
        near.clone().filter(is_new).chain(near).chain(far)
    }

    /// Claims the next task of a pipeline, and waits until it may start.
    pub fn take(&self, pipeline: usize) -> Option<Turn<'_>> {
        let progress = &self.progress[pipeline];
        // Only reading a counter that has run out leaves its line in every cache.
        if progress.claimed.load(Relaxed) >= self.plan.products[pipeline].pipeline_tasks {
            return None;
        }
        let (number, mut start) = (progress.claimed.fetch_add(1, Relaxed), 0);
        for (stage, tasks) in self.plan.stages(pipeline) {
            if number < start + tasks {
                while !spin_until(|| progress.ended.load(Acquire) >= start) {}
                return Some(Turn { pipelines: self, progress, stage, index: number - start });
            }
            start += tasks;
        }
        None
    }
}

impl Turn<'_> {
    /// In a stage that prepares: the first of its rows, where they go, and their lists. If the rows are
    /// results of the stage before, it has all of those too.
    pub fn preparing(&mut self) -> (usize, &mut [u32], Lists<'_>, Option<Activations<'_>>) {
        let Stage::Prepare(x) = self.stage else { unreachable!("the stage multiplies") };
        let Pipelines { plan, targets, words, .. } = *self.pipelines;
        let x = &plan.prepared[x];
        let (first, own, lists) = x.task(self.index);
        let part = |part: Range<usize>| {
            assert!(part.start <= part.end && x.start + part.end <= x.end());
            // SAFETY: it is within the scratch, and within that of `x`, which only this stage writes.
            // No two of its tasks overlap, and each has one turn, which the result borrows mutably.
            unsafe { slice::from_raw_parts_mut(words.add(x.start + part.start), part.len()) }
        };
        let results = x.reader.target.checked_sub(1).map(|earlier| {
            let y = &targets[earlier].y;
            // SAFETY: only an earlier stage of this pipeline writes these rows.
            let values = unsafe { y.read(x.rows.clone()) };
            MatRef::new(values, x.rows.len(), y.columns()).expect("those are all the values").into()
        });
        (first, part(own), Lists { words: part(lists), row_words: x.list_words }, results)
    }

    /// In a stage that multiplies: the task, its part of Y, and what finds the words of its X.
    pub fn multiplying<'t>(
        &'t mut self,
    ) -> Option<(Bounds, Destination<'t>, impl Fn(usize) -> &'t [u32])> {
        let Stage::Multiply(product) = self.stage else { unreachable!("the stage prepares") };
        let Pipelines { plan, targets, words, .. } = *self.pipelines;
        let task = plan.tasks.bounds(plan.tasks.numbers(product).nth(self.index)?)?;
        // SAFETY: no two tasks of a `Grids` overlap, and each has one turn, which this borrows mutably.
        let y = unsafe { targets[task.target].y.share(task.rows.clone(), task.columns.clone()) };
        let prepared = move |x: usize| {
            assert!(plan.products[product].inputs().any(|input| input == x));
            let x @ PreparedX { start, .. } = &plan.prepared[x];
            // SAFETY: it is within the scratch, and the stage that writes it has ended.
            unsafe { slice::from_raw_parts(words.add(*start), x.end() - start) }
        };
        Some((task, y, prepared))
    }
}

/// A task that panics ends too, so that no worker waits for ever.
impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.progress.ended.fetch_add(1, Release);
    }
}
