//! The microkernel: one block of a tile of `ROWS` rows by `PANELS` panels.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::ops::Range;

use super::records::Records;
use super::weights::Weights;
use super::{Blocks, Dot};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::int8::unit::{Dots, add_unit};
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::Sums;
use crate::quant::{Layout, MAX_GROUP_BLOCK_LEN, Shift, UNIT_LEN};

/// 1.5 · 2²³. Floats near it are one apart, so adding an integer below 2²² to its *bits* gives
/// the float `FLOAT_BIAS + integer`. A short block's sums start from these bits and never need
/// converting.
pub(super) const FLOAT_BIAS: f32 = 12_582_912.0;

/// The most spans in a block.
pub(super) const fn spans<D: Dot, B: Blocks>() -> usize {
    let longest = if B::ARE_SHORT { 2 } else { MAX_GROUP_BLOCK_LEN / UNIT_LEN };
    assert!(longest <= 2 * D::SPAN);
    longest.div_ceil(D::SPAN)
}

/// Adds one block's products to `sums`.
#[inline(always)]
pub(super) fn add_block<D: Dot, B: Blocks, const ROWS: usize, const PANELS: usize>(
    lanes: D::Lanes,
    layout: Layout,
    weights: &impl Weights<D, B>,
    x: &Records<'_, D, B, ROWS>,
    sums: &mut Sums<ROWS, PANELS>,
) {
    let units = layout.block_len / UNIT_LEN;
    let mut dots = span::<D, B, ROWS, PANELS>(lanes, weights, x, 0, 0..units.min(D::SPAN));
    if const { spans::<D, B>() > 1 } && units > D::SPAN {
        let more = span::<D, B, ROWS, PANELS>(lanes, weights, x, 1, D::SPAN..units);
        for row in 0..ROWS {
            for panel in 0..PANELS {
                dots[row][panel] = lanes.add_ints(dots[row][panel], more[row][panel]);
            }
        }
    }

    // One pass for each operation keeps dependent instructions apart.
    let mut terms = [[lanes.splat_f32(0.0); PANELS]; ROWS];
    for row in 0..ROWS {
        for panel in 0..PANELS {
            let dot = dots[row][panel];
            terms[row][panel] =
                if B::ARE_SHORT { lanes.as_floats(dot) } else { lanes.convert(dot) };
        }
    }
    if const { matches!(B::SHORT, None | Some(Shift::Zero)) }
        && matches!(layout.shift, Shift::Zero | Shift::FloatZero)
    {
        add_shifts(lanes, layout, weights, x, &mut terms);
    }
    for panel in 0..PANELS {
        let [scale, addend] = weights.scale(lanes, layout, panel);
        for row in 0..ROWS {
            terms[row][panel] = lanes.mul_add(terms[row][panel], scale, addend);
        }
    }
    if const { matches!(B::SHORT, Some(Shift::Offset)) } {
        add_shifts(lanes, layout, weights, x, &mut terms);
    }
    for row in 0..ROWS {
        let scale = lanes.splat_f32(x.scale(row));
        for panel in 0..PANELS {
            let scale = if const { B::ARE_POWERS } {
                lanes.mul(scale, weights.extra(lanes, layout, panel))
            } else {
                scale
            };
            let sum = &mut sums[panel][row];
            lanes.store_line(lanes.mul_add(terms[row][panel], scale, lanes.load_line(sum)), sum);
        }
    }
}

#[inline(always)]
fn add_shifts<D: Dot, B: Blocks, const ROWS: usize, const PANELS: usize>(
    lanes: D::Lanes,
    layout: Layout,
    weights: &impl Weights<D, B>,
    x: &Records<'_, D, B, ROWS>,
    terms: &mut [[super::Floats<D>; PANELS]; ROWS],
) {
    for panel in 0..PANELS {
        let shift = weights.extra(lanes, layout, panel);
        for row in 0..ROWS {
            let code_sum = lanes.splat_f32(x.code_sum(row));
            terms[row][panel] = lanes.mul_add(code_sum, shift, terms[row][panel]);
        }
    }
}

/// The dot products over `units`, which are span number `index` of the block.
#[inline(always)]
fn span<D: Dot, B: Blocks, const ROWS: usize, const PANELS: usize>(
    lanes: D::Lanes,
    weights: &impl Weights<D, B>,
    x: &Records<'_, D, B, ROWS>,
    index: usize,
    units: Range<usize>,
) -> Dots<D, ROWS, PANELS> {
    let mut dots = [[lanes.splat(0); PANELS]; ROWS];
    for row in 0..ROWS {
        dots[row] = [D::open(lanes, x.start(row, index)); PANELS];
    }
    let words = ROWS * D::STEPS;
    let codes = x.codes[units.start * words..units.end * words].chunks_exact(words);
    let mut pairs = weights.units(units).zip(codes);
    if const { B::ARE_SHORT } {
        unroll!(_unit < 2 / spans::<D, B>() => {
            if let Some((unit, codes)) = pairs.next() {
                add_unit::<D, ROWS, PANELS>(lanes, &unit, codes, &mut dots);
            }
        });
    } else {
        for (unit, codes) in pairs {
            add_unit::<D, ROWS, PANELS>(lanes, &unit, codes, &mut dots);
        }
    }
    for row in 0..ROWS {
        for panel in 0..PANELS {
            dots[row][panel] = D::close(lanes, dots[row][panel], x.start(row, index));
        }
    }
    dots
}
