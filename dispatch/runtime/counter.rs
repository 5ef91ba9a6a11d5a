//! Gives out the numbers of a queue's tasks, each once.
//!
//! A slow worker that took one of the last tasks would keep a whole team waiting. So in a large
//! team those are *reserved* for the workers that have kept up so far.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::dispatch::plan::LARGE_TEAM;
use crate::host::CachePadded;

/// Tasks reserved for each worker. Were there one, some fast workers would have to do two.
const RESERVED_EACH: f32 = 0.75;

/// A worker has kept up if it took this much of an even share. At half speed it takes about 0.55.
const KEEPING_UP: f32 = 0.7;

/// The counters that a team shares.
#[derive(Debug)]
pub struct TaskCounter {
    /// The open tasks, and the reserved ones.
    numbers: [Range<usize>; 2],
    /// Tries at each. They run past the last task, but are too wide ever to wrap.
    tries: [CachePadded<AtomicU64>; 2],
    /// The open tasks of a worker that has kept up.
    enough: usize,
}

/// One worker's place in the queue.
#[derive(Debug, Default)]
pub struct Cursor {
    tasks: usize,
    /// Whether it takes reserved tasks even if it has not kept up.
    drains: bool,
    /// Whether it has gone on to the reserved tasks.
    pub is_at_reserve: bool,
}

impl Cursor {
    /// One that `drains` the queue is done only when no task is left.
    pub(super) fn new(drains: bool) -> Self {
        Self { drains, ..Self::default() }
    }
}

/// What comes of one try.
#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// The number of the worker's next task.
    Task(usize),
    /// The open tasks are gone, but the worker may try for a reserved one.
    Retry,
    /// There is no more for this worker.
    Done,
}

impl TaskCounter {
    /// It leaves at least one open task for each worker.
    pub fn new(tasks: usize, workers: usize) -> Self {
        let (mut open, mut enough) = (tasks, 0);
        if workers >= LARGE_TEAM {
            open -= ((workers as f32 * RESERVED_EACH) as usize).min(tasks.saturating_sub(workers));
            enough = (open as f32 / workers as f32 * KEEPING_UP).ceil() as usize;
        }
        Self { numbers: [0..open, open..tasks], tries: Default::default(), enough }
    }

    /// Goes to one counter.
    pub fn claim(&self, cursor: &mut Cursor) -> Claim {
        let kind = usize::from(cursor.is_at_reserve);
        // Among dozens of workers, most tries to compare and exchange would fail.
        let earlier = usize::try_from(self.tries[kind].fetch_add(1, Ordering::Relaxed));
        if let Some(number) = earlier.ok().and_then(|place| self.numbers[kind].clone().nth(place)) {
            cursor.tasks += 1;
            return Claim::Task(number);
        }
        let is_slow = cursor.tasks < self.enough && !cursor.drains;
        if cursor.is_at_reserve || is_slow || self.numbers[1].is_empty() {
            return Claim::Done;
        }
        cursor.is_at_reserve = true;
        Claim::Retry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_is_claimed_once_however_many_workers_come_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let (tasks, workers) = (rng.usize(..200), rng.usize(1..40));
            let (counter, mut claimed) = (TaskCounter::new(tasks, workers), Vec::new());
            for (cursors, drains) in [(rng.usize(..3 * workers), false), (1, true)] {
                let mut cursors: Vec<_> = (0..cursors).map(|_| Cursor::new(drains)).collect();
                while let Some(next) = rng.choice(0..cursors.len()) {
                    match counter.claim(&mut cursors[next]) {
                        Claim::Task(number) => claimed.push(number),
                        Claim::Retry => {}
                        Claim::Done => _ = cursors.swap_remove(next),
                    }
                }
            }
            assert!(claimed.into_iter().eq(0..tasks), "{tasks} tasks for {workers} workers");
        }
    }

    #[test]
    fn a_large_team_keeps_its_last_tasks_from_a_slow_worker() {
        let counter = TaskCounter::new(38, 8);
        let [mut slow, mut fast] = [(); 2].map(|()| Cursor::default());
        for number in 0..32 {
            let cursor = if number < 2 { &mut slow } else { &mut fast };
            assert_eq!(counter.claim(cursor), Claim::Task(number));
        }
        assert_eq!(counter.claim(&mut slow), Claim::Done);
        assert_eq!(counter.claim(&mut Cursor::default()), Claim::Done);
        assert_eq!([(); 2].map(|()| counter.claim(&mut fast)), [Claim::Retry, Claim::Task(32)]);
    }
}
