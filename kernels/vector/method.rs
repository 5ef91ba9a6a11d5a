//! What the loop nests ask of the arithmetic inside them.
//!
//! X is prepared in the order that a tile reads it:
//!
//! ```text
//! rows | tile 0 | tile 1 | …                     the last tile may have fewer rows
//! tile | block 0 | block 1 | …                   all of the tile's rows, as the method likes
//! ```

use super::int8::Rounding;
use super::{LANES, Lanes, Lookahead};
use crate::Precision;
use crate::quant::{Codes, Layout, Line, PanelBlock, Table};

/// A tile's f32 sums.
pub(super) type Sums<const ROWS: usize, const PANELS: usize> = [[Line; ROWS]; PANELS];

/// One block of one row of X.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub units: &'a [[f32; LANES]],
    /// These two are for methods that round to integers.
    pub rounding: Rounding,
    pub scale: f32,
}

/// One row's share of one prepared block of a tile.
pub(crate) struct Slot<'a> {
    pub words: &'a mut [u32],
    pub row: usize,
    /// The rows of the tile.
    pub height: usize,
}

impl Slot<'_> {
    /// This row's `len` words, where the rows take turns from word `start · height` on.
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
    fn prepare_block(lanes: Self::Lanes, centre: i32, block: Block<'_>, slot: Slot<'_>);
}

/// The layouts that one kernel takes.
pub(crate) trait Family {
    type Lanes: Lanes;
    type Method: Prefill<Lanes = Self::Lanes>;

    const BLOCKS: BlockKind;

    /// As [`Method::known`], but it cuts nothing, and changes every layout of another family.
    fn known(layout: Layout) -> Layout;
}

/// What back ends choose a family's tile and its range of M by.
#[derive(Clone, Copy)]
pub(crate) enum BlockKind {
    Short,
    Long,
    Super,
    /// Any, dequantized to floats.
    Floats,
    Dense(Codes),
}

/// A family that can be multiplied as it is packed.
pub(crate) trait Decode: Family {
    /// Vectors of sums that fit in registers beside its other needs.
    const TILE_VECTORS: usize = Self::Lanes::TILE_VECTORS;

    /// Whether unpacking integer codes takes little time beside multiplying them.
    const UNPACKS_CHEAPLY: bool = false;

    /// How far ahead it asks for the codes of so many panels, on lanes that do not always look
    /// ahead. The headers are then asked for with them.
    #[inline(always)]
    fn own_lookahead(_panels: usize) -> Option<Lookahead> {
        None
    }

    /// Adds the products of one block, and prefetches the codes that follow. `x` is that block of a
    /// tile of `ROWS` rows.
    fn add_packed<const ROWS: usize, const PANELS: usize>(
        lanes: Self::Lanes,
        layout: Layout,
        lookahead: Lookahead,
        table: &<Self::Lanes as Lanes>::Table,
        weights: &[PanelBlock<'_>; PANELS],
        x: &[u32],
        sums: &mut Sums<ROWS, PANELS>,
    );
}

/// A family that can be unpacked for its method.
pub(crate) trait Unpack: Family {
    /// Unpacks the method's blocks from `first` on, as many as `out` has room for.
    fn unpack<const PANELS: usize>(
        lanes: Self::Lanes,
        layout: Layout,
        table: &Table,
        panels: &[&[Line]; PANELS],
        first: usize,
        out: &mut [Line],
    );
}

/// How a method reads unpacked weights, which it does for many tiles.
pub(crate) trait Prefill: Method {
    /// The size of the unpacked weights, which must stay in L1.
    const STRETCH_LINES: usize;

    /// Whether X is padded to whole tiles, so that no shorter tile is compiled. That suits methods
    /// which have decode kernels for the few rows at which the waste would show.
    const PADS: bool;

    /// Lines that one unpacked block of one panel takes.
    fn unpacked_lines(layout: Layout) -> usize;

    /// Adds the products of a stretch: for each block, a tile's X and the unpacked weights.
    /// The next tile's X is `next_tile` words further on.
    fn add_unpacked<'a, const ROWS: usize, const PANELS: usize>(
        lanes: Self::Lanes,
        layout: Layout,
        blocks: impl Iterator<Item = (&'a [u32], &'a [Line])>,
        next_tile: usize,
        sums: &mut Sums<ROWS, PANELS>,
    );
}
