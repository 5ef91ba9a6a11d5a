//! Executors that behave as a test says.

use qgemm::{Executor, Gemm, RayonExecutor};

pub type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// An executor of four workers that runs a job however the test likes.
struct Custom<F>(F);

impl<F: Fn(usize, Job<'_>) + Send + Sync> Executor for Custom<F> {
    fn workers(&self) -> usize {
        4
    }

    fn run(&self, workers: usize, job: Job<'_>) {
        assert!((2..=4).contains(&workers));
        self.0(workers, job);
    }
}

pub fn custom(run: impl Fn(usize, Job<'_>) + Send + Sync + 'static) -> Gemm {
    Gemm::builder().executor(Custom(run)).build().unwrap()
}

pub fn on_threads(threads: usize) -> Gemm {
    Gemm::builder().executor(RayonExecutor::with_threads(threads).unwrap()).build().unwrap()
}
