//! The unit in which weights are stored and loaded.

use bytemuck::{Pod, Zeroable};

/// Output columns in a panel: the 32-bit lanes of a line.
pub(crate) const PANEL_COLUMNS: usize = 16;

pub(crate) const LINE_BYTES: usize = size_of::<Line>();

/// A cache line: one AVX-512 register, or two of AVX2's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [[u8; 4]; PANEL_COLUMNS]);

/// The line of a layout that gives a column 16 bits in each half, and not a lane.
type Halves = [[[u8; 2]; PANEL_COLUMNS]; 2];

impl Line {
    #[inline(always)]
    pub(super) fn halves(&self, column: usize) -> [u8; 4] {
        let [first, second] = bytemuck::must_cast_ref::<_, Halves>(self);
        bytemuck::must_cast([first[column], second[column]])
    }

    #[inline(always)]
    pub(super) fn set_halves(&mut self, column: usize, [a, b, c, d]: [u8; 4]) {
        let [first, second] = bytemuck::must_cast_mut::<_, Halves>(self);
        (first[column], second[column]) = ([a, b], [c, d]);
    }

    #[inline(always)]
    pub fn floats(&self) -> &[f32; PANEL_COLUMNS] {
        bytemuck::must_cast_ref(self)
    }

    #[inline(always)]
    pub fn floats_mut(&mut self) -> &mut [f32; PANEL_COLUMNS] {
        bytemuck::must_cast_mut(self)
    }
}

/// `map` for a value of each column. It is always inlined, and so vectorized inside a kernel.
#[inline(always)]
pub(crate) fn each<T: Copy, U: Copy + Default>(
    values: [T; PANEL_COLUMNS],
    change: impl Fn(T) -> U,
) -> [U; PANEL_COLUMNS] {
    let mut changed = [U::default(); PANEL_COLUMNS];
    changed.iter_mut().zip(values).for_each(|(changed, value)| *changed = change(value));
    changed
}
