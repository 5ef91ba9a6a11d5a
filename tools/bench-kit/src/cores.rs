//! A model of many cores that work through a product's queues.

use qgemm::unstable::{Claim, Cursor, DESK_TICKETS, Region, TaskCounter};

/// What is assumed of the machine.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Of each worker, over that of the core that timed the tasks. The first is the caller.
    pub speeds: Vec<f64>,
    /// Bytes a second that all workers share. Where they want more, all are slowed alike.
    pub bandwidth: f64,
    /// The seconds in which a counter's cache line moves to another core. It serves one at a time.
    /// Reading all the counters, to find one with tasks left, takes as long.
    pub handover: f64,
}

/// A worker takes a ticket, prepares X if each has its own, takes tasks until there are none for it, and then reports that it is done.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Joining,
    Taking,
    Working,
    Leaving,
}

struct Worker {
    stage: Stage,
    desk: usize,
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
            1 => (region.own_seconds + region.seconds.iter().sum::<f64>()) / self.speeds[0],
            _ => self.share(region, if region.reads_weights { bytes } else { 0.0 }),
        };
        regions.iter().map(time).sum()
    }

    fn share(&self, region: &Region, bytes: f64) -> f64 {
        let rate = bytes / region.seconds.iter().sum::<f64>();
        // No task that prepares X is reserved.
        let team = if region.reads_weights { region.workers } else { 1 };
        let (mut now, counter) = (0.0, TaskCounter::new(region.seconds.len(), team, 1));
        // When the lines of the tickets and of the queue's counters are next free.
        let (mut tickets, mut counters) = (vec![0.0; region.workers], vec![0.0; region.workers]);
        let wait = |free: &mut f64, now: f64| {
            *free = free.max(now) + self.handover;
            *free - now
        };
        let join = |(index, &speed): (usize, &f64)| {
            let (desk, cursor) =
                (index.saturating_sub(1) / DESK_TICKETS, counter.cursor(index, 0, false));
            let joining = if index == 0 { 0.0 } else { wait(&mut tickets[desk], now) };
            let left = joining + region.own_seconds / speed;
            Worker { stage: Stage::Joining, desk, cursor, speed, left, demand: 0.0 }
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
            let looking = if region.workers > DESK_TICKETS { self.handover } else { 0.0 };
            let mut take = |cursor: &Cursor, delay: f64| {
                (
                    Stage::Taking,
                    delay + wait(&mut counters[counter.place(cursor).0], now + delay),
                    0.0,
                )
            };
            (worker.stage, worker.left, worker.demand) = match worker.stage {
                Stage::Joining | Stage::Working => take(&worker.cursor, 0.0),
                Stage::Taking => match counter.claim(&mut worker.cursor) {
                    Claim::Task(task) => {
                        (Stage::Working, region.seconds[task] / worker.speed, rate * worker.speed)
                    }
                    Claim::Retry => take(&worker.cursor, looking),
                    Claim::Done => (
                        Stage::Leaving,
                        looking + wait(&mut tickets[worker.desk], now + looking),
                        0.0,
                    ),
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
        let region = Region {
            workers: speeds.len(),
            reads_weights: true,
            own_seconds: 0.0,
            seconds: seconds.into(),
        };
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
