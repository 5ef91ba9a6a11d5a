//! Aligned memory whose allocation may fail.

use aligned_vec::{AVec, ConstAlign};
use bytemuck::Zeroable;

use crate::quant::{LINE_BYTES, Line};
use crate::{Error, Result};

pub(crate) struct Buffer(AVec<Line, ConstAlign<LINE_BYTES>>);

impl Default for Buffer {
    fn default() -> Self {
        Self(AVec::new(LINE_BYTES))
    }
}

impl Buffer {
    /// An empty buffer with room for `lines`, none of which has been touched.
    pub fn with_capacity(lines: usize) -> Result<Self> {
        let bytes = lines.saturating_mul(LINE_BYTES);
        let mut buffer = Self::default();
        if bytes > isize::MAX as usize || buffer.0.try_reserve_exact(lines).is_err() {
            return Err(Error::OutOfMemory { bytes });
        }
        #[cfg(target_os = "linux")]
        advise_huge_pages(buffer.0.as_mut_ptr().cast(), bytes);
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

/// Asks for 2 MiB pages where whole ones fit, which costs no memory. They spare packing most of
/// its page faults and decoding most of its TLB misses. A refusal does no harm.
#[cfg(target_os = "linux")]
fn advise_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let length = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies inside the caller's allocation, and this advice changes neither
        // the content nor the protection of any page.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}
