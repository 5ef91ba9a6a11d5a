//! What the loop nest asks of the arithmetic inside it.

use bytemuck::Zeroable;

use super::prefetch::NextPass;
use super::tiles::{Shape, TileSums, Tiles};
use super::{MR, NR, TileLanes};
use crate::kernels::vector::{Block, RowWords};
use crate::quant::{Layout, Line, Panels};
use crate::types::Precision;

/// The f32 sums of 2 × 2 tiles: for each panel, the top half and the bottom one.
pub(super) type Sums = [[TileSums; 2]; NR];

/// Zeroes so many rows.
#[inline(always)]
pub(super) fn clear(sums: &mut Sums, rows: usize) {
    for panel in sums {
        panel.as_flattened_mut()[..rows].fill(Line::zeroed());
    }
}

/// A method may take so many more steps to finish one. It stays busy from one call to the next.
pub(super) const LAG: usize = 2;

/// The [`Sums`] that a method may use for its own ends. With several blocks of integers in a step, the
/// last starts as zeros.
pub(super) const RING: usize = 5;

/// One KC of one pair of panels meets one tile of rows.
pub(super) struct TileCall<'a> {
    /// Each step's panel 0, then its panel 1.
    pub weights: &'a mut [Line],
    /// That KC of each half. A missing half repeats the first.
    pub x: [&'a [u32]; 2],
    /// Without any, it only lets earlier calls finish.
    pub rows: usize,
    /// Which of the task's sums it adds to.
    pub place: usize,
    /// Whether those start as garbage.
    pub is_first: bool,
    /// Whether the weights are needed no more afterwards.
    pub is_last: bool,
}

/// The rows of the three steps that are in a pipeline at once.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Heights {
    pub loading: usize,
    pub storing: usize,
    pub rescaling: usize,
}

impl Heights {
    pub const WHOLE: Self = Self { loading: MR, storing: MR, rescaling: MR };
}

/// What a method keeps through a task.
pub(super) struct State<'a, M: TileMethod> {
    pub tiles: &'a Tiles<M::Shape>,
    pub sums: &'a mut [Sums],
    pub ring: &'a mut [Sums; RING],
    pub pending: M::Pending,
}

pub(super) trait TileMethod: Sized {
    type Lanes: TileLanes;
    type Shape: Shape;
    /// The steps that it has not finished. Zeros are none.
    type Pending: Zeroable;

    const PRECISION: Precision;
    /// What a step takes: blocks, words of one prepared row, and lines of one unpacked panel.
    const BLOCKS: usize;
    const WORDS: usize;
    const LINES: usize;
    /// The shares in which a step prefetches weights. On few rows they are many lines, and a burst
    /// of those would stall the core.
    const SHARES: usize;

    fn takes(layout: Layout) -> bool;

    /// The values in one of its blocks.
    fn block_len(layout: Layout) -> usize;

    /// The steps that cover so many blocks of weights. The last may run past them.
    fn steps(layout: Layout, blocks: usize) -> usize {
        (blocks * layout.block_len).div_ceil(Self::BLOCKS * Self::block_len(layout))
    }

    /// The steps whose products are summed before the scale of X is applied. A call has all of them.
    fn steps_per_rescale(_: Layout) -> usize {
        1
    }

    /// Writes one row's share of one block. No units are a block past the end of K.
    fn prepare_block(lanes: Self::Lanes, block: Block<'_>, out: RowWords<'_>);

    /// Writes step number `index` of a pair of `weights`' panels.
    fn unpack(
        lanes: Self::Lanes,
        weights: &Panels<'_>,
        pair: [&[Line]; NR],
        index: usize,
        out: &mut [Line],
    );

    /// Replaces one step of `unpacked` with the next pass's.
    #[inline(always)]
    fn unpack_next(
        lanes: Self::Lanes,
        next_pass: &NextPass<'_, Self::Lanes>,
        step: usize,
        unpacked: &mut [Line],
    ) {
        if step < next_pass.next_steps.len() {
            let out = &mut unpacked[step * NR * Self::LINES..][..NR * Self::LINES];
            Self::unpack(
                lanes,
                &next_pass.weights,
                next_pass.next_panels,
                next_pass.next_steps.start + step,
                out,
            );
        }
    }

    /// Adds a call's products to its sums, within [`LAG`] more steps. It is inlined into
    /// [`Lanes::enter`](crate::kernels::vector::Lanes::enter).
    fn multiply(
        lanes: Self::Lanes,
        state: &mut State<'_, Self>,
        call: TileCall<'_>,
        next_pass: &mut NextPass<'_, Self::Lanes>,
    );
}
