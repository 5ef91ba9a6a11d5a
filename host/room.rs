//! Asks for memory ahead of code that would end the process if it were refused.
//!
//! Our own buffers fail with an error. An `Arc`, a new thread and the destructor of a thread-local
//! cannot, so they are made only just after more than they need has been had and given back.

use std::cell::Cell;
use std::hint::black_box;
use std::num::NonZero;
use std::sync::OnceLock;
use std::thread::LocalKey;

/// More than one short string or list takes. When addresses are short, glibc has no heap for a new
/// thread, and maps a page for each of its allocations.
pub(crate) const ALLOCATION_BYTES: usize = 6 << 10;

/// Far more than a few boxes and strings take.
pub(crate) const SMALL_ALLOCATIONS: usize = 64 << 10;

/// Whether the allocator has so many bytes to give.
pub(crate) fn has_room(bytes: usize) -> bool {
    let mut room = Vec::<u8>::new();
    let is_reserved = room.try_reserve_exact(bytes).is_ok();
    // An allocation that is never used may be optimized away.
    black_box(&mut room);
    is_reserved
}

/// Calls `start`, which first uses some thread-locals, unless it `has_started` or memory is short.
/// Returns whether this thread may now use them.
#[inline]
pub(crate) fn start_once_with_room(
    has_started: &'static LocalKey<Cell<bool>>,
    start: impl FnOnce(),
) -> bool {
    if !has_started.get() && has_room(SMALL_ALLOCATIONS) {
        start();
        has_started.set(true);
    }
    has_started.get()
}

/// Counted once, because the standard library reads the cgroup's files each time. Until there is
/// memory to read them into, it is one.
pub(crate) fn available_cpus() -> usize {
    static CPUS: OnceLock<usize> = OnceLock::new();
    if CPUS.get().is_none() && !has_room(SMALL_ALLOCATIONS) {
        return 1;
    }
    *CPUS.get_or_init(|| std::thread::available_parallelism().map_or(1, NonZero::get))
}
