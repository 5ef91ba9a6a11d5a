//! What the loop nests ask of the arithmetic inside them.
//!
//! X is prepared in the order that a tile reads it:
//!
//! ```text
//! rows | tile 0 | tile 1 | …                     the last tile may have fewer rows
//! tile | block 0 | block 1 | …                   all of the tile's rows, as the method likes
//! ```

use super::int8::Rounding;
use super::{LANES, Lanes, Prefetcher};
use crate::kernels::Class;
use crate::quant::{Layout, Line, PanelBlock, Panels};
use crate::types::Precision;

/// A tile's f32 sums.
pub(super) type Sums<const MR: usize, const NR: usize> = [[Line; MR]; NR];

/// Products that wait for the scale of X. They are zeros when there are none.
pub(crate) struct Partial<'a, const MR: usize> {
    /// For each panel, unless the method has none.
    pub sums: &'a mut [[Line; MR]],
    /// Whether this block is the last that they wait for.
    pub ends: bool,
}

/// Vectors of sums that fit in registers while weights are unpacked in the others.
pub(super) const fn accumulators<L: Lanes>() -> usize {
    L::REGISTERS / 2
}

/// One block of one row of X.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub units: &'a [[f32; LANES]],
    /// These two are for methods that round to integers.
    pub rounding: Rounding,
    pub scale: f32,
}

/// One row's share of one prepared block of a tile.
pub(crate) struct RowWords<'a> {
    pub words: &'a mut [u32],
    pub row: usize,
    /// The rows of the tile.
    pub height: usize,
}

impl RowWords<'_> {
    /// This row's `len` words, in the part that has every row, from word `start · height` on.
    #[inline(always)]
    pub fn part(&mut self, start: usize, len: usize) -> &mut [u32] {
        &mut self.words[start * self.height + self.row * len..][..len]
    }
}

/// One way to multiply, on one instruction set. Layouts that differ only in their codes share it.
pub(crate) trait Method {
    type Lanes: Lanes;

    const PRECISION: Precision;

    /// A layout that it takes, with constants for whatever all such layouts share. Calling this
    /// inside [`Lanes::enter`] is what specializes a loop. It may cut blocks into shorter ones.
    fn known(layout: Layout) -> Layout;

    /// Words that one prepared block of one row takes.
    fn block_words(layout: Layout) -> usize;

    /// `centre` is that of the weights.
    fn prepare_block(lanes: Self::Lanes, centre: i32, block: Block<'_>, out: RowWords<'_>);

    /// Whether it adds up [`Layout::blocks_per_rescale`] in [`Partial`] sums.
    const HAS_PARTIAL_SUMS: bool = false;

    /// Whether the prefill kernel pads X to whole tiles, so that no shorter tile is compiled. That suits methods
    /// which have decode kernels for the few rows at which the waste would show.
    const PADS: bool;

    /// Lines that one unpacked block of one panel takes.
    fn unpacked_lines(layout: Layout) -> usize;

    /// Adds the products of one KC: for each block, a tile's X and the unpacked weights.
    /// The next tile's X is `next_tile` words further on.
    fn add_unpacked<'a, const MR: usize, const NR: usize>(
        lanes: Self::Lanes,
        layout: Layout,
        blocks: impl ExactSizeIterator<Item = (&'a [u32], &'a [Line])>,
        next_tile: usize,
        sums: &mut Sums<MR, NR>,
    );
}

/// The layouts that one kernel takes.
pub(crate) trait Family {
    type Lanes: Lanes;
    type Method: Method<Lanes = Self::Lanes>;

    const CLASS: Class;

    /// As [`Method::known`], but it never cuts blocks.
    fn known(layout: Layout) -> Layout;

    fn takes(layout: Layout) -> bool {
        layout == Self::known(layout)
    }
}

/// A family that can be multiplied as it is packed.
pub(crate) trait Decode: Family {
    /// Vectors of sums that fit in registers beside its other needs.
    const ACCUMULATORS: usize = accumulators::<Self::Lanes>();

    /// Up to so many rows, reading only two panels at once can pay. No such loop is compiled for more.
    const TWO_STREAM_ROWS: usize = Self::Method::PRECISION.rounds_to_int8() as usize;

    /// How far ahead it asks for the codes of so many panels, on lanes that do not prefetch every
    /// line. The headers are then asked for with them.
    #[inline(always)]
    fn own_prefetcher(_panels: usize) -> Option<Prefetcher> {
        None
    }

    /// Adds the products of one block, and prefetches the codes that follow. `x` is that block of a
    /// tile of `MR` rows.
    fn add_packed<const MR: usize, const NR: usize>(
        lanes: Self::Lanes,
        layout: Layout,
        prefetcher: Prefetcher,
        table: &<Self::Lanes as Lanes>::Table,
        weights: &[PanelBlock<'_>; NR],
        x: &[u32],
        sums: (&mut Sums<MR, NR>, Partial<'_, MR>),
    );
}

/// A family that can be unpacked for its method.
pub(crate) trait Unpack: Family {
    /// Unpacks the method's blocks from `first` on, as many as `out` has room for.
    fn unpack<const NR: usize>(
        lanes: Self::Lanes,
        weights: &Panels<'_>,
        panels: &[&[Line]; NR],
        first: usize,
        out: &mut [Line],
    );
}
