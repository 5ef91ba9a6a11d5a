//! Working memory, kept from one product to the next.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::apart::Apart;
use super::{Buffer, Plan};
use crate::{Error, Result};

/// The memory of one product.
#[derive(Default)]
pub(super) struct Scratch {
    pub activations: Buffer,
    /// The locks are never contended unless an executor runs one worker twice at once.
    pub workers: Vec<WorkerScratch>,
}

type WorkerScratch = Apart<Mutex<Buffer>>;

/// Holds one [`Scratch`] for each product that has ever run at the same time as others.
#[derive(Default)]
pub(crate) struct ScratchPool(Mutex<Vec<Scratch>>);

impl ScratchPool {
    /// Lends `product` all the memory that `plan` needs, so that it cannot fail half way.
    pub(super) fn lend(&self, plan: &Plan, product: impl FnOnce(&mut Scratch)) -> Result<()> {
        let mut scratch = lock(&self.0).pop().unwrap_or_default();
        scratch.grow_to(plan)?;
        product(&mut scratch);
        let mut idle = lock(&self.0);
        if idle.try_reserve(1).is_ok() {
            idle.push(scratch);
        }
        Ok(())
    }
}

impl Scratch {
    fn grow_to(&mut self, plan: &Plan) -> Result<()> {
        self.activations.grow_to(plan.activation_lines())?;
        if let Some(missing) = plan.workers.checked_sub(self.workers.len()) {
            let bytes = plan.workers.saturating_mul(size_of::<WorkerScratch>());
            self.workers.try_reserve_exact(missing).map_err(|_| Error::OutOfMemory { bytes })?;
            self.workers.resize_with(plan.workers, WorkerScratch::default);
        }
        for worker in &self.workers[..plan.workers] {
            lock(worker).grow_to(plan.scratch_lines())?;
        }
        Ok(())
    }
}

/// Ignores poisoning: scratch has no content that a panic could leave half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
