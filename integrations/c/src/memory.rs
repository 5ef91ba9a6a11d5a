//! Allocations that give a status, where Rust's own would end the host's process.

use std::hint::black_box;

use crate::status::{Failure, QGEMM_OUT_OF_MEMORY, Result};

/// Far more than a few boxes and strings take.
const SMALL_ALLOCATIONS: usize = 64 << 10;

/// An empty `Vec` with room for exactly `len` values.
pub(crate) fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| {
        let bytes = len.saturating_mul(size_of::<T>());
        Failure::new(QGEMM_OUT_OF_MEMORY, format_args!("cannot allocate {bytes} bytes"))
    })?;
    Ok(values)
}

/// Comes before allocations that have no way to fail, of so many `bytes` and a few more.
pub(crate) fn check_room(bytes: usize) -> Result {
    // An allocation that is never used may be optimized away.
    black_box(with_capacity::<u8>(bytes.saturating_add(SMALL_ALLOCATIONS))?);
    Ok(())
}
