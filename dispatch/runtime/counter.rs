//! Gives out the numbers of a queue's tasks, each once.
//!
//! Dozens of workers would wait for one counter. So there are several *shards*, of which shard `s`
//! has every task whose number leaves `s` when divided by their count. A worker empties its own, and
//! then goes on to the others. If weights are spread over memory nodes, tasks take turns among those
//! too, so each shard has those of one node.
//!
//! A slow worker that took one of the last tasks would keep a whole team waiting. So in a large
//! team those are *reserved* for the workers that have kept up so far.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::dispatch::plan::{LARGE_TEAM, MOST_NODES};
use crate::host::CachePadded;

/// With fewer, looking through the other shards at the end costs more than it saves.
const WORKERS_PER_SHARD: usize = 6;

const MOST_SHARDS: usize = MOST_NODES;

/// Tasks reserved for each worker. Were there one, some fast workers would have to do two.
const RESERVED_EACH: f32 = 0.75;

/// A worker has kept up if it took this much of an even share. At half speed it takes about 0.55.
const KEEPING_UP: f32 = 0.7;

/// The counters that a team shares.
#[derive(Debug)]
pub struct TaskCounter {
    /// The open tasks, and the reserved ones.
    numbers: [Range<usize>; 2],
    /// Tries at each, in each shard. They run past the last task, but are too wide ever to wrap.
    tries: [CachePadded<[AtomicU64; 2]>; MOST_SHARDS],
    nodes: usize,
    shards_per_node: usize,
    /// The open tasks of a worker that has kept up.
    enough: usize,
}

/// One worker's place in the queue.
#[derive(Debug)]
pub struct Cursor {
    node: usize,
    /// Its own shard among those of that node.
    home: usize,
    /// How many counters it has left behind. It visits a node's open ones, and then its reserved ones.
    visit: usize,
    tasks: usize,
    /// Whether it takes reserved tasks even if it has not kept up.
    drains: bool,
}

/// What comes of one try.
#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// The number of the worker's next task.
    Task(usize),
    /// That counter has run out, and the worker has gone on to another.
    Retry,
    /// There is no more for this worker.
    Done,
}

impl TaskCounter {
    /// It leaves at least one open task for each worker. There are up to [`MOST_NODES`].
    #[inline]
    pub fn new(tasks: usize, workers: usize, nodes: usize) -> Self {
        let (mut open, mut enough, mut shards_per_node) = (tasks, 0, 1);
        if workers >= LARGE_TEAM {
            open -= ((workers as f32 * RESERVED_EACH) as usize).min(tasks.saturating_sub(workers));
            enough = (open as f32 / workers as f32 * KEEPING_UP).ceil() as usize;
            shards_per_node = ((workers / WORKERS_PER_SHARD).min(MOST_SHARDS) / nodes).max(1);
        }
        let numbers = [0..open, open..tasks];
        Self { numbers, tries: Default::default(), nodes, shards_per_node, enough }
    }

    /// That of a worker on this `node`. One that `drains` the queue is done only when no task is left.
    pub fn cursor(&self, worker: usize, node: usize, drains: bool) -> Cursor {
        // This fills all shards, whether a node's workers are consecutive or take turns with others.
        let home = worker.wrapping_add(worker / self.shards_per_node) % self.shards_per_node;
        Cursor { node: node % self.nodes, home, visit: 0, tasks: 0, drains }
    }

    /// The shard that `cursor` is at, and whether at its reserved tasks.
    pub fn place(&self, cursor: &Cursor) -> (usize, bool) {
        let (round, step) =
            (cursor.visit / self.shards_per_node, cursor.visit % self.shards_per_node);
        let within = (cursor.home + step) % self.shards_per_node;
        (within * self.nodes + (cursor.node + round / 2) % self.nodes, round % 2 == 1)
    }

    /// Writes to one counter.
    pub fn claim(&self, cursor: &mut Cursor) -> Claim {
        let visits = 2 * self.nodes * self.shards_per_node;
        if cursor.visit == visits {
            return Claim::Done;
        }
        // Among many workers, most tries to compare and exchange would fail.
        if let Some(number) = self.number(cursor, |tries| tries.fetch_add(1, Relaxed)) {
            cursor.tasks += 1;
            return Claim::Task(number);
        }
        let is_slow = cursor.tasks < self.enough && !cursor.drains;
        for visit in cursor.visit + 1..visits {
            cursor.visit = visit;
            let is_barred = is_slow && self.place(cursor).1;
            if !is_barred && self.number(cursor, |tries| tries.load(Relaxed)).is_some() {
                return Claim::Retry;
            }
        }
        cursor.visit = visits;
        Claim::Done
    }

    /// The task that comes after the tries that `read` finds at `cursor`.
    #[inline]
    fn number(&self, cursor: &Cursor, read: impl Fn(&AtomicU64) -> u64) -> Option<usize> {
        let ((shard, is_reserved), shards) =
            (self.place(cursor), self.nodes * self.shards_per_node);
        let Range { start, end } = self.numbers[usize::from(is_reserved)];
        let earlier = usize::try_from(read(&self.tries[shard][usize::from(is_reserved)])).ok()?;
        let first = start + (shard + shards - start % shards) % shards;
        Some(first + earlier * shards).filter(|&number| number < end)
    }

    /// The next task, if there is one for this worker.
    pub(super) fn take(&self, cursor: &mut Cursor) -> Option<usize> {
        loop {
            match self.claim(cursor) {
                Claim::Task(number) => return Some(number),
                Claim::Retry => {}
                Claim::Done => return None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn each_task_is_claimed_once_however_many_workers_come_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let (tasks, workers, nodes) = (rng.usize(..200), rng.usize(1..140), rng.usize(1..=16));
            let (counter, mut claimed) = (TaskCounter::new(tasks, workers, nodes), Vec::new());
            for (cursors, drains) in [(rng.usize(..3 * workers), false), (1, true)] {
                let cursor = |worker| counter.cursor(worker, rng.usize(..nodes), drains);
                let mut cursors: Vec<_> = (0..cursors).map(cursor).collect();
                while let Some(next) = rng.choice(0..cursors.len()) {
                    match counter.claim(&mut cursors[next]) {
                        Claim::Task(number) => claimed.push(number),
                        Claim::Retry => {}
                        Claim::Done => _ = cursors.swap_remove(next),
                    }
                }
            }
            claimed.sort();
            assert!(claimed.into_iter().eq(0..tasks), "{tasks} tasks for {workers} workers");
        }
    }

    #[test]
    fn a_large_team_keeps_its_last_tasks_from_a_slow_worker() {
        let counter = TaskCounter::new(38, 8, 1);
        let [mut slow, mut fast, mut late] =
            [0, 1, 2].map(|worker| counter.cursor(worker, 0, false));
        for number in 0..32 {
            let cursor = if number < 2 { &mut slow } else { &mut fast };
            assert_eq!(counter.claim(cursor), Claim::Task(number));
        }
        for _ in 0..2 {
            assert_eq!([&mut slow, &mut late].map(|cursor| counter.take(cursor)), [None; 2]);
        }
        assert_eq!([(); 2].map(|()| counter.claim(&mut fast)), [Claim::Retry, Claim::Task(32)]);
    }

    #[test]
    fn a_worker_takes_its_own_nodes_tasks_first() {
        for (workers, nodes, node) in [(2, 2, 1), (64, 2, 0), (64, 4, 3), (100, 3, 2)] {
            let counter = TaskCounter::new(120 * nodes, workers, nodes);
            let mut cursor = counter.cursor(1, node, true);
            let all: Vec<_> = iter::from_fn(|| counter.take(&mut cursor)).collect();
            assert!(all.len() == 120 * nodes && all[..120].iter().all(|task| task % nodes == node));
        }
    }

    #[test]
    fn few_workers_of_a_large_team_start_at_the_same_counter() {
        let (counter, mut starters) = (TaskCounter::new(1000, 64, 1), [0; MOST_SHARDS]);
        (0..64)
            .for_each(|worker| starters[counter.place(&counter.cursor(worker, 0, false)).0] += 1);
        assert!(starters.iter().all(|&count| count <= WORKERS_PER_SHARD + 1), "{starters:?}");
    }
}
