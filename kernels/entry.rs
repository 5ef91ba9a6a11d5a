//! The description of a kernel, and the arguments of its two steps.

use super::{Cpu, Destination, Features};
use crate::activations::{Calibration, Values};
use crate::quant::{Layout, Line, Panels};
use crate::{Activations, Backend, Precision};

/// One row of the kernel table.
///
/// A product calls `prepare` on X, then `multiply` on each part of Y. Both are safe to call:
/// they panic if the `Cpu` lacks `needs` or a slice is too short.
pub struct Kernel {
    pub(crate) name: &'static str,
    pub(crate) backend: Backend,
    pub(crate) needs: Features,
    pub(crate) takes: fn(Layout) -> bool,
    pub(crate) precision: Precision,
    /// The range of M that it is chosen for on a CPU. It is correct at any M.
    pub(crate) min_rows: fn(Features, Layout) -> usize,
    pub(crate) max_rows: fn(Features) -> usize,
    /// Heights in that range which a later kernel's tiles fit better.
    pub(crate) skipped_rows: &'static [usize],
    pub(crate) tile: Tile,
    /// The fewest panels that waste none of its work on so many rows. It divides the tile's.
    pub(crate) narrowest: fn(rows: usize) -> usize,
    /// The tallest task that suits the caches, and its width. Shorter ones may be wider.
    pub(crate) task: Tile,
    /// Prepared rows are padded to a multiple of this, which divides the tile's.
    pub(crate) row_unit: usize,
    /// 32-bit words that `prepare` writes for one row, given the blocks along K.
    pub(crate) row_words: fn(Layout, usize) -> usize,
    /// The length of [`Task::scratch`] for a task of up to this size.
    pub(crate) scratch_lines: fn(rows: usize, panels: usize) -> usize,
    /// Converts rows of X, from the edge of a tile on, to the form that `multiply` reads.
    pub(crate) prepare: fn(Cpu, Rows<'_>, &mut [u32]),
    pub(crate) multiply: fn(Cpu, Task<'_>),
}

/// A part of Y, such as the one that a kernel holds in registers.
#[derive(Clone, Copy)]
pub(crate) struct Tile {
    pub rows: usize,
    pub panels: usize,
}

/// The rows of X from `first` on. `prepare` takes as many as its output has room for.
pub(crate) struct Rows<'a> {
    pub x: Activations<'a>,
    /// The row of X that stands in each place, unless they are all in order.
    pub picks: Option<&'a [usize]>,
    pub first: usize,
    /// They decide the blocks of X, and its order.
    pub weights: Panels<'a>,
}

impl<'a> Rows<'a> {
    /// Rows of padding repeat the last one.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Values<'a> {
        let place = (self.first + row).min(self.count() - 1);
        self.x.row(self.picks.map_or(place, |picks| picks[place]))
    }

    /// All the rows, with those before `first`.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.picks.map_or(self.x.shape.rows, <[usize]>::len)
    }
}

/// Some rows of X times some panels of W, over all of K, which is not zero.
pub(crate) struct Task<'a> {
    /// What `prepare` made of those rows.
    pub activations: &'a [u32],
    pub weights: Panels<'a>,
    pub ending: Ending<'a>,
    /// It starts as garbage.
    pub scratch: &'a mut [Line],
}

/// What becomes of a task's finished sums.
pub(crate) struct Ending<'a> {
    pub correction: Option<Correction<'a>>,
    /// One value for each of the task's columns.
    pub bias: Option<&'a [f32]>,
    pub y: Destination<'a>,
}

/// Applies the calibration of static quantization. The sums are of bare codes.
#[derive(Clone, Copy)]
pub(crate) struct Correction<'a> {
    /// The sum along K of each column's weights, unless the zero point is zero.
    pub weight_sums: Option<&'a [f32]>,
    pub calibration: Calibration,
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}
