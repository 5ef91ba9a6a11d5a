//! Asks for memory ahead of code that would end the process if it were refused.
//!
//! Our own buffers fail with an error. An `Arc`, a new thread and the destructor of a thread-local
//! cannot, so they are made only just after more than they need has been had and given back.

use std::cell::Cell;
use std::hint::black_box;

use crate::Result;
use crate::error::clear_for;

/// More than one short string or list takes. When addresses are short, glibc has no heap for a new
/// thread, and maps a page for each of its allocations.
pub(crate) const ALLOCATION_BYTES: usize = 6 << 10;

/// Far more than a few boxes and strings take.
pub(crate) const SMALL_ALLOCATIONS: usize = 64 << 10;

/// Checks that the allocator has so many bytes to give.
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    let mut room = Vec::<u8>::new();
    clear_for(&mut room, bytes)?;
    // An allocation that is never used may be optimized away.
    black_box(&mut room);
    Ok(())
}

/// Whether this thread may use the profiler's thread-locals. It looks only until it once has.
#[inline]
pub(crate) fn thread_has_room(start_using: impl FnOnce()) -> bool {
    thread_local!(static HAS_STARTED: Cell<bool> = const { Cell::new(false) });
    if !HAS_STARTED.get() && check_room(SMALL_ALLOCATIONS).is_ok() {
        start_using();
        HAS_STARTED.set(true);
    }
    HAS_STARTED.get()
}

/// Whether the system would map so many bytes, in the several mappings that a thread takes. The
/// allocator might answer from memory that it already holds, which is of no use for a stack.
pub(crate) fn has_addresses(bytes: usize) -> bool {
    #[cfg(target_os = "linux")]
    return crate::dispatch::pages::Pages::can_map(bytes, 16);
    #[cfg(not(target_os = "linux"))]
    return check_room(bytes).is_ok();
}
