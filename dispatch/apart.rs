//! Keeps what one thread writes from slowing those that read its neighbours.

use std::ops::Deref;

/// A value alone in a pair of cache lines, which CPUs fetch together.
#[derive(Clone, Debug, Default)]
#[repr(align(128))]
pub(super) struct Apart<T>(pub T);

impl<T> Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
