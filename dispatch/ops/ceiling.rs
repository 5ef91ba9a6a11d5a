//! Measures the most that this machine can do, on so many threads.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use crate::dispatch::cpu::cpu;
use crate::dispatch::runtime::Pool;
use crate::host::{available_cpus, lock};
use crate::kernels::ceiling::{Peak, WALKS, Walk};
use crate::quant::{LINE_BYTES, Line};
use crate::types::memory::Buffer;
use crate::types::{Report, Result};

/// Far more than any cache.
pub const COLD_BYTES: usize = 512 << 20;

/// Multiply-adds in registers, with the instructions of one kernel.
pub struct ArithmeticCeiling(pub Peak);

impl ArithmeticCeiling {
    /// For the kernel that a product ran on. `None` for a scalar one.
    pub fn new(report: Report) -> Option<Self> {
        Peak::of(cpu(), report.kernel).map(Self)
    }

    /// Takes one sample, of a few milliseconds.
    pub fn seconds_per_operation(&self, threads: &CeilingThreads) -> f64 {
        let peak = self.0;
        // An iteration of tile products takes ten times as long as any other.
        let iterations = if peak.operations_per_iteration > 10_000 { 100_000 } else { 1_000_000 };
        threads.time(|_| peak.spin(iterations))
            / (iterations as f64 * peak.operations_per_iteration as f64)
    }
}

/// Reading [`COLD_BYTES`] of memory, on huge pages where the system has them.
pub struct ReadCeiling {
    memory: Buffer<Line>,
    walk: Walk,
}

impl ReadCeiling {
    /// Fills the memory, and finds the fastest way for these threads to read it.
    pub fn new(threads: &CeilingThreads) -> Result<Self> {
        let mut memory = Buffer::default();
        memory.grow_to(COLD_BYTES / LINE_BYTES)?;
        // Distinct words, so that no hypervisor can merge the pages.
        let words: &mut [u64] = bytemuck::must_cast_slice_mut(memory.as_mut_slice());
        words.iter_mut().zip(0..).for_each(|(word, index)| *word = index);
        let (mut ceiling, mut best) = (Self { memory, walk: WALKS[0] }, f64::INFINITY);
        for walk in WALKS.into_iter().cycle().take(3 * WALKS.len()) {
            let seconds = ceiling.read(walk, threads);
            if seconds < best {
                (best, ceiling.walk) = (seconds, walk);
            }
        }
        Ok(ceiling)
    }

    /// Takes one sample, which reads all the memory.
    pub fn seconds_per_byte(&self, threads: &CeilingThreads) -> f64 {
        self.read(self.walk, threads)
    }

    fn read(&self, walk: Walk, threads: &CeilingThreads) -> f64 {
        let lines = self.memory.as_slice();
        let share = lines.len() / threads.0.workers();
        threads.time(|index| walk(cpu(), &lines[index * share..][..share]))
            / (share * LINE_BYTES) as f64
    }
}

/// The threads that a ceiling is measured on. They start once, so that no sample can fail.
pub struct CeilingThreads(Pool);

impl CeilingThreads {
    /// No more than there are CPUs, since more could do no more.
    pub fn new(threads: usize) -> Result<Self> {
        Pool::start(threads.min(available_cpus())).map(Self)
    }

    /// Runs `work(thread)` on all at once. Returns the seconds that one such call would take if
    /// they all split it, as their speeds allow.
    fn time(&self, work: impl Fn(usize) + Sync) -> f64 {
        let (threads, arrived, speeds) = (self.0.workers(), AtomicUsize::new(0), Mutex::new(0.0));
        self.0.run(threads, &|index| {
            // Otherwise the first to finish would take the job of one that has yet to wake.
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < threads {
                thread::yield_now();
            }
            let start = Instant::now();
            work(index);
            let speed = start.elapsed().as_secs_f64().recip();
            *lock(&speeds) += speed;
        });
        lock(&speeds).recip()
    }
}
