//! Times each task of a product on one thread, for a model of more cores than the machine has.

use std::iter;
use std::sync::Mutex;
use std::time::Instant;

use super::Call;
use crate::dispatch::plan::Target;
use crate::host::lock;
use crate::profile::{Job, Probe};
use crate::types::Result;

/// One queue of a product. The next starts when all its work is done.
#[derive(Clone, Debug)]
pub struct Region {
    /// How many the executor was asked for, the caller included.
    pub workers: usize,
    /// Whether it multiplies, and does not prepare X.
    pub reads_weights: bool,
    /// What each worker takes to prepare an X of its own.
    pub own_seconds: f64,
    /// Of each task, by its number.
    pub seconds: Vec<f64>,
}

#[derive(Default)]
struct Log {
    regions: Vec<Region>,
    /// Those of the region that is about to start, unless it is the caller's alone.
    workers: Option<usize>,
}

#[derive(Clone, Copy)]
struct Stopwatch<'a>(&'a Mutex<Log>);

pub(crate) fn time_tasks(call: &Call<'_>, targets: &mut [Target<'_>]) -> Result<Vec<Region>> {
    let log = Mutex::default();
    let has_own_x = call.planned(targets, |problem, targets, scratch| {
        call.run_chunks(problem, targets, scratch, Stopwatch(&log))?;
        Ok(scratch.plan.own_x_lines > 0)
    })?;
    let mut regions = std::mem::take(&mut lock(&log).regions);
    if has_own_x && let [preparing, multiplying] = &mut regions[..] {
        (multiplying.workers, multiplying.own_seconds) =
            (preparing.workers, preparing.seconds.iter().sum());
        regions.remove(0);
    }
    Ok(regions)
}

impl Stopwatch<'_> {
    fn time<T>(
        self,
        reads_weights: bool,
        take: impl FnMut() -> Option<T>,
        mut work: impl FnMut(T),
    ) {
        let timed = iter::from_fn(take).map(|task| {
            let start = Instant::now();
            work(task);
            start.elapsed().as_secs_f64()
        });
        let (seconds, mut log) = (timed.collect(), lock(self.0));
        let workers = log.workers.take().unwrap_or(1);
        log.regions.push(Region { workers, reads_weights, own_seconds: 0.0, seconds });
    }
}

impl Probe for Stopwatch<'_> {
    fn prepare<T>(self, take: impl FnMut() -> Option<T>, work: impl FnMut(T)) {
        self.time(false, take, work);
    }

    fn compute<T>(self, _: usize, take: impl FnMut() -> Option<T>, work: impl FnMut(T)) {
        self.time(true, take, work);
    }

    /// It skips every job, so the caller does them all.
    fn run(self, workers: usize, _: impl Fn(usize) + Sync, _: impl FnOnce(Job<'_>)) {
        lock(self.0).workers = Some(workers);
    }
}
