//! The threads that the default executor starts.

use std::sync::Arc;
use std::thread;

use super::jobs::JobQueue;
use crate::types::memory::check_room;
use crate::types::{Error, Result};
use crate::{host, profile};

/// A count beyond this is a mistake, which would otherwise run the system out of threads.
const MOST_THREADS: usize = 65535;

const STACK_BYTES: usize = 2 << 20;

/// What a thread maps besides its stack as it starts: a stack for signals, and some heap.
const START_BYTES: usize = 1 << 20;

/// A queue of jobs, and the threads that serve it. They end when it is dropped.
#[derive(Debug)]
pub(crate) struct Pool {
    jobs: Arc<JobQueue>,
    helpers: usize,
    /// The process that the threads live in.
    process: u32,
}

impl Pool {
    /// Starts a helper for each of `threads` but the caller, or none.
    pub fn start(threads: usize) -> Result<Self> {
        if !(1..=MOST_THREADS).contains(&threads) {
            return Err(Error::threads(threads, format_args!("a pool has 1 to {MOST_THREADS}")));
        }
        let mut pool = Self::empty()?;
        pool.grow_to(threads)?;
        Ok(pool)
    }

    /// Starts as many of those helpers as the system allows.
    pub fn start_up_to(threads: usize) -> Result<Self> {
        let mut pool = Self::empty()?;
        let _ = pool.grow_to(threads);
        Ok(pool)
    }

    fn empty() -> Result<Self> {
        check_room(host::SMALL_ALLOCATIONS)?;
        Ok(Self { jobs: Arc::default(), helpers: 0, process: std::process::id() })
    }

    fn grow_to(&mut self, threads: usize) -> Result<()> {
        // A new thread aborts the process if it finds no memory. So each has started before the
        // next may take any, unless that takes long: the caller may hold the loader's lock.
        let mut is_prompt = true;
        while self.workers() < threads {
            if !host::has_addresses(STACK_BYTES + START_BYTES) {
                return Err(Error::threads(threads, format_args!("there is no room for a stack")));
            }
            check_room(host::SMALL_ALLOCATIONS)?;
            host::stay_loaded();
            let (jobs, name) = (Arc::clone(&self.jobs), format!("qgemm-{}", self.workers()));
            let serve = move || {
                profile::name_thread();
                jobs.serve();
            };
            let builder = thread::Builder::new().name(name).stack_size(STACK_BYTES);
            let started = builder.spawn(|| host::in_default_float_mode(serve));
            started.map_err(|error| Error::threads(threads, format_args!("{error}")))?;
            self.helpers += 1;
            is_prompt = is_prompt && self.jobs.wait_for_arrivals(self.helpers);
        }
        Ok(())
    }

    /// The caller and the helpers.
    pub fn workers(&self) -> usize {
        self.helpers + 1
    }

    pub fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        self.jobs.run(self.helpers, || self.is_alive(), workers, job);
    }

    fn is_alive(&self) -> bool {
        self.process == std::process::id()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Stopping the threads takes a lock that they may have held when the process forked.
        if self.is_alive() {
            self.jobs.dismiss();
        }
    }
}
