//! Sharing values between threads.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A value alone in a pair of cache lines, which CPUs fetch together. A thread that writes it then
/// does not slow those that read its neighbours.
#[derive(Clone, Debug, Default)]
#[repr(align(128))]
pub(crate) struct CachePadded<T>(pub T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Ignores poisoning: no lock in this crate guards anything that a panic could leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
