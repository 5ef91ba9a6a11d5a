//! Measures the most that this machine can do, on so many threads.

use std::thread;
use std::time::Instant;

use super::{Buffer, cpu};
use crate::kernels::ceiling::{Peak, WALKS, Walk};
use crate::quant::LINE_BYTES;
use crate::{Error, Report, Result};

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
    pub fn seconds_per_operation(&self, threads: usize) -> Result<f64> {
        let peak = self.0;
        // A turn of tile products takes ten times as long as any other.
        let turns = if peak.operations_per_turn > 10_000 { 100_000 } else { 1_000_000 };
        let seconds = on_threads(threads, |_| peak.spin(turns))?;
        Ok(seconds / (turns as f64 * peak.operations_per_turn as f64))
    }
}

/// Reading [`COLD_BYTES`] of memory, on huge pages where the system has them.
pub struct ReadCeiling {
    memory: Buffer,
    walk: Walk,
}

impl ReadCeiling {
    /// Fills the memory, and finds the fastest way for so many threads to read it.
    pub fn new(threads: usize) -> Result<Self> {
        let mut memory = Buffer::default();
        memory.grow_to(COLD_BYTES / LINE_BYTES)?;
        // Distinct words, so that no hypervisor can merge the pages.
        let words: &mut [u64] = bytemuck::must_cast_slice_mut(memory.lines_mut());
        words.iter_mut().zip(0..).for_each(|(word, index)| *word = index);
        let (mut ceiling, mut best) = (Self { memory, walk: WALKS[0] }, f64::INFINITY);
        for walk in WALKS.into_iter().cycle().take(3 * WALKS.len()) {
            let seconds = ceiling.read(walk, threads)?;
            if seconds < best {
                (best, ceiling.walk) = (seconds, walk);
            }
        }
        Ok(ceiling)
    }

    /// Takes one sample, which reads all the memory.
    pub fn seconds_per_byte(&self, threads: usize) -> Result<f64> {
        self.read(self.walk, threads)
    }

    fn read(&self, walk: Walk, threads: usize) -> Result<f64> {
        let lines = self.memory.lines();
        let share = lines.len() / threads;
        let seconds = on_threads(threads, |index| walk(cpu(), &lines[index * share..][..share]))?;
        Ok(seconds / (share * LINE_BYTES) as f64)
    }
}

/// Runs `work(thread)` on so many threads at once. Returns the seconds that one such call would
/// take if they all split it, as their speeds allow.
fn on_threads(threads: usize, work: impl Fn(usize) + Sync) -> Result<f64> {
    let speed = &|index| {
        let start = Instant::now();
        work(index);
        start.elapsed().as_secs_f64().recip()
    };
    thread::scope(|scope| {
        let spawn = |index| thread::Builder::new().spawn_scoped(scope, move || speed(index));
        let others: Vec<_> = ((1..threads).map(spawn).collect::<Result<_, _>>())
            .map_err(|error| Error::Threads { threads, reason: error.to_string() })?;
        let own = speed(0);
        Ok((own + others.into_iter().flat_map(|other| other.join()).sum::<f64>()).recip())
    })
}
