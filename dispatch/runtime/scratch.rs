//! Working memory, kept from one product to the next.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use super::pipelines::Progress;
use crate::dispatch::plan::{Plan, Target};
use crate::host::{CachePadded, lock};
use crate::quant::{Line, PANEL_COLUMNS};
use crate::types::memory::Buffer;
use crate::types::{Error, Result};

/// All that one call needs.
#[derive(Default)]
pub(crate) struct Scratch {
    pub plan: Plan,
    pub memory: Memory,
}

/// What a chunk is computed in.
#[derive(Default)]
pub(crate) struct Memory {
    pub x: Buffer<Line>,
    /// For each target of a mixture, its N results for each slot. Or an attention's states for each chunk.
    pub results: [Buffer<Line>; 2],
    /// For each busy expert.
    pub progress: Vec<CachePadded<Progress>>,
    /// The locks are never contended unless an executor runs one worker twice at once.
    pub workers: Vec<WorkerScratch>,
    /// So many of the workers have at least so many lines.
    fitted_workers: usize,
    fitted_lines: usize,
}

pub(crate) type WorkerScratch = CachePadded<Mutex<Buffer<Line>>>;

/// Holds one [`Scratch`] for each product that has ever run at the same time as others.
#[derive(Default)]
pub(crate) struct ScratchPool {
    /// It is used in place, and is enough for most programs.
    first: Mutex<Scratch>,
    others: Mutex<Vec<Scratch>>,
}

impl ScratchPool {
    pub fn lend<T>(&self, product: impl FnOnce(&mut Scratch) -> T) -> T {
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
    /// Makes room for `plan`.
    pub fn grow_to(&mut self, plan: &Plan, targets: &[Target<'_>]) -> Result<()> {
        for (results, target) in self.results.iter_mut().zip(targets).filter(|_| plan.experts > 0) {
            let (rows, cols) = (plan.routes.picks.len(), target.y.columns());
            let values = rows.checked_mul(cols).ok_or(Error::TooLarge { rows, cols })?;
            results.grow_to(values.div_ceil(PANEL_COLUMNS))?;
        }
        grow(&mut self.progress, plan.experts)?;
        self.x.grow_to(plan.x_lines)?;
        let lines = plan.own_x_lines + plan.kernel_lines + 2 * plan.staging_lines;
        self.grow_workers(plan.team.workers, lines)
    }

    /// Gives so many workers at least so many lines each.
    pub fn grow_workers(&mut self, workers: usize, lines: usize) -> Result<()> {
        grow(&mut self.workers, workers)?;
        // Looking at a buffer would take its cache line from the worker that locked it last.
        if workers > self.fitted_workers || lines > self.fitted_lines {
            let (workers, lines) = (workers.max(self.fitted_workers), lines.max(self.fitted_lines));
            (self.fitted_workers, self.fitted_lines) = (0, 0);
            for CachePadded(worker) in &mut self.workers[..workers] {
                worker.get_mut().unwrap_or_else(PoisonError::into_inner).grow_to(lines)?;
            }
            (self.fitted_workers, self.fitted_lines) = (workers, lines);
        }
        Ok(())
    }
}

fn grow<T: Default>(values: &mut Vec<T>, len: usize) -> Result<()> {
    if let Some(missing @ 1..) = len.checked_sub(values.len()) {
        let bytes = len.saturating_mul(size_of::<T>());
        values.try_reserve_exact(missing).map_err(|_| Error::OutOfMemory { bytes })?;
        values.resize_with(len, T::default);
    }
    Ok(())
}
