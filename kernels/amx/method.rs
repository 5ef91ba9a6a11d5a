//! What the loop nest asks of the arithmetic inside it.

use super::chores::Chores;
use super::tiles::{Shape, TileSums, Tiles};
use super::{PANELS, TileLanes};
use crate::Precision;
use crate::activations::Calibration;
use crate::kernels::vector::{LANES, Slot};
use crate::quant::{Layout, Line, Panels};

/// The f32 sums of 2 × 2 tiles: for each panel, the top half and the bottom one.
pub(super) type Sums = [[TileSums; 2]; PANELS];

/// One stretch of one pair of panels, and the rows that it meets.
pub(super) struct Pass<'a> {
    /// Each step's panel 0, then its panel 1.
    pub weights: &'a mut [Line],
    /// X from the stretch's start in the first sixteen rows. The next are `half_words` further on.
    pub x: &'a [u32],
    pub half_words: usize,
    /// One for each tile of rows. In the first stretch they start as garbage.
    pub sums: &'a mut [Sums],
    pub is_first: bool,
    /// The tile of rows after which the weights are needed no more. It may be beyond `sums`.
    pub last_tile: usize,
    /// Room for the method's own use.
    pub ring: &'a mut [Sums; RING],
}

pub(super) const RING: usize = 4;

pub(super) trait TileMethod: Sized {
    type Lanes: TileLanes;
    type Shape: Shape;

    const PRECISION: Precision;
    /// What a step takes: blocks of X, words of one prepared row, and lines of one unpacked panel.
    const BLOCKS: usize;
    const WORDS: usize;
    const LINES: usize;
    /// The most steps in a stretch.
    const STRETCH: usize;

    fn takes(layout: Layout) -> bool;

    /// The values in a block of X.
    fn block_len(layout: Layout) -> usize;

    /// The steps that cover so many blocks of weights. The last may run past them.
    fn steps(layout: Layout, blocks: usize) -> usize {
        (blocks * layout.block_len).div_ceil(Self::BLOCKS * Self::block_len(layout))
    }

    /// Writes one row's share of one block of X. No units are a block past the end of K.
    fn prepare_block(
        lanes: Self::Lanes,
        units: &[[f32; LANES]],
        calibration: Option<Calibration>,
        slot: Slot<'_>,
    );

    /// Writes step number `index` of a pair of `weights`' panels.
    fn unpack(
        lanes: Self::Lanes,
        weights: &Panels<'_>,
        pair: [&[Line]; PANELS],
        index: usize,
        out: &mut [Line],
    );

    /// Adds a pass's products to its sums. Each tile of rows has one or two `HALVES`.
    fn multiply<const HALVES: usize>(
        lanes: Self::Lanes,
        tiles: &Tiles<Self::Shape>,
        pass: Pass<'_>,
        chores: &mut Chores<'_, '_, Self>,
    );
}
