//! The default executor.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::{Executor, Pool};
use crate::host::{SMALL_ALLOCATIONS, available_cpus};
use crate::types::Result;
use crate::types::memory::check_room;

/// Runs products on the current [rayon](https://docs.rs/rayon) pool, or else on threads of its own.
/// The caller is one of the workers.
///
/// After a product its own threads wait 0.2 ms for the next one, and then sleep. Once there are
/// any, `dlclose` leaves the library loaded.
///
/// Threads do not survive `fork`. In a child process, a pool that the parent started is not used:
/// products run on the caller.
#[derive(Clone, Debug, Default)]
pub struct RayonExecutor {
    own: Option<Arc<Pool>>,
}

impl RayonExecutor {
    /// Inside a rayon task, uses that task's pool. Elsewhere, uses one pool for the whole process.
    ///
    /// That pool starts with the first large product, and has a worker for each CPU that the
    /// container quota and the calling thread's affinity allow. If the system refuses threads or
    /// memory, it has fewer. rayon's global pool is left alone.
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
    /// If `threads` is zero, the operating system refuses them, or memory runs out.
    pub fn with_threads(threads: usize) -> Result<Self> {
        let pool = Pool::start(threads)?;
        check_room(SMALL_ALLOCATIONS)?;
        Ok(Self { own: Some(Arc::new(pool)) })
    }

    fn inside_callers_pool(&self) -> bool {
        self.own.is_none() && rayon::current_thread_index().is_some()
    }

    fn pool(&self) -> Option<&Pool> {
        if self.own.is_some() { self.own.as_deref() } else { shared_pool() }
    }
}

/// `None` while another thread starts it. That takes the lock of the system's loader, which this
/// thread holds if it is in a library's constructor, so to wait could be to deadlock.
fn shared_pool() -> Option<&'static Pool> {
    static POOL: OnceLock<Pool> = OnceLock::new();
    static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
    if POOL.get().is_none() && !IS_CLAIMED.swap(true, Relaxed) {
        match Pool::start_up_to(available_cpus()) {
            Ok(pool) => _ = POOL.set(pool),
            Err(_) => IS_CLAIMED.store(false, Relaxed),
        }
    }
    POOL.get()
}

impl Executor for RayonExecutor {
    fn workers(&self) -> usize {
        match &self.own {
            Some(own) => own.workers(),
            None if self.inside_callers_pool() => rayon::current_num_threads(),
            None => available_cpus(),
        }
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        if self.inside_callers_pool() {
            fan_out(0..workers, job);
        } else if let Some(pool) = self.pool() {
            pool.run(workers, job);
        } else {
            (0..workers).for_each(job);
        }
    }
}

/// `join` keeps its jobs on the stack, where `spawn` would allocate them.
fn fan_out(workers: Range<usize>, job: &(dyn Fn(usize) + Sync)) {
    if workers.len() <= 1 {
        return workers.for_each(job);
    }
    let middle = workers.start + workers.len() / 2;
    rayon::join(|| fan_out(workers.start..middle, job), || fan_out(middle..workers.end, job));
}
