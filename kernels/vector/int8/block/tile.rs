//! The microkernel: one block of a tile of `MR` rows by `NR` panels.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::ops::Range;

use super::kinds::{short_units, spans};
use super::records::Records;
use super::weights::Weights;
use super::{Blocks, Dot};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::int8::unit::{Dots, add_unit};
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::{Partial, Sums};
use crate::quant::{Layout, Shift, UNIT_LEN};

/// Adds one block's products to `sums`, by way of `partial` if blocks [`SHARE`](Blocks::SHARE).
#[inline(always)]
pub(super) fn add_block<D: Dot, B: Blocks, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    layout: Layout,
    weights: &impl Weights<D, B>,
    x: &Records<'_, D, B, MR>,
    sums: &mut Sums<MR, NR>,
    partial: Partial<'_, MR>,
) {
    let units = layout.block_len / UNIT_LEN;
    let mut dots = span::<D, B, _, MR, NR>(lanes, weights, x, 0, 0..units.min(D::SPAN));
    if const { spans::<D, B>() > 1 } && units > D::SPAN {
        let more = span::<D, B, _, MR, NR>(lanes, weights, x, 1, D::SPAN..units);
        for row in 0..MR {
            for panel in 0..NR {
                dots[row][panel] = lanes.add_ints(dots[row][panel], more[row][panel]);
            }
        }
    }

    // One pass for each operation keeps dependent instructions apart.
    let mut terms = [[lanes.splat_f32(0.0); NR]; MR];
    for row in 0..MR {
        for panel in 0..NR {
            let dot = dots[row][panel];
            terms[row][panel] =
                if B::ARE_POWERS { lanes.as_floats(dot) } else { lanes.convert(dot) };
        }
    }
    if const { matches!(B::SHORT, None | Some(Shift::Zero)) } && layout.shift.gives_zero() {
        add_shifts(lanes, layout, weights, x, &mut terms);
    }
    let waiting = if B::SHARE { &mut partial.sums[..NR] } else { &mut [] };
    for panel in 0..NR {
        let [scale, addend] = weights.scale(lanes, layout, panel);
        for row in 0..MR {
            let addend = if B::SHARE { lanes.load_line(&waiting[panel][row]) } else { addend };
            terms[row][panel] = lanes.mul_add(terms[row][panel], scale, addend);
        }
    }
    if const { matches!(B::SHORT, Some(Shift::Offset)) } {
        add_shifts(lanes, layout, weights, x, &mut terms);
    }
    if B::SHARE && !partial.ends {
        for panel in 0..NR {
            for row in 0..MR {
                lanes.store_line(terms[row][panel], &mut waiting[panel][row]);
            }
        }
        return;
    }
    for row in 0..MR {
        let scale = lanes.splat_f32(x.scale(row));
        for panel in 0..NR {
            let scale = if const { B::ARE_POWERS } {
                lanes.mul(scale, weights.extra(lanes, layout, panel))
            } else {
                scale
            };
            let sum = &mut sums[panel][row];
            lanes.store_line(lanes.mul_add(terms[row][panel], scale, lanes.load_line(sum)), sum);
            if B::SHARE {
                lanes.store_line(lanes.splat_f32(0.0), &mut waiting[panel][row]);
            }
        }
    }
}

#[inline(always)]
fn add_shifts<D: Dot, B: Blocks, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    layout: Layout,
    weights: &impl Weights<D, B>,
    x: &Records<'_, D, B, MR>,
    terms: &mut [[super::Floats<D>; NR]; MR],
) {
    for panel in 0..NR {
        let shift = weights.extra(lanes, layout, panel);
        for row in 0..MR {
            let code_sum = lanes.splat_f32(x.code_sum(row));
            terms[row][panel] = lanes.mul_add(code_sum, shift, terms[row][panel]);
        }
    }
}

/// The dot products over `units`, which are span number `index` of the block.
#[inline(always)]
fn span<D: Dot, B: Blocks, W: Weights<D, B>, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    weights: &W,
    x: &Records<'_, D, B, MR>,
    index: usize,
    units: Range<usize>,
) -> Dots<D, MR, NR> {
    let mut dots = [[lanes.splat(0); NR]; MR];
    for row in 0..MR {
        dots[row] = [D::open(lanes, x.start(row, index)); NR];
    }
    let words = MR * D::STEPS;
    let codes = &x.codes[units.start * words..units.end * words];
    if const { B::ARE_SHORT } {
        let mut pairs = weights.units(units).zip(codes.chunks_exact(words));
        unroll!(_unit < short_units::<B>() / spans::<D, B>() => {
            if let Some((unit, codes)) = pairs.next() {
                add_unit::<D, MR, NR>(lanes, &unit, codes, &mut dots);
            }
        });
    } else if const { W::COMES_IN_RUNS } {
        for (run, codes) in (units.start / 2..).zip(codes.chunks_exact(2 * words)) {
            unroll!(unit < 2 => {
                add_unit::<D, MR, NR>(lanes, &weights.unit(2 * run + unit), &codes[unit * words..][..words], &mut dots);
            });
        }
    } else {
        for (unit, codes) in weights.units(units).zip(codes.chunks_exact(words)) {
            add_unit::<D, MR, NR>(lanes, &unit, codes, &mut dots);
        }
    }
    for row in 0..MR {
        for panel in 0..NR {
            dots[row][panel] = D::close(lanes, dots[row][panel], x.start(row, index));
        }
    }
    dots
}
