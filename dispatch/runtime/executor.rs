//! Where a product's work runs.

use std::sync::Arc;

/// A source of threads. Implement it to run products on an engine's own pool.
///
/// Workers take tasks from a shared queue, so the others take the share of a slow or late one.
/// Results never depend on the executor.
///
/// ```
/// use qgemm::{Executor, Gemm};
///
/// struct FreshThreads(usize);
///
/// impl Executor for FreshThreads {
///     fn workers(&self) -> usize {
///         self.0
///     }
///
///     fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
///         std::thread::scope(|scope| {
///             for worker in 1..workers {
///                 scope.spawn(move || job(worker));
///             }
///             job(0);
///         });
///     }
/// }
///
/// let gemm = Gemm::builder().executor(FreshThreads(4)).build()?;
/// # Ok::<(), qgemm::Error>(())
/// ```
pub trait Executor: Send + Sync {
    /// How many jobs can run at once, the caller included if it takes part.
    fn workers(&self) -> usize;

    /// Calls `job(0)` to `job(workers − 1)`, in parallel if it can, and waits for them.
    ///
    /// It may skip jobs that it has not started: the caller does whatever is left. A job may wait
    /// for a task that another is in the middle of, but never for a job to start. `workers` is at
    /// least 2 and at most [`Self::workers`]. One product may call this several times, and several
    /// threads may call it at once. A job must not be run, or waited for, from inside itself.
    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync));
}

impl<E: Executor + ?Sized> Executor for Arc<E> {
    fn workers(&self) -> usize {
        (**self).workers()
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        (**self).run(workers, job);
    }
}

/// Runs everything on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct SerialExecutor;

impl Executor for SerialExecutor {
    fn workers(&self) -> usize {
        1
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        (0..workers).for_each(job);
    }
}
