//! The microkernel: one super-block of a tile of `MR` rows by `NR` panels.

use std::hint::black_box;

use bytemuck::Zeroable;

use super::records::{head_words, run_words, start_words};
use super::weights::Weights;
use super::{Dot, RUN_UNITS, RUNS, SubBlocks, spans};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::int8::unit::{Dots, add_unit};
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::{Sums, accumulators};
use crate::quant::Layout;

/// Adds one block's products to `sums`.
#[inline(always)]
pub(super) fn add_block<D: Dot, S: SubBlocks, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    layout: Layout,
    weights: &impl Weights<D, S>,
    x: &[u32],
    sums: &mut Sums<MR, NR>,
) {
    let (heads, runs) = x.split_at(MR * head_words::<S>());
    let mut totals = &mut Sums::<MR, NR>::zeroed();
    if const { 4 * MR * NR > 3 * accumulators::<D::Lanes>() } {
        // `black_box` keeps them in L1, which leaves the registers to the sums of a span.
        totals = black_box(totals);
    }
    for run in 0..RUNS {
        let words = MR * run_words::<D, S>();
        unroll!(span < spans::<D, S>() => {
            add_span::<D, S, MR, NR>(lanes, weights, &runs[run * words..][..words], run, span, totals);
        });
    }

    unroll!(panel < NR => {
        let scale = weights.scale(lanes, layout, panel);
        let zero = lanes.splat_f32(0.0);
        let scale = if D::NEGATES { lanes.sub(zero, scale) } else { scale };
        let mut offsets = [lanes.splat(0); MR];
        for pair in 0..S::PAIRS {
            let sub_offsets = weights.sub_offsets(lanes, panel, pair);
            for row in 0..MR {
                let code_sums = lanes.splat(heads[row * head_words::<S>() + 1 + pair]);
                offsets[row] = D::add_dot_halves(lanes, offsets[row], sub_offsets, code_sums);
            }
        }
        for row in 0..MR {
            let dot = lanes.convert(lanes.load(&totals[panel][row]));
            let mut term = lanes.mul_add(dot, scale, zero);
            if const { S::HAVE_OFFSETS } {
                term = lanes.mul_add(
                    lanes.convert(offsets[row]),
                    weights.offset(lanes, layout, panel),
                    term,
                );
            }
            let x_scale = lanes.splat_f32(f32::from_bits(heads[row * head_words::<S>()]));
            let sum = &mut sums[panel][row];
            lanes.store_line(lanes.mul_add(term, x_scale, lanes.load_line(sum)), sum);
        }
    });
}

/// Adds the dot products of one span of a run, times their sub-scales, to `totals`.
#[inline(always)]
fn add_span<D: Dot, S: SubBlocks, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    weights: &impl Weights<D, S>,
    x: &[u32],
    run: usize,
    span: usize,
    totals: &mut Sums<MR, NR>,
) {
    let (starts, codes) = x.split_at(MR * start_words::<D, S>());
    let mut dots: Dots<D, MR, NR> = [[lanes.splat(0); NR]; MR];
    if const { !S::HAVE_OFFSETS } {
        for row in 0..MR {
            dots[row] = [D::open(lanes, starts[row * start_words::<D, S>() + span]); NR];
        }
    }
    unroll!(within < RUN_UNITS / spans::<D, S>() => {
        let (unit, words) = (span + within, MR * D::STEPS);
        add_unit::<D, MR, NR>(lanes, &weights.unit(run, unit), &codes[unit * words..][..words], &mut dots);
    });
    for panel in 0..NR {
        let multiplier = weights.multiplier(lanes, panel, run, span % S::PER_RUN);
        for row in 0..MR {
            let total = &mut totals[panel][row];
            lanes.store(
                D::add_scaled(lanes, lanes.load(total), dots[row][panel], multiplier),
                total,
            );
        }
    }
}
