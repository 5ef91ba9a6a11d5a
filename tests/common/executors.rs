//! Executors that behave as a test says.

use qgemm::{Executor, Gemm, RayonExecutor};

pub type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// An executor of so many workers that runs a job however the test likes.
struct Custom<F>(usize, F);

impl<F: Fn(usize, Job<'_>) + Send + Sync> Executor for Custom<F> {
    fn workers(&self) -> usize {
        self.0
    }

    fn run(&self, workers: usize, job: Job<'_>) {
        assert!((2..=self.0).contains(&workers));
        self.1(workers, job);
    }
}

pub fn custom(run: impl Fn(usize, Job<'_>) + Send + Sync + 'static) -> Gemm {
    custom_team(4, run)
}

pub fn custom_team(workers: usize, run: impl Fn(usize, Job<'_>) + Send + Sync + 'static) -> Gemm {
    Gemm::builder().executor(Custom(workers, run)).build().unwrap()
}

pub fn on_threads(threads: usize) -> Gemm {
    Gemm::builder().executor(RayonExecutor::with_threads(threads).unwrap()).build().unwrap()
}
