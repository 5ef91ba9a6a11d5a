//! What the loop nest asks of the arithmetic inside it.

use super::chores::Chores;
use super::tiles::{TileSums, Tiles};
use super::{PANELS, TileLanes};
use crate::Precision;
use crate::activations::Calibration;
use crate::kernels::Cpu;
use crate::kernels::vector::{LANES, Slot};
use crate::quant::{Layout, Line, Panels};

/// The f32 sums of 2 × 2 tiles: for each panel, the top half and the bottom one.
pub(super) type Sums = [[TileSums; 2]; PANELS];

/// How a method cuts up K, and what one step takes in memory.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// Blocks of X in a step, and the values in each.
    pub blocks: usize,
    pub block_len: usize,
    /// Bytes along K in one tile product.
    pub depth: usize,
    /// Words of one prepared row of X.
    pub words: usize,
    /// Lines of one unpacked panel.
    pub lines: usize,
}

impl Step {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.blocks * self.block_len
    }

    /// The steps that cover so many blocks of weights. The last may run past them.
    pub fn count(self, layout: Layout, blocks: usize) -> usize {
        (blocks * layout.block_len).div_ceil(self.len())
    }
}

/// One stretch of one pair of panels, and the rows that it meets.
pub(super) struct Pass<'a> {
    pub step: Step,
    /// Each step's panel 0, then its panel 1.
    pub weights: &'a [Line],
    /// X from the stretch's start in the first tile of rows. The next is `tile_words` further on.
    pub x: &'a [u32],
    pub tile_words: usize,
    /// One for each tile of rows. In the first stretch they start as garbage.
    pub sums: &'a mut [Sums],
    pub is_first: bool,
    /// Room for the method's own use.
    pub ring: &'a mut [Sums; RING],
}

pub(super) const RING: usize = 4;

pub(super) trait TileMethod: Sized {
    type Lanes: TileLanes;

    const PRECISION: Precision;
    /// The size of a pair's unpacked weights. They stay in L1 while as much of X streams through.
    const STRETCH_LINES: usize;

    fn takes(layout: Layout) -> bool;

    fn step(layout: Layout) -> Step;

    /// Writes one row's share of one block of X. No units are a block past the end of K.
    fn prepare_block(
        lanes: Self::Lanes,
        cpu: Cpu,
        step: Step,
        units: &[[f32; LANES]],
        calibration: Option<Calibration>,
        slot: Slot<'_>,
    );

    /// Writes step number `index` of `panel`, which is one of `weights`.
    fn unpack(
        lanes: Self::Lanes,
        cpu: Cpu,
        weights: &Panels<'_>,
        panel: &[Line],
        index: usize,
        out: &mut [Line],
    );

    /// Adds a pass's products to its sums. Each tile of rows has one or two `HALVES`.
    fn multiply<const HALVES: usize>(
        lanes: Self::Lanes,
        tiles: &Tiles,
        pass: Pass<'_>,
        chores: &mut Chores<'_, '_, Self>,
    );
}
