//! The integer precisions: tiles take each block's exact dot products, and vectors rescale them.
//!
//! A step is two tile products deep. They are two blocks of up to 64 values, or the two halves of
//! a longer one. Each step's dot products are rescaled during the next step's tile work.
//!
//! ```text
//! block of X       | scale of each row | sum of each row's codes, if needed | slice 0 | slice 1 |
//! slice            | row 0: depth bytes | row 1 | …
//! step of a panel  | slice 0: depth / 4 lines | slice 1 | block 0: scale, shift if needed | … |
//! ```

mod exact;
mod pipeline;
mod rescaled;

use std::marker::PhantomData;

pub(super) use exact::Exact;
pub(super) use rescaled::Rescaled;

use super::TileLanes;
use super::chores::Chores;
use super::method::{Pass, Step, TileMethod};
use super::tiles::{MAX_DEPTH, Tiles};
use crate::Precision;
use crate::activations::Calibration;
use crate::kernels::Cpu;
use crate::kernels::vector::int8::Rounding;
use crate::kernels::vector::{LANES, Slot};
use crate::quant::{Layout, Line, Panels, Shift};

/// Tile products along K in a step.
const SLICES: usize = 2;

/// How packed weights become signed bytes.
pub(super) trait Operands {
    const PRECISION: Precision;

    /// The length of the blocks that it makes, and the shift that is left in them.
    fn blocks(layout: Layout) -> Option<(usize, Shift)>;

    /// Writes block number `index` of what it makes of `panel`: its codes, then its scale, and its
    /// shift if there is room.
    fn unpack<L: TileLanes>(
        lanes: L,
        weights: &Panels<'_>,
        panel: &[Line],
        index: usize,
        codes: &mut [Line],
        factors: &mut [Line],
    );
}

/// The shift that a kernel's rescaling applies.
pub(super) trait Rescale {
    const SHIFT: Shift;
    /// Lines for a block of a panel, and words for a block of a row.
    const FACTORS: usize = if matches!(Self::SHIFT, Shift::None) { 1 } else { 2 };
}

pub(super) struct Plain;
pub(super) struct Offset;
pub(super) struct Zero;

impl Rescale for Plain {
    const SHIFT: Shift = Shift::None;
}

impl Rescale for Offset {
    const SHIFT: Shift = Shift::Offset;
}

impl Rescale for Zero {
    const SHIFT: Shift = Shift::Zero;
}

/// A step has so many `BLOCKS`.
pub(super) struct Int8<L, O, R, const BLOCKS: usize>(PhantomData<(L, O, R)>);

impl<L: TileLanes, O: Operands, R: Rescale, const BLOCKS: usize> TileMethod
    for Int8<L, O, R, BLOCKS>
{
    type Lanes = L;

    const PRECISION: Precision = O::PRECISION;
    const STRETCH_LINES: usize = if BLOCKS == 1 { 272 } else { 224 };

    fn takes(layout: Layout) -> bool {
        O::blocks(layout).is_some_and(|(len, shift)| {
            shift == R::SHIFT && len.div_ceil(MAX_DEPTH) == SLICES / BLOCKS
        })
    }

    #[inline(always)]
    fn step(layout: Layout) -> Step {
        let (block_len, _) = O::blocks(layout).expect("selection has checked the layout");
        let size = BLOCKS * (block_len / 4 + R::FACTORS);
        Step {
            blocks: BLOCKS,
            block_len,
            depth: BLOCKS * block_len / SLICES,
            words: size,
            lines: size,
        }
    }

    #[inline(always)]
    fn prepare_block(
        lanes: L,
        _: Cpu,
        step: Step,
        units: &[[f32; LANES]],
        calibration: Option<Calibration>,
        mut slot: Slot<'_>,
    ) {
        let (rounding, scale) = Rounding::of(lanes, units, calibration);
        // Past the end of K the weights are zero. Adding −0 then changes no sum.
        slot.part(0, 1)[0] = if units.is_empty() { -0.0 } else { scale }.to_bits();
        let (slice_words, mut total) = (step.depth / 4, lanes.splat(0));
        for (word, unit) in (0..).step_by(4).zip(units) {
            let codes = rounding.apply(lanes, lanes.load_f32(unit));
            total = lanes.add_ints(total, codes);
            let words = lanes.to_bytes(codes);
            if BLOCKS == SLICES || word + 4 <= slice_words {
                slot.part(R::FACTORS, slice_words)[word..word + 4].copy_from_slice(&words);
            } else if let Some(word) = word.checked_sub(slice_words) {
                slot.part(R::FACTORS + slice_words, slice_words)[word..word + 4]
                    .copy_from_slice(&words);
            } else {
                // An odd number of units is cut in the middle of one.
                slot.part(R::FACTORS, slice_words)[word..word + 2].copy_from_slice(&words[..2]);
                slot.part(R::FACTORS + slice_words, slice_words)[..2].copy_from_slice(&words[2..]);
            }
        }
        if R::SHIFT != Shift::None {
            slot.part(1, 1)[0] = (lanes.sum_quads(total).iter().sum::<i32>() as f32).to_bits();
        }
    }

    #[inline(always)]
    fn unpack(
        lanes: L,
        _: Cpu,
        weights: &Panels<'_>,
        panel: &[Line],
        index: usize,
        out: &mut [Line],
    ) {
        let (codes, factors) = out.split_at_mut(out.len() - BLOCKS * R::FACTORS);
        let codes = codes.chunks_exact_mut(codes.len() / BLOCKS);
        let blocks = codes.zip(factors.chunks_exact_mut(R::FACTORS));
        for (index, (codes, factors)) in (index * BLOCKS..).zip(blocks) {
            O::unpack(lanes, weights, panel, index, codes, factors);
        }
    }

    fn multiply<const HALVES: usize>(
        lanes: L,
        tiles: &Tiles,
        pass: Pass<'_>,
        chores: &mut Chores<'_, '_, Self>,
    ) {
        lanes.enter(
            #[inline(always)]
            move || pipeline::run::<Self, R, BLOCKS, HALVES>(lanes, tiles, pass, chores),
        );
    }
}

/// A scale as the rescaling wants it: NaN if it is not finite, as `scale − scale` is in the recipe.
#[inline(always)]
fn store_scale<L: TileLanes>(lanes: L, scale: L::Floats, line: &mut Line) {
    lanes.store_line(lanes.add(scale, lanes.sub(scale, scale)), line);
}
