//! The integer precisions: tiles take each block's exact dot products, and vectors rescale them.
//!
//! A step is two *slices*, each one tile product deep. They are two blocks of up to 64 values, or
//! one longer block. Where a block does not fill its slices, zeros pad the weights.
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
use super::method::{Pass, TileMethod};
use super::tiles::{Shape, Tiles};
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
pub(super) struct Int8<L, O, R, S, const BLOCKS: usize>(PhantomData<(L, O, R, S)>);

impl<L: TileLanes, O: Operands, R: Rescale, S: Shape, const BLOCKS: usize> TileMethod
    for Int8<L, O, R, S, BLOCKS>
{
    type Lanes = L;
    type Shape = S;

    const PRECISION: Precision = O::PRECISION;
    const BLOCKS: usize = BLOCKS;
    const WORDS: usize = SLICES * S::DEPTH / 4 + BLOCKS * R::FACTORS;
    const LINES: usize = Self::WORDS;
    const STRETCH: usize = if BLOCKS == 1 { 3 } else { 512 / (SLICES * S::DEPTH) };

    /// Each layout is taken by the kernel whose slices it fills best.
    fn takes(layout: Layout) -> bool {
        let longest = SLICES * S::DEPTH / BLOCKS;
        O::blocks(layout).is_some_and(|(len, shift)| {
            let has_shorter = longest > 64 || longest == 64 && shift != Shift::Zero;
            shift == R::SHIFT && len <= longest && !(has_shorter && 2 * len <= longest)
        })
    }

    #[inline(always)]
    fn block_len(layout: Layout) -> usize {
        O::blocks(layout).expect("selection has checked the layout").0
    }

    #[inline(always)]
    fn prepare_block(
        lanes: L,
        _: Cpu,
        units: &[[f32; LANES]],
        calibration: Option<Calibration>,
        slot: Slot<'_>,
    ) {
        // The usual length gets loops of its own, with constant bounds.
        let longest = SLICES * S::DEPTH / BLOCKS / LANES;
        if units.len() == longest {
            quantize::<L, R, S>(lanes, &units[..longest], calibration, slot);
        } else {
            quantize::<L, R, S>(lanes, units, calibration, slot);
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
        let (codes, factors) = out[..Self::LINES].split_at_mut(SLICES * S::DEPTH / 4);
        let codes = codes.chunks_exact_mut(codes.len() / BLOCKS);
        let blocks = codes.zip(factors.chunks_exact_mut(R::FACTORS));
        for (index, (codes, factors)) in (index * BLOCKS..).zip(blocks) {
            O::unpack(lanes, weights, panel, index, codes, factors);
        }
    }

    fn multiply<const HALVES: usize>(
        lanes: L,
        tiles: &Tiles<S>,
        pass: Pass<'_>,
        chores: &mut Chores<'_, '_, Self>,
    ) {
        lanes.enter(
            #[inline(always)]
            move || pipeline::run::<Self, R, HALVES>(lanes, tiles, pass, chores),
        );
    }
}

#[inline(always)]
fn quantize<L: TileLanes, R: Rescale, S: Shape>(
    lanes: L,
    units: &[[f32; LANES]],
    calibration: Option<Calibration>,
    mut slot: Slot<'_>,
) {
    let (rounding, scale) = Rounding::of(lanes, units, calibration);
    // Past the end of K the weights are zero. Adding −0 then changes no sum.
    slot.part(0, 1)[0] = if units.is_empty() { -0.0 } else { scale }.to_bits();
    let (size, mut total) = (S::DEPTH / 4, lanes.splat(0));
    for (slice, units) in units.chunks(S::DEPTH / LANES).enumerate() {
        for (words, unit) in slot.part(R::FACTORS + slice * size, size).as_chunks_mut().0.iter_mut().zip(units) {
            let codes = rounding.apply(lanes, lanes.load_f32(unit));
            (total, *words) = (lanes.add_ints(total, codes), lanes.to_bytes(codes));
        }
    }
    if R::SHIFT != Shift::None {
        slot.part(1, 1)[0] = (lanes.sum_quads(total).iter().sum::<i32>() as f32).to_bits();
    }
}

/// A scale as the rescaling wants it: NaN if it is not finite, as `scale − scale` is in the recipe.
#[inline(always)]
fn store_scale<L: TileLanes>(lanes: L, scale: L::Floats, line: &mut Line) {
    lanes.store_line(lanes.add(scale, lanes.sub(scale, scale)), line);
}
