//! The microkernel: a pipeline in which nothing waits for the instruction before it.
//!
//! A tile is loaded as soon as its last product is under way, and stored just before it is needed
//! again. So one iteration loads a step, finishes the products of the step before and stores them,
//! and rescales the step before that: a few rows after each product.

use bytemuck::Zeroable;

use super::rescaler::{Rescaler, Stage, product_rows};
use super::{Extra, Rescale};
use crate::kernels::amx::NR;
use crate::kernels::amx::method::{Heights, LAG, State, Sums, TileCall, TileMethod, clear};
use crate::kernels::amx::prefetch::NextPass;
use crate::kernels::amx::tiles::{Shape, TILE_M, Tiles, each_tile};
use crate::kernels::vector::unroll;
use crate::quant::Line;

const STAGES: usize = (LAG + 1).next_power_of_two();

#[derive(Zeroable)]
pub(crate) struct Pending {
    iteration: usize,
    stages: [Stage; STAGES],
}

#[inline(always)]
pub(super) fn run<M: TileMethod<Pending = Pending>, R: Rescale, const SLICES: usize>(
    lanes: M::Lanes,
    state: &mut State<'_, M>,
    call: TileCall<'_>,
    next_pass: &mut NextPass<'_, M::Lanes>,
) {
    let TileCall { weights, x, rows, place, is_first, is_last } = call;
    let State { tiles, sums, ring, pending: Pending { iteration, stages } } = state;
    let (words, lines) = (TILE_M * M::WORDS, NR * M::LINES);
    if is_first {
        clear(&mut sums[place], rows.next_multiple_of(product_rows(SLICES)));
    }
    let ([ring @ .., partial], steps) = (&mut **ring, x[0].len() / words);
    let (per_rescale, mut left) = (M::steps_per_rescale(next_pass.weights.layout), 0);
    let (even, odd) = ring.split_at_mut(M::BLOCKS);
    let (mut dots, mut earlier_dots) = (even, &mut odd[..M::BLOCKS]);
    if *iteration % 2 == 1 {
        std::mem::swap(&mut dots, &mut earlier_dots);
    }
    for (step, x) in x[0].chunks_exact(words).zip(x[1].chunks_exact(words)).enumerate() {
        let (x, pair) = ([x.0, x.1], &weights[step * lines..][..lines]);
        let stage = |lag: usize| &stages[iteration.wrapping_sub(lag) % STAGES];
        let heights = Heights { loading: rows, storing: stage(1).rows, rescaling: stage(2).rows };
        let rescaler = Rescaler::new::<M, R>(lanes, stage(2), earlier_dots);
        let (has_gains, sums) = (rescaler.has_gains::<R>(), &mut sums[stage(2).place]);
        let this = Iteration::<M> { tiles, x, pair, dots, partial, rescaler };
        // The usual iteration has nothing left to decide.
        if heights == Heights::WHOLE && !has_gains {
            this.take::<R, SLICES, false>(Heights::WHOLE, sums, || ());
            next_pass.prefetch_weights(M::SHARES);
        } else {
            this.take::<R, SLICES, true>(heights, sums, || next_pass.prefetch_weights(1));
        }
        left = if left == 0 { per_rescale } else { left } - 1;
        stages[*iteration % STAGES].fill::<M, R>(x, pair, rows, place);
        stages[*iteration % STAGES].rescales = left == 0 || step + 1 == steps;
        *iteration += 1;
        std::mem::swap(&mut dots, &mut earlier_dots);
        next_pass.prefetch_rows();
        if is_last {
            M::unpack_next(lanes, next_pass, step, weights);
        }
    }
}

struct Iteration<'a, M: TileMethod> {
    tiles: &'a Tiles<M::Shape>,
    x: [&'a [u32]; 2],
    pair: &'a [Line],
    /// Room for those of the step before.
    dots: &'a mut [Sums],
    /// What waits for the scale of X.
    partial: &'a mut Sums,
    rescaler: Rescaler<'a, M::Lanes>,
}

impl<M: TileMethod> Iteration<'_, M> {
    /// Multiplies the last slice of the step before, and all the others of this one.
    #[inline(always)]
    fn take<R: Rescale, const SLICES: usize, const GAINS: bool>(
        self,
        heights: Heights,
        sums: &mut Sums,
        mut prefetch: impl FnMut(),
    ) {
        let (
            Self { tiles, x, pair, dots, partial, rescaler },
            Heights { loading, storing, rescaling },
        ) = (self, heights);
        let (size, dots) = (M::Shape::DEPTH / 4, &mut dots[..M::BLOCKS]);
        unroll!(slice < SLICES => {
            let (block, within) = (slice * M::BLOCKS / SLICES, slice % (SLICES / M::BLOCKS));
            let start = TILE_M * (block * M::WORDS / M::BLOCKS + R::FACTORS + within * size);
            let (multiplying, starts_block) = (if slice == 0 { storing } else { loading }, slice == 1 || M::BLOCKS == SLICES);
            each_tile!(HALF, PANEL => {
                let top = HALF * TILE_M;
                if starts_block && storing > top {
                    tiles.store_sums::<HALF, PANEL>(&mut dots[block][PANEL][HALF]);
                }
                if multiplying > top {
                    if starts_block {
                        tiles.zero_sums::<HALF, PANEL>();
                    }
                    tiles.multiply::<HALF, PANEL>();
                }
                if PANEL + 1 == NR && loading > top {
                    tiles.load_x::<HALF>(&x[HALF][start..]);
                }
                if HALF == 1 {
                    tiles.load_weights::<PANEL>(&pair[PANEL * M::LINES + slice * size..]);
                }
                if HALF == 0 {
                    prefetch();
                }
                let first = (slice * NR + PANEL) * product_rows(SLICES);
                if rescaling > top + first {
                    if const { M::BLOCKS > 1 && !matches!(R::EXTRA, Extra::Power) } {
                        rescaler.add_partly::<M, R>(HALF, first, partial, sums);
                    } else {
                        rescaler.add::<M, R, GAINS>(HALF, first..first + product_rows(SLICES), sums);
                    }
                }
            });
        });
    }
}
