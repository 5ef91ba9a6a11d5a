//! Guard pages.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::Mutex;

/// The alignment of the library's buffers, which is how the allocator knows them.
const LINE: usize = 64;

/// A multiple of every page size in use.
const PAGE: usize = 64 << 10;

/// Mappings that are free again, as their addresses and usable sizes. Mapping and unmapping each
/// buffer would take a sixth of the tests' time.
static SPARE: Mutex<[(usize, usize); 32]> = Mutex::new([(0, 0); _]);

/// Maps `bytes` that end where an inaccessible page begins.
fn map_guarded(bytes: usize) -> *mut u8 {
    let usable = bytes.next_multiple_of(PAGE);
    if let Some(spare) =
        SPARE.lock().unwrap().iter_mut().find(|spare| spare.0 != 0 && spare.1 == usable)
    {
        return std::ptr::with_exposed_provenance_mut(std::mem::take(spare).0 + usable - bytes);
    }
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the mapping is new, and only its own pages are changed.
    unsafe {
        let start = libc::mmap(null_mut(), usable + PAGE, libc::PROT_NONE, flags, -1, 0);
        let writable = libc::PROT_READ | libc::PROT_WRITE;
        if start == libc::MAP_FAILED || libc::mprotect(start, usable, writable) != 0 {
            return null_mut();
        }
        start.cast::<u8>().add(usable - bytes)
    }
}

/// # Safety
///
/// `pointer` must come from `map_guarded(bytes)`, and must not be used again.
unsafe fn unmap_guarded(pointer: *mut u8, bytes: usize) {
    let usable = bytes.next_multiple_of(PAGE);
    let mut spares = SPARE.lock().unwrap();
    let place = spares.iter().position(|spare| spare.0 == 0).unwrap_or(spares.len() - 1);
    spares[..=place].rotate_right(1);
    let (oldest, size) =
        std::mem::replace(&mut spares[0], (pointer.expose_provenance() - (usable - bytes), usable));
    if oldest != 0 {
        // SAFETY: this is exactly a range that `map_guarded` mapped, and it is free.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(oldest), size + PAGE) };
    }
}

/// As the global allocator, it has packed weights and scratch end at a guard page.
pub struct GuardingAllocator;

fn is_guarded(layout: Layout) -> bool {
    layout.align() == LINE && layout.size().is_multiple_of(LINE)
}

// SAFETY: a guarded block is aligned because its size and its end are multiples of its alignment.
// Each block is freed by the allocator that made it.
unsafe impl GlobalAlloc for GuardingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_guarded(layout) {
            map_guarded(layout.size())
        } else {
            // SAFETY: the caller's contract is the same.
            unsafe { System.alloc(layout) }
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the same choice for the same layout.
        unsafe {
            if is_guarded(layout) {
                unmap_guarded(pointer, layout.size());
            } else {
                System.dealloc(pointer, layout);
            }
        }
    }
}

/// Runs `body` on a copy of `values` that ends at a guard page.
pub fn guarded<T: Copy, R>(values: &[T], body: impl FnOnce(&mut [T]) -> R) -> R {
    let pointer = map_guarded(size_of_val(values));
    assert!(!pointer.is_null());
    // SAFETY: the mapping is unused, large enough and aligned for `T`, and is filled before use.
    let result = body(unsafe {
        pointer.cast::<T>().copy_from(values.as_ptr(), values.len());
        std::slice::from_raw_parts_mut(pointer.cast(), values.len())
    });
    // SAFETY: `body` has returned, and could not keep the slice.
    unsafe { unmap_guarded(pointer, size_of_val(values)) };
    result
}
