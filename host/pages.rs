//! Memory straight from Linux, on huge pages where it has them.
//!
//! The allocator aligns by keeping up to 2 MiB of addresses that it never uses. That doubles a
//! small matrix under `ulimit -v`. Here they are given back.

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::nodes;

/// Huge pages spare packing most of its page faults, and decoding most of its TLB misses.
const HUGE_PAGE: usize = 2 << 20;

/// Aligned mappings have gaps between them, so they do not merge, and Linux allows a process
/// 65,530. A large mixture has tens of thousands of matrices.
const MOST_MAPPINGS: usize = 8192;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

/// A private mapping, which starts as zeros.
pub(crate) struct Pages {
    start: NonNull<u8>,
    bytes: usize,
    /// Linux counts a mapping for each part that has a node of its own.
    mappings: usize,
}

// SAFETY: it owns its memory, as a `Vec` does.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Whether so many bytes could be had now, as so many separate mappings of a page or more.
    pub fn can_map(bytes: usize, mappings: usize) -> bool {
        let (Some(pages), page) = (Self::map(bytes), page_size()) else { return false };
        (page..bytes).step_by(2 * page).take(mappings / 2).all(|at| {
            // SAFETY: it is a page of this mapping, which is dropped without being read.
            unsafe {
                libc::mprotect(pages.start.add(at).as_ptr().cast(), page, libc::PROT_NONE) == 0
            }
        })
    }

    fn map(bytes: usize) -> Option<Self> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a mapping at an address of the system's choice replaces nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
        MAPPINGS.fetch_add(1, Relaxed);
        Some(Self { start, bytes, mappings: 1 })
    }

    /// At least so many bytes from the start of a huge page, if they fill one and it can be had.
    pub fn huge(bytes: usize) -> Option<Self> {
        if bytes < HUGE_PAGE || MAPPINGS.load(Relaxed) >= MOST_MAPPINGS {
            return None;
        }
        let bytes = bytes.checked_next_multiple_of(page_size())?;
        let mut pages = Self::map(bytes.checked_add(HUGE_PAGE)?)?;
        let head = pages.start.addr().get().wrapping_neg() % HUGE_PAGE;
        // SAFETY: the head and the tail are whole pages of this mapping, which nothing has borrowed,
        // and each leaves `pages` only once it is unmapped. The advice changes no page's content.
        unsafe {
            if head > 0 && libc::munmap(pages.start.as_ptr().cast(), head) != 0 {
                return None;
            }
            (pages.start, pages.bytes) = (pages.start.add(head), pages.bytes - head);
            if libc::munmap(pages.start.add(bytes).as_ptr().cast(), pages.bytes - bytes) == 0 {
                pages.bytes = bytes;
            }
            libc::madvise(pages.start.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE);
        }
        Some(pages)
    }

    /// Gives each memory node an equal part, in order, and returns how many have one. It is for
    /// pages that have not been written.
    pub fn spread(&mut self) -> usize {
        let count = nodes::to_spread_over();
        if count == 1 {
            return 1;
        }
        MAPPINGS.fetch_add(count - 1, Relaxed);
        self.mappings += count - 1;
        let part = self.bytes.div_ceil(count).next_multiple_of(page_size());
        let parts = self.bytes_mut().chunks_mut(part).enumerate();
        let placed = parts.map(|(rank, part)| usize::from(nodes::prefer(rank, part)));
        if placed.sum::<usize>() > 0 { count } else { 1 }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is readable, and has this length.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.bytes) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`. It is writable, and borrowed by nothing else.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.bytes) }
    }
}

fn page_size() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it is left.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
        MAPPINGS.fetch_sub(self.mappings, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_buffers_have_huge_pages_at_once() {
        let huge = || Pages::huge(HUGE_PAGE + 1);
        let all: Vec<_> = std::iter::from_fn(huge).take(MOST_MAPPINGS + 1).collect();
        assert!((MOST_MAPPINGS / 2..=MOST_MAPPINGS).contains(&all.len()));
        for pages in &all {
            assert!(pages.start.addr().get().is_multiple_of(HUGE_PAGE));
            assert!((HUGE_PAGE + 1..2 * HUGE_PAGE).contains(&pages.bytes));
        }
        drop(all);
        assert!(huge().is_some() && Pages::huge(HUGE_PAGE - 1).is_none());
    }
}
