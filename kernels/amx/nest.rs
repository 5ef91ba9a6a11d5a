//! The loop nest of every tile kernel.
//!
//! ```text
//! for each stretch of K                  its X stays in L2
//!     for each pair of panels            a pass: its unpacked weights stay in L1
//!         for each tile of 32 rows       a visit: sums are in scratch between stretches
//!             for each step              tile products, and a share of the chores
//! ```
//!
//! If all of X stays in L2, the two outer loops change places, and weights are read in order.

use std::ops::Range;

use bytemuck::{Zeroable, cast_slice_mut};

use super::chores::{Chores, Piece, Stream};
use super::method::{LAG, RING, Sums, TileMethod, Visit, Work};
use super::store::store;
use super::tiles::{TILE_M, Tiles};
use super::{PANELS, ROWS, prepare};
use crate::kernels::vector::{LANES, Lanes};
use crate::kernels::{Cpu, Task};
use crate::quant::LINE_BYTES;

const SUMS_LINES: usize = size_of::<Sums>() / LINE_BYTES;

/// The most of X that stays in a 2 MiB L2 without prefetching, while weights and Y stream through.
const RESIDENT_BYTES: usize = 512 << 10;

/// Pairs that are finished one after the other take turns with so many sets of sums.
const LIVE_PAIRS: usize = LAG + 2;

const fn stretch_lines<M: TileMethod>() -> usize {
    M::STRETCH * PANELS * M::LINES
}

pub(super) fn scratch_lines<M: TileMethod>(rows: usize, panels: usize) -> usize {
    stretch_lines::<M>() + (RING + rows.div_ceil(ROWS) * panels.div_ceil(PANELS)) * SUMS_LINES
}

/// The order of a task's passes.
struct Order {
    steps: usize,
    stretches: usize,
    pairs: usize,
    is_by_pair: bool,
}

impl Order {
    fn stretch(&self, index: usize) -> Range<usize> {
        index * self.steps / self.stretches..(index + 1) * self.steps / self.stretches
    }

    /// Past the last pass it has no steps.
    fn piece(&self, pass: usize) -> Piece {
        let (pair, stretch) = match self.is_by_pair {
            _ if pass >= self.stretches * self.pairs => return Piece::default(),
            true => (pass / self.stretches, pass % self.stretches),
            false => (pass % self.pairs, pass / self.pairs),
        };
        Piece { pair, stretch, steps: self.stretch(stretch) }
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
    let Task { activations, weights, mut ending, scratch } = task;
    let (rows, steps) = (ending.y.rows(), M::steps(weights.layout, weights.blocks));
    let (stretches, pairs) = (steps.div_ceil(M::STRETCH), weights.count().div_ceil(PANELS));
    let is_by_pair = stretches == 1 || size_of_val(activations) <= RESIDENT_BYTES;
    let order = Order { steps, stretches, pairs, is_by_pair };

    let (row_tiles, words) = (rows.div_ceil(ROWS), TILE_M * M::WORDS);
    let half_words = TILE_M * prepare::row_words::<M>(weights.layout, weights.blocks);
    let (unpacked, scratch) = scratch.split_at_mut(stretch_lines::<M>());
    let (ring, sums) = cast_slice_mut(scratch).split_first_chunk_mut().expect("scratch has a ring");
    let mut work = Work::<M> { tiles, sums, ring, pending: Zeroable::zeroed() };
    let mut chores = Chores::<M>::new(lanes, weights, steps);
    let (mut now, mut next) = (order.piece(0), order.piece(1));
    chores.fetch(&next, 1);
    chores.prefetch_weights(M::SHARES);
    chores.aim_unpacking(&now);
    chores.unpack_from(0, unpacked);

    let mut unstored = [None::<(usize, usize, usize)>; LAG];
    for pass in 0..=stretches * pairs {
        // One more pass, of single steps without rows, lets the others finish.
        let (later, is_past) = (order.piece(pass + 2), now.steps.is_empty());
        let (visits, count) = if is_past { (LAG, 1) } else { (row_tiles, now.steps.len()) };
        chores.aim_unpacking(&next);
        chores.fetch(&later, visits * count);
        // Each pass asks for its share of the next stretch of X. After the last, the next task
        // probably starts on the same rows.
        let (ahead, x_pace) = if is_by_pair {
            (0, 0)
        } else {
            let upcoming = order.stretch((now.stretch + 1) % stretches);
            let share = (upcoming.len() * M::WORDS).div_ceil(pairs);
            (upcoming.start * words + now.pair * share * LANES, share.div_ceil(count))
        };
        let first_place = if is_by_pair { now.pair % LIVE_PAIRS } else { now.pair } * row_tiles;
        let finishes = now.steps.end == steps;
        let y_pace = if finishes { ROWS.min(rows).div_ceil(count) } else { 0 };
        chores.y = Stream::of_rows(&ending.y, now.pair, y_pace);
        for index in 0..visits {
            let (tile, height) =
                if is_past { (0, 0) } else { (index, ROWS.min(rows - index * ROWS)) };
            let (x, place) = (&activations[2 * tile * half_words..], first_place + tile);
            let apart = if height > TILE_M { half_words } else { 0 };
            chores.x =
                Stream::of_lines(x.as_ptr().wrapping_add(ahead).cast(), apart / LANES, x_pace);
            let x = &x[now.steps.start * words..];
            let visit = Visit {
                weights: &mut unpacked[..count * PANELS * M::LINES],
                x: [&x[..count * words], &x[apart..][..count * words]],
                rows: height,
                place,
                is_first: now.stretch == 0 && !is_past,
                is_last: index + 1 == visits,
            };
            M::multiply(lanes, &mut work, visit, &mut chores);
            if let Some((place, tile, pair)) = unstored[0] {
                store::<M::Lanes>(lanes, &work.sums[place], tile * ROWS, pair, &mut ending);
            }
            unstored = [unstored[1], finishes.then_some((place, tile, now.pair))];
        }
        chores.unpack_from(count, unpacked);
        (now, next) = (next, later);
    }
}
