//! Ends the program with a message and the status 1 when memory runs out, where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

struct Reporting;

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

/// glibc would take 64 MiB of addresses for each thread's heap. Workers hardly allocate.
pub fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two numbers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

fn checked(pointer: *mut u8, bytes: usize) -> *mut u8 {
    if pointer.is_null() {
        // Neither of these allocates.
        let _ = writeln!(std::io::stderr(), "gemm-bench: cannot allocate {bytes} bytes");
        crate::interruption::exit_at_once(1);
    }
    pointer
}

// SAFETY: every block comes from the system's allocator and goes back to it, and nothing unwinds.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        checked(unsafe { System.realloc(pointer, layout, size) }, size)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
