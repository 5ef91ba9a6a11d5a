//! The integer precisions: tiles take each block's exact dot products, and vectors rescale them.
//!
//! A step is two or four *slices*, each one tile product deep. They are two blocks of up to 64 values,
//! or one longer block. Where a block does not fill its slices, zeros pad the weights.
//!
//! ```text
//! X of a block     | scale of each row | sum of each row's codes, if needed | slice 0 | slice 1 |
//! slice            | row 0: depth bytes | row 1 | …
//! step of a panel  | slice 0: depth / 4 lines | slice 1 | block 0: scale, extra if needed | … |
//! ```

mod exact;
mod operands;
mod pipeline;
mod rescaled;
mod rescaler;

use std::marker::PhantomData;

use bytemuck::{Zeroable, must_cast_ref};
pub(super) use exact::Exact;
use operands::{Extra, Operands, Panel, Rescale, Unpacked};
pub(super) use operands::{Offset, Plain, Power, Zero};
pub(super) use rescaled::Rescaled;

use super::method::{State, TileCall, TileMethod};
use super::prefetch::NextPass;
use super::tiles::Shape;
use super::{NR, TileLanes};
use crate::kernels::vector::{Block, LANES, RowWords, unroll};
use crate::quant::{Codes, Layout, Line, Panels, Shift};
use crate::types::Precision;

/// These get unpacking loops of their own, in which all else is constant: Q4_0, Q8_0, Q4_1, and int4
/// in groups of 128.
const COMMON: [Layout; 4] = [
    Layout::short(Codes::Nibbles, Shift::None),
    Layout::short(Codes::Bytes, Shift::None),
    Layout::short(Codes::Nibbles, Shift::Offset),
    Layout { block_len: 128, ..Layout::short(Codes::Nibbles, Shift::None) },
];

/// A step has so many `BLOCKS` and `SLICES`.
pub(super) struct Int8<L, O, R, S, const BLOCKS: usize, const SLICES: usize = 2>(
    PhantomData<(L, O, R, S)>,
);

impl<L: TileLanes, O: Operands, R: Rescale, S: Shape, const BLOCKS: usize, const SLICES: usize>
    TileMethod for Int8<L, O, R, S, BLOCKS, SLICES>
{
    type Lanes = L;
    type Shape = S;
    type Pending = pipeline::Pending;

    const PRECISION: Precision = O::PRECISION;
    const BLOCKS: usize = BLOCKS;
    const WORDS: usize = SLICES * S::DEPTH / 4 + BLOCKS * R::FACTORS;
    const LINES: usize = Self::WORDS;
    const SHARES: usize = SLICES * NR;

    /// Each layout is taken by the kernel whose slices it fills best.
    #[inline(always)]
    fn takes(layout: Layout) -> bool {
        let longest = SLICES * S::DEPTH / BLOCKS;
        O::blocks(layout).is_some_and(|(len, extra)| {
            // Whether the table has a kernel of half the depth for this extra.
            let has_shorter = longest > 64 || longest == 64 && extra == Extra::None;
            extra == R::EXTRA && len <= longest && !(has_shorter && 2 * len <= longest)
        })
    }

    #[inline(always)]
    fn block_len(layout: Layout) -> usize {
        O::blocks(layout).expect("selection has checked the layout").0
    }

    #[inline(always)]
    fn steps_per_rescale(layout: Layout) -> usize {
        if BLOCKS > 1 { layout.blocks_per_rescale().div_ceil(BLOCKS) } else { 1 }
    }

    #[inline(always)]
    fn prepare_block(lanes: L, block: Block<'_>, out: RowWords<'_>) {
        // The usual length gets loops of its own, with constant bounds.
        let longest = SLICES * S::DEPTH / BLOCKS / LANES;
        if block.units.len() == longest {
            quantize::<L, R, S>(lanes, Block { units: &block.units[..longest], ..block }, out);
        } else {
            quantize::<L, R, S>(lanes, block, out);
        }
    }

    #[inline(never)]
    fn unpack(lanes: L, weights: &Panels<'_>, pair: [&[Line]; NR], index: usize, out: &mut [Line]) {
        if Self::try_unpack::<0>(lanes, weights, pair, index, out)
            || Self::try_unpack::<1>(lanes, weights, pair, index, out)
            || Self::try_unpack::<2>(lanes, weights, pair, index, out)
            || Self::try_unpack::<3>(lanes, weights, pair, index, out)
        {
            return;
        }
        lanes.enter(
            #[inline(always)]
            || unpack::<Self, O, R>(lanes, weights.layout, weights.blocks, pair, index, out),
        );
    }

    #[inline(always)]
    fn multiply(
        lanes: L,
        state: &mut State<'_, Self>,
        call: TileCall<'_>,
        next_pass: &mut NextPass<'_, L>,
    ) {
        pipeline::run::<Self, R, SLICES>(lanes, state, call, next_pass);
    }
}

impl<L: TileLanes, O: Operands, R: Rescale, S: Shape, const BLOCKS: usize, const SLICES: usize>
    Int8<L, O, R, S, BLOCKS, SLICES>
{
    /// Unpacks if the weights have the layout at this place in [`COMMON`].
    #[inline(always)]
    fn try_unpack<const AT: usize>(
        lanes: L,
        weights: &Panels<'_>,
        pair: [&[Line]; NR],
        index: usize,
        out: &mut [Line],
    ) -> bool {
        let is_common = O::PRECISION == Precision::Int8
            && Self::takes(COMMON[AT])
            && weights.layout == COMMON[AT];
        if is_common {
            lanes.enter(
                #[inline(always)]
                || {
                    unpack::<Self, O, R>(
                        lanes,
                        const { COMMON[AT] },
                        weights.blocks,
                        pair,
                        index,
                        out,
                    )
                },
            );
        }
        is_common
    }
}

#[inline(always)]
fn unpack<M: TileMethod, O: Operands, R: Rescale>(
    lanes: M::Lanes,
    layout: Layout,
    blocks: usize,
    pair: [&[Line]; NR],
    step: usize,
    out: &mut [Line],
) {
    let pair = [Panel { layout, blocks, lines: pair[0] }, Panel { layout, blocks, lines: pair[1] }];
    let size = M::LINES / M::BLOCKS - R::FACTORS;
    let (left, right) = out[..NR * M::LINES].split_at_mut(M::LINES);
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
    mut out: RowWords<'_>,
) {
    out.part(0, 1)[0] = scale.to_bits();
    let (size, mut total) = (S::DEPTH / 4, lanes.splat(0));
    for (slice, units) in units.chunks(S::DEPTH / LANES).enumerate() {
        let words = out.part(R::FACTORS + slice * size, size);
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
        out.part(1, 1)[0] = (lanes.sum_quads(total).iter().sum::<i32>() as f32).to_bits();
    }
}
