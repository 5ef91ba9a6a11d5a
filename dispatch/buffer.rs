//! Aligned memory whose allocation may fail.

use bytemuck::Zeroable;

#[cfg(target_os = "linux")]
use super::pages::Pages;
use crate::Result;
use crate::error::clear_for;
use crate::quant::Line;

pub(crate) struct Buffer(Memory);

enum Memory {
    Heap(Vec<Line>),
    /// With the lines that are in use. The others are still zeros.
    #[cfg(target_os = "linux")]
    Huge(Pages, usize),
}

impl Default for Buffer {
    fn default() -> Self {
        Self(Memory::Heap(Vec::new()))
    }
}

impl Buffer {
    /// An empty buffer with room for `lines`, none of which has been touched.
    pub fn with_capacity(lines: usize) -> Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(pages) = Pages::huge(lines.saturating_mul(size_of::<Line>())) {
            return Ok(Self(Memory::Huge(pages, 0)));
        }
        let mut heap = Vec::new();
        clear_for(&mut heap, lines)?;
        Ok(Self(Memory::Heap(heap)))
    }

    /// Takes `lines` more of the capacity into use.
    pub fn append_zeroed(&mut self, lines: usize) -> &mut [Line] {
        let start = self.lines().len();
        match &mut self.0 {
            Memory::Heap(heap) => {
                debug_assert!(start + lines <= heap.capacity());
                heap.resize(start + lines, Line::zeroed());
            }
            #[cfg(target_os = "linux")]
            Memory::Huge(_, used) => *used += lines,
        }
        &mut self.lines_mut()[start..]
    }

    /// Makes the buffer at least `lines` long. Its content is then unspecified.
    pub fn grow_to(&mut self, lines: usize) -> Result<()> {
        if self.lines().len() < lines {
            // Free the old memory first, so that the two are never held together.
            *self = Self::default();
            *self = Self::with_capacity(lines)?;
            self.append_zeroed(lines);
        }
        Ok(())
    }

    #[inline]
    pub fn lines(&self) -> &[Line] {
        match &self.0 {
            Memory::Heap(heap) => heap,
            #[cfg(target_os = "linux")]
            Memory::Huge(pages, used) => &pages.lines()[..*used],
        }
    }

    #[inline]
    pub fn lines_mut(&mut self) -> &mut [Line] {
        match &mut self.0 {
            Memory::Heap(heap) => heap,
            #[cfg(target_os = "linux")]
            Memory::Huge(pages, used) => &mut pages.lines_mut()[..*used],
        }
    }
}
