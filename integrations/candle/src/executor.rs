//! Runs products on candle's threads.

use candle_core::utils::barrier_pool;
use qgemm::Executor;

/// candle's own pool of spinning threads, which `CANDLE_NUM_THREADS` sizes.
///
/// A second pool would spin on the same cores while candle's ran attention, and the other way round.
#[derive(Clone, Copy, Debug, Default)]
pub struct CandleExecutor;

impl Executor for CandleExecutor {
    fn workers(&self) -> usize {
        barrier_pool().n_workers() + 1
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        barrier_pool().execute_chunked(workers, |workers| workers.for_each(job));
    }
}
