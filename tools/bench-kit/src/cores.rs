//! A model of many cores that work through a product's queues.

use qgemm::unstable::{Claim, Cursor, Region, TaskCounter};

/// What is assumed of the machine.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Of each worker, over that of the core that timed the tasks. The first is the caller.
    pub speeds: Vec<f64>,
    /// Bytes a second that all workers share. Where they want more, all are slowed alike.
    pub bandwidth: f64,
    /// The seconds in which a counter's cache line moves to another core. It serves one at a time.
    pub handover: f64,
}

/// A worker takes a ticket, then tasks until there are none for it, and then reports that it is done.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Joining,
    Taking,
    Working,
    Leaving,
}

struct Worker {
    stage: Stage,
    cursor: Cursor,
    speed: f64,
    /// Seconds of this stage, if memory does not slow it.
    left: f64,
    /// Bytes a second, likewise.
    demand: f64,
}

impl Machine {
    /// The least that a product can take which takes `serial` seconds on one core.
    pub fn ideal(&self, serial: f64, bytes: f64) -> f64 {
        (serial / self.speeds.iter().sum::<f64>()).max(bytes / self.bandwidth)
    }

    /// The seconds of a product whose weights have so many `bytes`. Each chunk of rows reads them all.
    pub fn replay(&self, regions: &[Region], bytes: f64) -> f64 {
        let time = |region: &Region| match region.workers {
            1 => region.seconds.iter().sum::<f64>() / self.speeds[0],
            _ => self.share(region, if region.reads_weights { bytes } else { 0.0 }),
        };
        regions.iter().map(time).sum()
    }

    fn share(&self, region: &Region, bytes: f64) -> f64 {
        let rate = bytes / region.seconds.iter().sum::<f64>();
        // No task that prepares X is reserved.
        let team = if region.reads_weights { region.workers } else { 1 };
        let (mut now, counter) = (0.0, TaskCounter::new(region.seconds.len(), team));
        // When the lines of the tickets and of the queue's counters are next free.
        let (mut tickets, mut counters) = (0.0, [0.0; 2]);
        let wait = |free: &mut f64, now: f64| {
            *free = free.max(now) + self.handover;
            *free - now
        };
        let join = |(index, &speed)| {
            let left = if index == 0 { 0.0 } else { wait(&mut tickets, now) };
            Worker { stage: Stage::Joining, cursor: Cursor::default(), speed, left, demand: 0.0 }
        };
        let mut workers: Vec<_> =
            self.speeds[..region.workers].iter().enumerate().map(join).collect();
        while !workers.is_empty() {
            let demand: f64 = workers.iter().map(|worker| worker.demand).sum();
            let slowed = (self.bandwidth / demand).min(1.0);
            let pace = |worker: &Worker| if worker.stage == Stage::Working { slowed } else { 1.0 };
            let ends = workers.iter().map(|worker| worker.left / pace(worker)).enumerate();
            let (next, step) = ends.min_by(|a, b| a.1.total_cmp(&b.1)).expect("one is left");
            workers.iter_mut().for_each(|worker| worker.left -= step * pace(worker));
            now += step;

            let worker = &mut workers[next];
            let mut take = |cursor: &Cursor| {
                (Stage::Taking, wait(&mut counters[usize::from(cursor.is_at_reserve)], now), 0.0)
            };
            (worker.stage, worker.left, worker.demand) = match worker.stage {
                Stage::Joining | Stage::Working => take(&worker.cursor),
                Stage::Taking => match counter.claim(&mut worker.cursor) {
                    Claim::Task(task) => {
                        (Stage::Working, region.seconds[task] / worker.speed, rate * worker.speed)
                    }
                    Claim::Retry => take(&worker.cursor),
                    Claim::Done => (Stage::Leaving, wait(&mut tickets, now), 0.0),
                },
                Stage::Leaving => {
                    workers.swap_remove(next);
                    continue;
                }
            };
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replay(speeds: &[f64], bandwidth: f64, handover: f64, seconds: &[f64]) -> f64 {
        let region = Region { workers: speeds.len(), reads_weights: true, seconds: seconds.into() };
        Machine { speeds: speeds.into(), bandwidth, handover }.replay(&[region], 100.0)
    }

    #[test]
    fn cases_that_can_be_worked_by_hand() {
        let unlimited = f64::INFINITY;
        assert_eq!(replay(&[1.0, 1.0], unlimited, 0.0, &[1.0; 3]), 2.0);
        // The slow worker holds up the end, unless there are tasks enough.
        assert_eq!(replay(&[1.0, 0.5], unlimited, 0.0, &[3.0; 2]), 6.0);
        assert_eq!(replay(&[1.0, 0.5], unlimited, 0.0, &[2.0; 3]), 4.0);
        assert_eq!(replay(&[1.0, 1.0], 10.0, 0.0, &[1.0; 2]), 10.0);
        // The helper joins, takes a task, does it, finds no other and leaves.
        assert_eq!(replay(&[1.0, 1.0], unlimited, 1.0, &[10.0; 2]), 14.0);
    }
}
