//! Aligned memory whose allocation may fail.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use aligned_vec::{AVec, RuntimeAlign};
use bytemuck::Zeroable;

use crate::quant::{LINE_BYTES, Line};
use crate::{Error, Result};

/// Huge pages spare packing most of its page faults, and decoding most of its TLB misses.
const HUGE_PAGE: usize = 2 << 20;

/// Asking for huge pages adds two mappings to a buffer's, and Linux allows a process 65,530. A
/// large mixture has tens of thousands of matrices.
const MOST_HUGE_BUFFERS: usize = 8192;

static HUGE_BUFFERS: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Buffer(AVec<Line, RuntimeAlign>);

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.alignment() == HUGE_PAGE {
            HUGE_BUFFERS.fetch_sub(1, Relaxed);
        }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self(AVec::new(LINE_BYTES))
    }
}

impl Buffer {
    /// An empty buffer with room for `lines`, none of which has been touched.
    pub fn with_capacity(lines: usize) -> Result<Self> {
        let bytes = lines.saturating_mul(LINE_BYTES);
        // The alignment costs addresses, not memory: what it skips is never touched.
        let is_huge = cfg!(target_os = "linux")
            && bytes >= HUGE_PAGE
            && HUGE_BUFFERS
                .fetch_update(Relaxed, Relaxed, |live| (live < MOST_HUGE_BUFFERS).then(|| live + 1))
                .is_ok();
        let mut buffer = Self(AVec::new(if is_huge { HUGE_PAGE } else { LINE_BYTES }));
        if bytes > isize::MAX as usize - HUGE_PAGE || buffer.0.try_reserve_exact(lines).is_err() {
            return Err(Error::OutOfMemory { bytes });
        }
        #[cfg(target_os = "linux")]
        if is_huge {
            // Whole pages only, so that the buffer takes no more memory. A refusal does no harm.
            let (start, length) = (buffer.0.as_mut_ptr().cast(), bytes / HUGE_PAGE * HUGE_PAGE);
            // SAFETY: the range lies inside the allocation, and this advice changes neither the
            // content nor the protection of any page.
            unsafe { libc::madvise(start, length, libc::MADV_HUGEPAGE) };
        }
        Ok(buffer)
    }

    /// Takes `lines` more of the capacity into use.
    pub fn append_zeroed(&mut self, lines: usize) -> &mut [Line] {
        let start = self.0.len();
        debug_assert!(start + lines <= self.0.capacity());
        self.0.resize(start + lines, Line::zeroed());
        &mut self.0[start..]
    }

    /// Makes the buffer at least `lines` long. Its content is then unspecified.
    pub fn grow_to(&mut self, lines: usize) -> Result<()> {
        if self.0.len() < lines {
            // Free the old memory first, so that the two are never held together.
            *self = Self::default();
            *self = Self::with_capacity(lines)?;
            self.append_zeroed(lines);
        }
        Ok(())
    }

    pub fn lines(&self) -> &[Line] {
        &self.0
    }

    pub fn lines_mut(&mut self) -> &mut [Line] {
        &mut self.0
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_buffers_have_huge_pages_at_once() {
        let large = || Buffer::with_capacity(HUGE_PAGE / LINE_BYTES).unwrap();
        let is_huge = |buffer: &Buffer| buffer.0.alignment() == HUGE_PAGE;
        let buffers: Vec<_> = (0..MOST_HUGE_BUFFERS + 1).map(|_| large()).collect();
        assert!(is_huge(&buffers[0]) && !is_huge(&buffers[MOST_HUGE_BUFFERS]));
        drop(buffers);
        assert!(is_huge(&large()));
    }
}
