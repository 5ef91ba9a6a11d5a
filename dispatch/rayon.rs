//! The default executor.

use std::num::NonZero;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::crew::Crew;
use super::{Executor, profile};
use crate::{Error, Result};

/// Runs products on [rayon](https://docs.rs/rayon) threads, with the caller as one of the workers.
///
/// After a product the threads wait 0.2 ms for the next one, and then sleep. Waking them is the
/// one time that a warm product allocates: rayon boxes a few bytes for each.
///
/// Threads do not survive `fork`. In a child process, a pool that the parent started is not used:
/// products run on the caller.
#[derive(Clone, Debug, Default)]
pub struct RayonExecutor {
    own: Option<Arc<Pool>>,
}

#[derive(Debug)]
struct Pool {
    /// The caller and the helpers.
    workers: usize,
    /// `None` if the caller is the only worker.
    helpers: Option<ThreadPool>,
    crew: Arc<Crew>,
    /// The process that the threads live in.
    process: u32,
}

impl RayonExecutor {
    /// Inside a rayon task, uses that task's pool. Elsewhere, uses one pool for the whole process.
    ///
    /// That pool starts with the first large product, and has a worker for each CPU that the
    /// container quota and the calling thread's affinity allow. If it cannot start, products run
    /// on the caller. rayon's global pool is left alone.
    ///
    /// Threads inherit affinity, so an engine that pins its own should call
    /// [`with_threads`](Self::with_threads) before it does.
    ///
    /// Inside a rayon task, rayon may run your other tasks on the calling thread during a product.
    /// If that thread holds a lock that they need, use [`SerialExecutor`](crate::SerialExecutor).
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a pool of its own, in which the caller is one of the `threads`. Clones share it.
    ///
    /// # Errors
    ///
    /// If `threads` is zero or the operating system refuses them.
    pub fn with_threads(threads: usize) -> Result<Self> {
        Ok(Self { own: Some(Arc::new(Pool::start(threads)?)) })
    }

    fn inside_callers_pool(&self) -> bool {
        self.own.is_none() && rayon::current_thread_index().is_some()
    }

    fn pool(&self) -> Option<&Pool> {
        static SHARED: OnceLock<Option<Pool>> = OnceLock::new();
        let shared = || SHARED.get_or_init(|| Pool::start(available_cpus()).ok()).as_ref();
        self.own.as_deref().or_else(shared)
    }
}

impl Executor for RayonExecutor {
    fn workers(&self) -> usize {
        match &self.own {
            Some(own) => own.workers,
            None if self.inside_callers_pool() => rayon::current_num_threads(),
            None => available_cpus(),
        }
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        if self.inside_callers_pool() {
            fan_out(0..workers, job);
        } else if let Some(pool) = self.pool()
            && let Some(helpers) = &pool.helpers
        {
            pool.crew.run(helpers, || pool.is_alive(), workers, job);
        } else {
            (0..workers).for_each(job);
        }
    }
}

impl Pool {
    fn start(threads: usize) -> Result<Self> {
        let refuse = |reason: String| Error::Threads { threads, reason };
        if !(1..=rayon::max_num_threads()).contains(&threads) {
            return Err(refuse(format!("a pool has from 1 to {}", rayon::max_num_threads())));
        }
        let builder = ThreadPoolBuilder::new()
            .thread_name(|index| format!("qgemm-{}", index + 1))
            .start_handler(|_| profile::name_thread());
        let helpers = (threads > 1).then(|| builder.num_threads(threads - 1).build()).transpose();
        Ok(Self {
            workers: threads,
            helpers: helpers.map_err(|error| refuse(error.to_string()))?,
            crew: Arc::default(),
            process: std::process::id(),
        })
    }

    fn is_alive(&self) -> bool {
        self.process == std::process::id()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Stopping the threads takes locks that they may have held when the process forked.
        if !self.is_alive() {
            std::mem::forget(self.helpers.take());
        }
    }
}

/// Counted once, because the standard library reads the cgroup's files each time.
pub(super) fn available_cpus() -> usize {
    static CPUS: OnceLock<usize> = OnceLock::new();
    *CPUS.get_or_init(|| std::thread::available_parallelism().map_or(1, NonZero::get))
}

/// `join` keeps its jobs on the stack, where `spawn` would allocate them.
fn fan_out(workers: Range<usize>, job: &(dyn Fn(usize) + Sync)) {
    if workers.len() <= 1 {
        return workers.for_each(job);
    }
    let middle = workers.start + workers.len() / 2;
    rayon::join(|| fan_out(workers.start..middle, job), || fan_out(middle..workers.end, job));
}
