//! Tiles of rows take turns at the same panels. Only the first would keep memory busy, so each
//! fetches a share of the next panels. That gains up to a third from memory, and costs up to a
//! tenth from L2, where no model's weights stay between tokens.

use super::Lanes;
use crate::quant::{LINE_BYTES, Line, Panels};

/// A tile's place among the others, and its share of a panel, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub is_first: bool,
    start: usize,
    per_block: usize,
}

impl Turn {
    /// A tile of one row fetches nothing, which keeps the loops for M = 1 short.
    pub const FEWEST_ROWS: usize = 2;

    /// For a tile that fetches nothing.
    #[inline(always)]
    pub fn idle(first_row: usize) -> Self {
        Self { is_first: first_row == 0, start: 0, per_block: 0 }
    }

    /// For `height` of all the `rows`, from `first_row` on.
    #[inline(never)]
    pub fn sharing(weights: &Panels<'_>, first_row: usize, height: usize, rows: usize) -> Self {
        let per_row = weights.layout.lines(weights.blocks) * LINE_BYTES / rows;
        let per_block = (per_row * height).div_ceil(weights.blocks);
        Self { start: per_row * first_row, per_block, ..Self::idle(first_row) }
    }

    /// Asks for as much of each of `panels` as is due during this `block`.
    #[inline(always)]
    pub fn fetch<L: Lanes>(self, lanes: L, panels: &[*const Line], block: usize) {
        let mut offset = self.start + block * self.per_block;
        let end = offset + self.per_block;
        while offset < end {
            for panel in panels {
                lanes.prefetch(panel.wrapping_byte_add(offset));
            }
            offset += LINE_BYTES;
        }
    }
}
