//! Hands out each task's rectangle of Y, once.

use super::counter::{Claim, Cursor, TaskCounter};
use crate::dispatch::plan::{Bounds, Grids, Target};
use crate::kernels::Destination;

pub(crate) struct TaskQueue<'a> {
    pub targets: &'a [Target<'a>],
    tasks: &'a Grids,
    counter: TaskCounter,
}

impl<'a> TaskQueue<'a> {
    /// The borrow is mutable so that nothing else can share the targets out meanwhile.
    pub fn new(targets: &'a mut [Target<'_>], tasks: &'a Grids, workers: usize) -> Self {
        Self { targets, tasks, counter: TaskCounter::new(tasks.tasks(), workers) }
    }

    /// What one worker calls for its next task. One that `drains` the queue leaves none.
    pub fn taker<'q>(&'q self, drains: bool) -> impl FnMut() -> Option<(Bounds, Destination<'q>)> {
        let mut cursor = Cursor::new(drains);
        move || self.take(&mut cursor)
    }

    fn take(&self, cursor: &mut Cursor) -> Option<(Bounds, Destination<'_>)> {
        loop {
            let task = match self.counter.claim(cursor) {
                Claim::Task(number) => self.tasks.bounds(number),
                Claim::Retry => continue,
                Claim::Done => return None,
            };
            if !task.rows.is_empty() && !task.columns.is_empty() {
                // SAFETY: no two tasks of a `Grids` overlap, the counter gives each out once, and
                // nothing but this queue shares these targets out.
                let y = unsafe {
                    self.targets[task.target].y.share(task.rows.clone(), task.columns.clone())
                };
                return Some((task, y));
            }
        }
    }
}
