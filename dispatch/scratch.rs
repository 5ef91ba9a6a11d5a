//! Working memory, kept from one product to the next.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use super::Buffer;
use super::apart::Apart;
use super::mixture::Sorted;
use super::schedule::Schedule;
use crate::{Error, Result};

/// All that one call needs.
#[derive(Default)]
pub(super) struct Scratch {
    pub schedule: Schedule,
    pub memory: Memory,
    pub sorted: Sorted,
}

/// What the driver works in.
#[derive(Default)]
pub(super) struct Memory {
    pub activations: Buffer,
    /// The locks are never contended unless an executor runs one worker twice at once.
    pub workers: Vec<WorkerScratch>,
    /// So many of the workers have at least so many lines.
    fitted_workers: usize,
    fitted_lines: usize,
}

type WorkerScratch = Apart<Mutex<Buffer>>;

/// Holds one [`Scratch`] for each product that has ever run at the same time as others.
#[derive(Default)]
pub(crate) struct ScratchPool {
    /// It is used in place, and is enough for most programs.
    first: Mutex<Scratch>,
    others: Mutex<Vec<Scratch>>,
}

impl ScratchPool {
    pub(super) fn lend<T>(&self, product: impl FnOnce(&mut Scratch) -> T) -> T {
        let (mut first, mut other) = (None::<MutexGuard<'_, Scratch>>, None);
        let scratch: &mut Scratch = match self.first.try_lock() {
            Ok(scratch) => &mut *first.insert(scratch),
            Err(TryLockError::Poisoned(poisoned)) => &mut *first.insert(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => {
                other.insert(lock(&self.others).pop().unwrap_or_default())
            }
        };
        let result = product(scratch);
        if let Some(scratch) = other {
            let mut idle = lock(&self.others);
            if idle.try_reserve(1).is_ok() {
                idle.push(scratch);
            }
        }
        result
    }
}

impl Memory {
    pub fn grow_to(&mut self, schedule: &Schedule) -> Result<()> {
        let workers = schedule.team.workers;
        self.activations.grow_to(schedule.activation_lines)?;
        if let Some(missing @ 1..) = workers.checked_sub(self.workers.len()) {
            let bytes = workers.saturating_mul(size_of::<WorkerScratch>());
            self.workers.try_reserve_exact(missing).map_err(|_| Error::OutOfMemory { bytes })?;
            self.workers.resize_with(workers, WorkerScratch::default);
        }
        // Looking at a buffer would take its cache line from the worker that locked it last.
        let lines = schedule.kernel_lines + 2 * schedule.staging_lines;
        if workers > self.fitted_workers || lines > self.fitted_lines {
            let (workers, lines) = (workers.max(self.fitted_workers), lines.max(self.fitted_lines));
            (self.fitted_workers, self.fitted_lines) = (0, 0);
            for Apart(worker) in &mut self.workers[..workers] {
                worker.get_mut().unwrap_or_else(PoisonError::into_inner).grow_to(lines)?;
            }
            (self.fitted_workers, self.fitted_lines) = (workers, lines);
        }
        Ok(())
    }
}

/// Ignores poisoning: scratch has no content that a panic could leave half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
