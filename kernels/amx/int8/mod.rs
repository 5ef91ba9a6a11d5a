//! The integer precisions: tiles take each block's exact dot products, and vectors rescale them.
//!
//! A step is two *slices*, each one tile product deep. They are two blocks of up to 64 values, or
//! one longer block. Where a block does not fill its slices, zeros pad the weights.
//!
//! ```text
//! block of X       | scale of each row | sum of each row's codes, if needed | slice 0 | slice 1 |
//! slice            | row 0: depth bytes | row 1 | …
//! step of a panel  | slice 0: depth / 4 lines | slice 1 | block 0: scale, extra if needed | … |
//! ```

mod exact;
mod pipeline;
mod rescaled;
mod rescaler;

use std::marker::PhantomData;

use bytemuck::{Zeroable, must_cast_ref};
pub(super) use exact::Exact;
pub(super) use rescaled::Rescaled;

use super::chores::Chores;
use super::method::{TileMethod, Visit, Work};
use super::tiles::Shape;
use super::{PANELS, TileLanes};
use crate::Precision;
use crate::kernels::vector::{Block, LANES, Slot, unroll};
use crate::quant::{Codes, Layout, Line, Panels, Shift};

/// Tile products along K in a step.
const SLICES: usize = 2;

// The commonest layouts get unpacking loops of their own, in which all else is constant.
const Q4_0: Layout = Layout::short(Codes::Nibbles, Shift::None);
const Q4_1: Layout = Layout::short(Codes::Nibbles, Shift::Offset);
const Q8_0: Layout = Layout::short(Codes::Bytes, Shift::None);
const GROUPS: Layout = Layout { block_len: 128, ..Q4_0 };

/// One packed panel.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    layout: Layout,
    blocks: usize,
    lines: &'a [Line],
}

/// One block of one panel.
pub(super) struct Unpacked<'a> {
    codes: &'a mut [Line],
    /// The scale, and the [`Extra`] if there is room.
    factors: &'a mut [Line],
}

/// How packed weights become signed bytes.
pub(super) trait Operands {
    const PRECISION: Precision;

    /// The length of the blocks that it makes, and what they leave to rescaling.
    fn blocks(layout: Layout) -> Option<(usize, Extra)>;

    /// Writes block number `index` of what it makes of each panel.
    fn unpack<L: TileLanes>(
        lanes: L,
        pair: [Panel<'_>; PANELS],
        index: usize,
        outs: [Unpacked<'_>; PANELS],
    );
}

/// What is left for rescaling to apply, besides the two scales.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extra {
    None,
    /// Nothing, and blocks are short enough for [`Rescale::IS_BIASED`] to pay: up to 64, with f16 scales.
    Short,
    Offset,
    Zero,
    /// The part of a power of two that goes to the scale of X.
    Power,
}

pub(super) trait Rescale {
    const EXTRA: Extra;
    /// Lines for a block of a panel, and words for a block of a row.
    const FACTORS: usize = if matches!(Self::EXTRA, Extra::None | Extra::Short) { 1 } else { 2 };
    /// Whether an integer addition stands in for the conversion of dot products. While tiles are in
    /// use, conversions and multiply-adds share one port. A scale times the bias must be exact.
    const IS_BIASED: bool = matches!(Self::EXTRA, Extra::Short | Extra::Offset | Extra::Power);
}

pub(super) struct Plain;
pub(super) struct Short;
pub(super) struct Offset;
pub(super) struct Zero;
pub(super) struct Power;

impl Rescale for Plain {
    const EXTRA: Extra = Extra::None;
}

impl Rescale for Short {
    const EXTRA: Extra = Extra::Short;
}

impl Rescale for Offset {
    const EXTRA: Extra = Extra::Offset;
}

impl Rescale for Zero {
    const EXTRA: Extra = Extra::Zero;
}

impl Rescale for Power {
    const EXTRA: Extra = Extra::Power;
}

/// A step has so many `BLOCKS`.
pub(super) struct Int8<L, O, R, S, const BLOCKS: usize>(PhantomData<(L, O, R, S)>);

impl<L: TileLanes, O: Operands, R: Rescale, S: Shape, const BLOCKS: usize> TileMethod
    for Int8<L, O, R, S, BLOCKS>
{
    type Lanes = L;
    type Shape = S;
    type Pending = pipeline::Pending;

    const PRECISION: Precision = O::PRECISION;
    const BLOCKS: usize = BLOCKS;
    const WORDS: usize = SLICES * S::DEPTH / 4 + BLOCKS * R::FACTORS;
    const LINES: usize = Self::WORDS;
    /// 512 values: 17 KiB of weights, beside two tiles' sums and the dot products in L1.
    const STRETCH: usize = 512 / (SLICES * S::DEPTH);
    const SHARES: usize = SLICES * PANELS;

    /// Each layout is taken by the kernel whose slices it fills best.
    #[inline(always)]
    fn takes(layout: Layout) -> bool {
        let longest = SLICES * S::DEPTH / BLOCKS;
        O::blocks(layout).is_some_and(|(len, extra)| {
            // Whether the table has a kernel of half the depth for this extra.
            let has_shorter = longest > 64 || longest == 64 && extra == Extra::Short;
            extra == R::EXTRA && len <= longest && !(has_shorter && 2 * len <= longest)
        })
    }

    #[inline(always)]
    fn block_len(layout: Layout) -> usize {
        O::blocks(layout).expect("selection has checked the layout").0
    }

    #[inline(always)]
    fn prepare_block(lanes: L, block: Block<'_>, slot: Slot<'_>) {
        // The usual length gets loops of its own, with constant bounds.
        let longest = SLICES * S::DEPTH / BLOCKS / LANES;
        if block.units.len() == longest {
            quantize::<L, R, S>(lanes, Block { units: &block.units[..longest], ..block }, slot);
        } else {
            quantize::<L, R, S>(lanes, block, slot);
        }
    }

    #[inline(never)]
    fn unpack(
        lanes: L,
        weights: &Panels<'_>,
        pair: [&[Line]; PANELS],
        index: usize,
        out: &mut [Line],
    ) {
        macro_rules! try_constant {
            ($($layout:expr),*) => {$(
                if Self::takes($layout) && weights.layout == $layout {
                    return lanes.enter(
                        #[inline(always)]
                        || unpack::<Self, O, R>(lanes, $layout, weights.blocks, pair, index, out),
                    );
                }
            )*};
        }
        try_constant!(Q4_0, Q8_0, Q4_1, GROUPS);
        lanes.enter(
            #[inline(always)]
            || unpack::<Self, O, R>(lanes, weights.layout, weights.blocks, pair, index, out),
        );
    }

    #[inline(always)]
    fn multiply(
        lanes: L,
        work: &mut Work<'_, Self>,
        visit: Visit<'_>,
        chores: &mut Chores<'_, Self>,
    ) {
        pipeline::run::<Self, R>(lanes, work, visit, chores);
    }
}

#[inline(always)]
fn unpack<M: TileMethod, O: Operands, R: Rescale>(
    lanes: M::Lanes,
    layout: Layout,
    blocks: usize,
    pair: [&[Line]; PANELS],
    step: usize,
    out: &mut [Line],
) {
    let pair = [Panel { layout, blocks, lines: pair[0] }, Panel { layout, blocks, lines: pair[1] }];
    let size = M::LINES / M::BLOCKS - R::FACTORS;
    let (left, right) = out[..PANELS * M::LINES].split_at_mut(M::LINES);
    let (left, right) = (left.split_at_mut(M::BLOCKS * size), right.split_at_mut(M::BLOCKS * size));
    unroll!(block < M::BLOCKS => {
        let (codes, factors) = (block * size..(block + 1) * size, block * R::FACTORS..(block + 1) * R::FACTORS);
        let left = Unpacked { codes: &mut left.0[codes.clone()], factors: &mut left.1[factors.clone()] };
        let right = Unpacked { codes: &mut right.0[codes], factors: &mut right.1[factors] };
        O::unpack(lanes, pair, step * M::BLOCKS + block, [left, right]);
    });
}

#[inline(always)]
fn quantize<L: TileLanes, R: Rescale, S: Shape>(
    lanes: L,
    Block { units, rounding, scale }: Block<'_>,
    mut slot: Slot<'_>,
) {
    slot.part(0, 1)[0] = scale.to_bits();
    let (size, mut total) = (S::DEPTH / 4, lanes.splat(0));
    for (slice, units) in units.chunks(S::DEPTH / LANES).enumerate() {
        let words = slot.part(R::FACTORS + slice * size, size);
        let mut codes = [lanes.splat(0); 4];
        for (codes, unit) in codes.iter_mut().zip(units) {
            *codes = rounding.apply(lanes, lanes.load_f32(unit));
            total = lanes.add_ints(total, *codes);
        }
        let mut line = Line::zeroed();
        lanes.store(lanes.to_line(codes), &mut line);
        words.copy_from_slice(&must_cast_ref::<_, [u32; LANES]>(&line)[..size]);
    }
    if matches!(R::EXTRA, Extra::Offset | Extra::Zero) {
        slot.part(1, 1)[0] = (lanes.sum_quads(total).iter().sum::<i32>() as f32).to_bits();
    }
}

/// A scale as the rescaling wants it: NaN if it is not finite, as `scale − scale` is in the recipe.
#[inline(always)]
pub(super) fn store_scale<L: TileLanes>(lanes: L, scale: L::Floats, line: &mut Line) {
    lanes.store_line(lanes.add(scale, lanes.sub(scale, scale)), line);
}
