//! Hands out each task's rectangle of Y, once.

use std::iter;

use super::counter::TaskCounter;
use crate::dispatch::plan::{Bounds, Grids, Target};
use crate::host::current_node;
use crate::kernels::Destination;

pub(crate) struct TaskQueue<'a> {
    pub targets: &'a [Target<'a>],
    tasks: &'a Grids,
    counter: TaskCounter,
}

impl<'a> TaskQueue<'a> {
    /// The borrow is mutable so that nothing else can share the targets out meanwhile.
    #[inline]
    pub fn new(targets: &'a mut [Target<'_>], tasks: &'a Grids, workers: usize) -> Self {
        Self { targets, tasks, counter: TaskCounter::new(tasks.tasks(), workers, tasks.nodes()) }
    }

    /// What one worker calls for its next task. One that `drains` the queue leaves none.
    pub fn taker<'q>(
        &'q self,
        worker: usize,
        drains: bool,
    ) -> impl FnMut() -> Option<(Bounds, Destination<'q>)> {
        let node = (self.tasks.nodes() > 1).then(current_node).flatten().unwrap_or(worker);
        let mut cursor = self.counter.cursor(worker, node, drains);
        move || {
            let numbers = iter::from_fn(|| self.counter.take(&mut cursor));
            let task = numbers.filter_map(|number| self.tasks.bounds(number)).next()?;
            let (rows, columns) = (task.rows.clone(), task.columns.clone());
            // SAFETY: no two tasks of a `Grids` overlap, the counter gives each out once, and
            // nothing but this queue shares these targets out.
            let y = unsafe { self.targets[task.target].y.share(rows, columns) };
            Some((task, y))
        }
    }
}
