//! The unit in which weights are stored and loaded.

use bytemuck::{Pod, Zeroable};

/// Output columns in a panel: the 32-bit lanes of a line.
pub(crate) const PANEL_COLUMNS: usize = 16;

pub(crate) const LINE_BYTES: usize = size_of::<Line>();

/// A cache line: one AVX-512 register, or two of AVX2's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [[u8; 4]; PANEL_COLUMNS]);

impl Line {
    #[inline(always)]
    pub fn floats(&self) -> &[f32; PANEL_COLUMNS] {
        bytemuck::must_cast_ref(self)
    }

    #[inline(always)]
    pub fn floats_mut(&mut self) -> &mut [f32; PANEL_COLUMNS] {
        bytemuck::must_cast_mut(self)
    }
}
