//! The loop nest of every tile kernel.
//!
//! ```text
//! for each KC of K                    its X stays in L2, and the next is prefetched from L3
//!     for each pair of panels         a pass: its unpacked weights stay in L1
//!         for each tile of 32 rows    a call of the method: sums are in scratch from one KC to the next
//!             for each step           tile products, and a share of the work for the next pass
//! ```
//!
//! If all of X stays in L2, the two outer loops change places, and weights are read in order.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use super::method::{LAG, RING, State, Sums, TileCall, TileMethod};
use super::prefetch::{NextPass, Pass, Stream};
use super::store::store;
use super::tiles::{TILE_M, Tiles};
use super::{MR, NR, prepare};
use crate::kernels::vector::int8::outliers::{self, add_outliers};
use crate::kernels::vector::{LANES, Lanes};
use crate::kernels::{Cpu, Task};
use crate::quant::{LINE_BYTES, Layout, Line};

const SUMS_LINES: usize = size_of::<Sums>() / LINE_BYTES;

/// Pairs that are finished one after the other rotate through so many sets of sums.
const LIVE_PAIRS: usize = LAG + 2;

/// The steps in a KC.
fn kc_steps<M: TileMethod>(layout: Layout, kc_lines: usize) -> usize {
    let unit = M::steps_per_rescale(layout);
    (kc_lines / (NR * M::LINES * unit)).max(1) * unit
}

pub(super) fn scratch_lines<M: TileMethod>(
    layout: Layout,
    kc_lines: usize,
    rows: usize,
    panels: usize,
) -> usize {
    kc_steps::<M>(layout, kc_lines) * NR * M::LINES
        + (RING + rows.div_ceil(MR) * panels.div_ceil(NR)) * SUMS_LINES
}

/// The order of a task's passes.
struct Order {
    steps: usize,
    /// A KC starts at a multiple of so many.
    unit: usize,
    kc_count: usize,
    pairs: usize,
    is_by_pair: bool,
}

impl Order {
    fn kc(&self, index: usize) -> Range<usize> {
        let start =
            |index: usize| index * self.steps.div_ceil(self.unit) / self.kc_count * self.unit;
        start(index)..start(index + 1).min(self.steps)
    }

    /// Past the last pass it has no steps.
    fn pass(&self, pass: usize) -> Pass {
        let (pair, kc) = match self.is_by_pair {
            _ if pass >= self.kc_count * self.pairs => return Pass::default(),
            true => (pass / self.kc_count, pass % self.kc_count),
            false => (pass % self.pairs, pass / self.pairs),
        };
        Pass { pair, kc, steps: self.kc(kc) }
    }
}

pub(super) fn multiply<M: TileMethod>(cpu: Cpu, task: Task<'_>) {
    // SAFETY: only this kernel runs until the function returns, and it configures tiles only here.
    let (lanes, tiles) = (M::Lanes::new(cpu), unsafe { Tiles::new(cpu) });
    lanes.enter(
        #[inline(always)]
        || run::<M>(lanes, &tiles, task),
    );
}

#[inline(always)]
fn run<M: TileMethod>(lanes: M::Lanes, tiles: &Tiles<M::Shape>, task: Task<'_>) {
    let Task { activations, weights, mut epilogue, params, scratch } = task;
    let kc_steps = kc_steps::<M>(weights.layout, params.kc_lines);
    let (rows, steps) = (epilogue.y.rows(), M::steps(weights.layout, weights.blocks));
    let (kc_count, pairs) = (steps.div_ceil(kc_steps), weights.count().div_ceil(NR));
    let is_by_pair = kc_count == 1 || size_of_val(activations) <= params.resident_bytes;
    let order =
        Order { steps, unit: M::steps_per_rescale(weights.layout), kc_count, pairs, is_by_pair };

    let (row_tiles, words) = (rows.div_ceil(MR), TILE_M * M::WORDS);
    let half_words = TILE_M * prepare::row_words::<M>(weights.layout, weights.blocks);
    let (unpacked, scratch) = scratch.split_at_mut(kc_steps * NR * M::LINES);
    let (ring, sums) = cast_slice_mut(scratch).split_first_chunk_mut().expect("scratch has a ring");
    if const { M::PRECISION.rounds_to_int8() && M::BLOCKS > 1 } {
        bytemuck::write_zeroes(&mut ring[RING - 1]);
    }
    let mut state = State::<M> { tiles, sums, ring, pending: Zeroable::zeroed() };
    let mut next_pass = NextPass::new(lanes, weights, steps);
    let (mut now, mut next) = (order.pass(0), order.pass(1));
    next_pass.fetch(&next, M::SHARES);
    next_pass.prefetch_weights(M::SHARES);
    next_pass.aim_unpacking(&now);
    unpack_rest::<M>(lanes, &next_pass, 0, unpacked);

    let mut unstored = [None::<(usize, usize, usize)>; LAG];
    for pass in 0..=kc_count * pairs {
        // One more pass, of single steps without rows, lets the others finish.
        let (later, is_past) = (order.pass(pass + 2), now.steps.is_empty());
        let (calls, count) = if is_past { (LAG, 1) } else { (row_tiles, now.steps.len()) };
        next_pass.aim_unpacking(&next);
        next_pass.fetch(&later, calls * count * M::SHARES);
        // Each pass asks for its share of the next KC of X. After the last, the next task
        // probably starts on the same rows.
        let (ahead, x_pace) = if is_by_pair {
            (0, 0)
        } else {
            let upcoming = order.kc((now.kc + 1) % kc_count);
            let share = (upcoming.len() * M::WORDS).div_ceil(pairs);
            (upcoming.start * words + now.pair * share * LANES, share.div_ceil(count))
        };
        let first_place = if is_by_pair { now.pair % LIVE_PAIRS } else { now.pair } * row_tiles;
        let finishes = now.steps.end == steps;
        let y_pace = if finishes { MR.min(rows).div_ceil(count) } else { 0 };
        next_pass.y = Stream::of_rows(&epilogue.y, now.pair, y_pace);
        for index in 0..calls {
            let (tile, height) = if is_past { (0, 0) } else { (index, MR.min(rows - index * MR)) };
            let (x, place) = (&activations[2 * tile * half_words..], first_place + tile);
            let gap = if height > TILE_M { half_words } else { 0 };
            next_pass.x =
                Stream::of_lines(x.as_ptr().wrapping_add(ahead).cast(), gap / LANES, x_pace);
            let x = &x[now.steps.start * words..];
            let call = TileCall {
                weights: &mut unpacked[..count * NR * M::LINES],
                x: [&x[..count * words], &x[gap..][..count * words]],
                rows: height,
                place,
                is_first: now.kc == 0 && !is_past,
                is_last: index + 1 == calls,
            };
            M::multiply(lanes, &mut state, call, &mut next_pass);
            if let Some((place, tile, pair)) = unstored[0] {
                if const { M::PRECISION.rounds_to_int8() }
                    && let Some(outliers) = &epilogue.outliers
                {
                    let (rows, panels) =
                        (tile * MR..rows.min((tile + 1) * MR), [pair * NR, pair * NR + 1]);
                    let sums = state.sums[place].as_flattened_mut().as_flattened_mut();
                    add_outliers(
                        lanes,
                        outliers,
                        outliers::Tiles { rows, panels, sums, height: MR },
                    );
                }
                store::<M::Lanes>(lanes, &state.sums[place], tile * MR, pair, &mut epilogue);
            }
            unstored = [unstored[1], finishes.then_some((place, tile, now.pair))];
        }
        unpack_rest::<M>(lanes, &next_pass, count, unpacked);
        (now, next) = (next, later);
    }
}

/// Unpacks the next pass's steps from `first` on, for which this pass had none.
#[inline(never)]
fn unpack_rest<M: TileMethod>(
    lanes: M::Lanes,
    next_pass: &NextPass<'_, M::Lanes>,
    first: usize,
    unpacked: &mut [Line],
) {
    (first..next_pass.next_steps.len())
        .for_each(|step| M::unpack_next(lanes, next_pass, step, unpacked));
}
