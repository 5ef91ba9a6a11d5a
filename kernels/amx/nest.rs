//! The loop nest of every tile kernel.
//!
//! ```text
//! for each stretch of K                  its X stays in L2
//!     for each pair of panels            a pass: its unpacked weights stay in L1
//!         for each tile of 32 rows       sums in scratch between stretches
//!             for each step              tile products, and a share of the chores
//! ```

use bytemuck::cast_slice_mut;

use super::chores::{Chores, Piece};
use super::method::{Pass, RING, Sums, TileMethod};
use super::tiles::{TILE_M, Tiles};
use super::{PANELS, ROWS, prepare};
use crate::kernels::vector::Lanes;
use crate::kernels::{Cpu, Task};
use crate::quant::LINE_BYTES;

const SUMS_LINES: usize = size_of::<Sums>() / LINE_BYTES;

const fn stretch_lines<M: TileMethod>() -> usize {
    M::STRETCH * PANELS * M::LINES
}

pub(super) fn scratch_lines<M: TileMethod>(rows: usize, panels: usize) -> usize {
    stretch_lines::<M>() + (RING + rows.div_ceil(ROWS) * panels.div_ceil(PANELS)) * SUMS_LINES
}

pub(super) fn multiply<M: TileMethod>(cpu: Cpu, task: Task<'_>) {
    let Task { activations, weights, mut ending, scratch } = task;
    let (steps, pairs) =
        (M::steps(weights.layout, weights.blocks), weights.count().div_ceil(PANELS));
    let stretches = steps.div_ceil(M::STRETCH);
    let stretch = |index: usize| index * steps / stretches..(index + 1) * steps / stretches;
    let piece = |pass: usize| Piece {
        first_panel: pass % pairs * PANELS,
        steps: if pass < stretches * pairs { stretch(pass / pairs) } else { 0..0 },
    };

    let halves = ending.y.rows().div_ceil(TILE_M);
    let (whole, row_tiles) = (halves / 2, halves.div_ceil(2));
    let half_words = TILE_M * prepare::row_words::<M>(weights.layout, weights.blocks);
    let (unpacked, scratch) = scratch.split_at_mut(stretch_lines::<M>());
    let (ring, sums) = cast_slice_mut(scratch).split_first_chunk_mut().expect("scratch has a ring");

    // SAFETY: only this kernel runs until the function returns, and it configures tiles only here.
    let tiles = unsafe { Tiles::new(cpu) };
    let (lanes, words) = (M::Lanes::new(cpu), TILE_M * M::WORDS);
    let mut chores = Chores::<M>::new(lanes, weights, &mut ending, half_words, piece(0));
    chores.unpack_from(0, unpacked);
    for pass in 0..stretches * pairs {
        let (now, pair) = (piece(pass), pass % pairs);
        chores.start_pass(&now, now.steps.end == steps, piece(pass + 1), row_tiles);
        // With one stretch no sums are carried over, so all pairs can share the same ones.
        let sums: &mut [Sums] = &mut sums[if stretches > 1 { pair * row_tiles } else { 0 }..];
        // After the last stretch, the next task probably starts on the same rows.
        let upcoming = stretch((pass / pairs + 1) % stretches);
        let share = (upcoming.len() * words).div_ceil(pairs);
        for (multiply, range) in [
            (M::multiply::<2> as fn(_, &_, Pass<'_>, &mut _), 0..whole),
            (M::multiply::<1>, whole..row_tiles),
        ] {
            if range.is_empty() {
                continue;
            }
            let x = &activations[2 * range.start * half_words..];
            let ahead = x.as_ptr().wrapping_add(upcoming.start * words + pair * share);
            chores.start_rows(range.start, ahead, share.div_ceil(now.steps.len()));
            let pass = Pass {
                weights: &mut unpacked[..now.steps.len() * PANELS * M::LINES],
                x: &x[now.steps.start * words..],
                half_words,
                is_first: now.steps.start == 0,
                last_tile: row_tiles - 1 - range.start,
                sums: &mut sums[range],
                ring,
            };
            multiply(lanes, &tiles, pass, &mut chores);
        }
        chores.unpack_from(now.steps.len(), unpacked);
    }
}
