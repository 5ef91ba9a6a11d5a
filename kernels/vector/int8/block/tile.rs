//! The microkernel: one block of a tile of `MR` rows by `NR` panels.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::ops::Range;

use super::kinds::spans;
use super::records::Records;
use super::weights::Weights;
use super::{Blocks, Dot};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::int8::unit::{Dots, add_unit};
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::Sums;
use crate::quant::{Layout, Line, Shift, UNIT_LEN};

/// Adds one block's products to `sums`, which are partial ones if blocks [`SHARE`](Blocks::SHARE).
#[inline(always)]
pub(super) fn add_block<D: Dot, B: Blocks, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    layout: Layout,
    weights: &impl Weights<D, B>,
    x: &Records<'_, D, B, MR>,
    sums: &mut Sums<MR, NR>,
) {
    let units = layout.block_len / UNIT_LEN;
    let mut dots = span::<D, B, MR, NR>(lanes, weights, x, 0, 0..units.min(D::SPAN));
    if const { spans::<D, B>() > 1 } && units > D::SPAN {
        let more = span::<D, B, MR, NR>(lanes, weights, x, 1, D::SPAN..units);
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
    if const { matches!(B::SHORT, None | Some(Shift::Zero)) }
        && matches!(layout.shift, Shift::Zero | Shift::FloatZero)
    {
        take_off_zeros(lanes, layout, weights, x, &mut terms);
    }
    for panel in 0..NR {
        let [scale, addend] = weights.scale(lanes, layout, panel);
        let has_extra = const { B::ARE_POWERS || matches!(B::SHORT, Some(Shift::Offset)) };
        let extra = if has_extra { weights.extra(lanes, layout, panel) } else { scale };
        for row in 0..MR {
            let (sum, term) = (&mut sums[panel][row], terms[row][panel]);
            let mut total = if const { B::SHARE } {
                lanes.mul_add(term, scale, lanes.load_line(sum))
            } else {
                let x_scale = lanes.splat_f32(x.scale(row));
                let x_scale = if B::ARE_POWERS { lanes.mul(x_scale, extra) } else { x_scale };
                lanes.mul_add(lanes.mul_add(term, scale, addend), x_scale, lanes.load_line(sum))
            };
            if const { matches!(B::SHORT, Some(Shift::Offset)) } {
                total = lanes.mul_add(lanes.splat_f32(x.code_sum(row)), extra, total);
            }
            lanes.store_line(total, sum);
        }
    }
}

/// Applies the scales of X to `partial`, adds it to `sums`, and zeroes it.
#[inline(always)]
pub(super) fn rescale<D: Dot, B: Blocks, const MR: usize>(
    lanes: D::Lanes,
    x: &Records<'_, D, B, MR>,
    partial: &mut [[Line; MR]],
    sums: &mut [[Line; MR]],
) {
    for (partial, sums) in partial.iter_mut().zip(sums) {
        for row in 0..MR {
            let (term, scale) = (lanes.load_line(&partial[row]), lanes.splat_f32(x.scale(row)));
            lanes.store_line(
                lanes.mul_add(term, scale, lanes.load_line(&sums[row])),
                &mut sums[row],
            );
            lanes.store(lanes.splat(0), &mut partial[row]);
        }
    }
}

#[inline(always)]
fn take_off_zeros<D: Dot, B: Blocks, const MR: usize, const NR: usize>(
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
fn span<D: Dot, B: Blocks, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    weights: &impl Weights<D, B>,
    x: &Records<'_, D, B, MR>,
    index: usize,
    units: Range<usize>,
) -> Dots<D, MR, NR> {
    let mut dots = [[lanes.splat(0); NR]; MR];
    for row in 0..MR {
        dots[row] = [D::open(lanes, x.start(row, index)); NR];
    }
    let words = MR * D::STEPS;
    let codes = x.codes[units.start * words..units.end * words].chunks_exact(words);
    let mut pairs = weights.units(units).zip(codes);
    if const { B::ARE_SHORT } {
        unroll!(_unit < 2 / spans::<D, B>() => {
            if let Some((unit, codes)) = pairs.next() {
                add_unit::<D, MR, NR>(lanes, &unit, codes, &mut dots);
            }
        });
    } else {
        for (unit, codes) in pairs {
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
