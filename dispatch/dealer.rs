//! Gives out the numbers of a queue's tasks, each once.
//!
//! A slow worker that took one of the last tasks would keep a whole team waiting. So in a large
//! team those are *reserved* for the workers that have kept up so far.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::apart::Apart;
use super::plan::LARGE_TEAM;

/// Tasks reserved for each worker. Were there one, some fast workers would have to do two.
const RESERVED_EACH: f32 = 0.75;

/// A worker has kept up if it took this much of an even share. At half speed it takes about 0.55.
const KEEPING_UP: f32 = 0.7;

/// The counters that a team shares.
#[derive(Debug)]
pub struct Dealer {
    /// The open tasks, and the reserved ones.
    numbers: [Range<usize>; 2],
    /// Tries at each. They run past the last task, but are too wide ever to wrap.
    tries: [Apart<AtomicU64>; 2],
    /// The open tasks of a worker that has kept up.
    enough: usize,
}

/// What one worker has been dealt.
#[derive(Debug, Default)]
pub struct Hand {
    tasks: usize,
    /// Whether it takes reserved tasks even if it has not kept up.
    sweeps_up: bool,
    /// Whether it has gone on to the reserved tasks.
    pub is_at_reserve: bool,
}

impl Hand {
    /// One that `sweeps_up` is done only when no task is left.
    pub(super) fn new(sweeps_up: bool) -> Self {
        Self { sweeps_up, ..Self::default() }
    }
}

/// What comes of one try.
#[derive(Debug, PartialEq, Eq)]
pub enum Deal {
    /// The number of the worker's next task.
    Task(usize),
    /// The open tasks are gone, but the worker may try for a reserved one.
    Again,
    /// There is no more for this worker.
    Done,
}

impl Dealer {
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
    pub fn deal(&self, hand: &mut Hand) -> Deal {
        let kind = usize::from(hand.is_at_reserve);
        // Among dozens of workers, most tries to compare and exchange would fail.
        let earlier = usize::try_from(self.tries[kind].fetch_add(1, Ordering::Relaxed));
        if let Some(number) = earlier.ok().and_then(|place| self.numbers[kind].clone().nth(place)) {
            hand.tasks += 1;
            return Deal::Task(number);
        }
        let is_slow = hand.tasks < self.enough && !hand.sweeps_up;
        if hand.is_at_reserve || is_slow || self.numbers[1].is_empty() {
            return Deal::Done;
        }
        hand.is_at_reserve = true;
        Deal::Again
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_is_dealt_once_however_many_hands_come_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..500 {
            let (tasks, workers) = (rng.usize(..200), rng.usize(1..40));
            let (dealer, mut dealt) = (Dealer::new(tasks, workers), Vec::new());
            for (hands, sweeps_up) in [(rng.usize(..3 * workers), false), (1, true)] {
                let mut hands: Vec<_> = (0..hands).map(|_| Hand::new(sweeps_up)).collect();
                while let Some(next) = rng.choice(0..hands.len()) {
                    match dealer.deal(&mut hands[next]) {
                        Deal::Task(number) => dealt.push(number),
                        Deal::Again => {}
                        Deal::Done => _ = hands.swap_remove(next),
                    }
                }
            }
            assert!(dealt.into_iter().eq(0..tasks), "{tasks} tasks for {workers} workers");
        }
    }

    #[test]
    fn a_large_team_keeps_its_last_tasks_from_a_slow_worker() {
        let dealer = Dealer::new(38, 8);
        let [mut slow, mut fast] = [(); 2].map(|()| Hand::default());
        for number in 0..32 {
            let hand = if number < 2 { &mut slow } else { &mut fast };
            assert_eq!(dealer.deal(hand), Deal::Task(number));
        }
        assert_eq!(dealer.deal(&mut slow), Deal::Done);
        assert_eq!(dealer.deal(&mut Hand::default()), Deal::Done);
        assert_eq!([(); 2].map(|()| dealer.deal(&mut fast)), [Deal::Again, Deal::Task(32)]);
    }
}
