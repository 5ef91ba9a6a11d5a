//! Weights whose codes, scales and zero points lie in separate arrays: group-wise quantization.
//!
//! Every checkpoint layout is described by the same [`Grouped`] view, and one repacker reads it.

mod arrangement;
mod grid;
mod lines;
mod numbers;
mod pack;
mod quantize;

pub(crate) use arrangement::Arrangement;
pub(crate) use grid::{Grid, Packing, WordGrid, Words};
pub(crate) use numbers::{Nested, Numbers};
pub(crate) use pack::{Packer, narrowest_layout};
pub(crate) use quantize::{GroupQuantizer, NF4};

use super::e4m3::{self, Factor};
use super::{Codes, FP4_LEVELS, PANEL_COLUMNS, Table};

/// An N × K matrix whose parts have been checked against each other.
#[derive(Clone, Copy)]
pub(crate) struct Grouped<'a> {
    pub n: usize,
    pub k: usize,
    pub kind: Codes,
    /// Only [`Codes::Indices`] use it.
    pub table: Table,
    /// The most columns in a group. It is not zero.
    pub group_size: usize,
    /// The group of each column, as little-endian i32, unless groups are runs of `group_size`.
    pub group_index: Option<&'a [[u8; 4]]>,
    /// By row and column.
    pub codes: Grid<'a>,
    /// By row and group, and finite.
    pub scales: Numbers<'a>,
    pub zeros: Option<Numbers<'a>>,
    /// Whether `zeros` are added to `code · scale`, and not taken from the code.
    pub has_biases: bool,
    /// NVFP4's: what multiplies its scales, halved to suit [`FP4_LEVELS`].
    pub factor: Option<Factor>,
}

impl Grouped<'_> {
    pub fn groups(&self) -> usize {
        self.k.div_ceil(self.group_size)
    }

    /// Whether there are several groups, each a run of columns.
    pub fn has_runs_of_groups(&self) -> bool {
        let is_in_its_run = |column| self.group_of(column) == column / self.group_size;
        self.groups() > 1 && (self.group_index.is_none() || (0..self.k).all(is_in_its_run))
    }

    pub fn group_of(&self, column: usize) -> usize {
        let listed = self.group_index.map(|index| u32::from_le_bytes(index[column]) as usize);
        listed.unwrap_or(column / self.group_size)
    }

    /// The zero point of symmetric codes.
    pub fn centre(&self) -> f32 {
        (1 << (self.kind.bits() - 1)) as f32
    }

    /// One group's scales for the panel that starts at row `first`.
    #[inline(always)]
    fn panel_scales(&self, first: usize, group: usize) -> [f32; PANEL_COLUMNS] {
        self.scales.of_panel(first, self.n, group, 0.0)
    }

    #[inline(always)]
    fn panel_zeros(&self, first: usize, group: usize) -> [f32; PANEL_COLUMNS] {
        let zeros = self.zeros.map(|zeros| zeros.of_panel(first, self.n, group, self.centre()));
        zeros.unwrap_or([self.centre(); PANEL_COLUMNS])
    }

    pub fn weight(&self, row: usize, column: usize) -> f32 {
        let (code, group) = (self.codes.get(row, column), self.group_of(column));
        let scale = self.scales.get(row, group);
        let zero = || self.zeros.map_or(self.centre(), |zeros| zeros.get(row, group));
        match self.kind {
            Codes::Indices => self.table[usize::from(code)] * scale,
            Codes::E4m3 => e4m3::widen(code) * scale,
            Codes::NarrowLevels => {
                let halved =
                    self.factor.map_or(scale / 2.0, |factor| factor.scale(e4m3::narrow(scale)));
                f32::from(FP4_LEVELS[usize::from(code)]) * halved
            }
            _ if self.has_biases => f32::from(code).mul_add(scale, zero()),
            _ => (f32::from(code) - zero()) * scale,
        }
    }
}
