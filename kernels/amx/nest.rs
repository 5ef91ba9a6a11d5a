//! The loop nest of every tile kernel.
//!
//! ```text
//! for each stretch of K                  its X stays in L2
//!     for each pair of panels            a pass: unpacked during the pass before, and kept in L1
//!         for each tile of 32 rows       sums in scratch between stretches
//!             for each step              tile products, and a share of the chores
//! ```

use std::ops::Range;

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
    2 * stretch_lines::<M>() + (RING + rows.div_ceil(ROWS) * panels.div_ceil(PANELS)) * SUMS_LINES
}

pub(super) fn multiply<M: TileMethod>(cpu: Cpu, task: Task<'_>) {
    let lanes = M::Lanes::new(cpu);
    let Task { activations, weights, mut ending, scratch } = task;
    let (steps, pairs) = (M::steps(weights.layout, weights.blocks), weights.count().div_ceil(PANELS));
    let stretches = steps.div_ceil(M::STRETCH);
    let stretch = |index: usize| index * steps / stretches..(index + 1) * steps / stretches;
    let piece = |pass: usize| {
        let steps: Range<usize> =
            if pass < stretches * pairs { stretch(pass / pairs) } else { 0..0 };
        Piece { first_panel: pass % pairs * PANELS, steps }
    };

    let halves = ending.y.rows().div_ceil(TILE_M);
    let (whole, row_tiles) = (halves / 2, halves.div_ceil(2));
    let half_words = TILE_M * prepare::row_words::<M>(weights.layout, weights.blocks);
    let (mut current, scratch) = scratch.split_at_mut(stretch_lines::<M>());
    let (mut next, scratch) = scratch.split_at_mut(stretch_lines::<M>());
    let (ring, sums) = cast_slice_mut(scratch).split_first_chunk_mut().expect("scratch has a ring");

    let tiles = Tiles::new(cpu);
    Chores::<M>::new(lanes, cpu, &weights, &mut ending, piece(0), current).unpack_rest();
    for pass in 0..stretches * pairs {
        let (Piece { first_panel, steps: now }, pair) = (piece(pass), pass % pairs);
        let mut chores = Chores::<M>::new(lanes, cpu, &weights, &mut ending, piece(pass + 1), next);
        chores.spread_over(row_tiles * now.len(), &piece(pass + 2));
        if now.end == steps {
            chores.store_panels(first_panel, now.len());
        }
        // With one stretch no sums are carried over, so all pairs can share the same ones.
        let sums: &mut [Sums] = &mut sums[if stretches > 1 { pair * row_tiles } else { 0 }..];
        // After the last stretch, the next task probably starts on the same rows.
        let upcoming = stretch((pass / pairs + 1) % stretches);
        for (height, row_tiles) in [(ROWS, 0..whole), (TILE_M, whole..row_tiles)] {
            if row_tiles.is_empty() {
                continue;
            }
            let (x, words) = (&activations[2 * row_tiles.start * half_words..], TILE_M * M::WORDS);
            let share = (upcoming.len() * words).div_ceil(pairs);
            let ahead = x.as_ptr().wrapping_add(upcoming.start * words + pair * share);
            chores.start_rows(row_tiles.start, ahead, share.div_ceil(now.len()), half_words);
            let pass = Pass {
                weights: &current[..now.len() * PANELS * M::LINES],
                x: &x[now.start * words..],
                half_words,
                sums: &mut sums[row_tiles],
                is_first: now.start == 0,
                ring,
            };
            let multiply = if height == ROWS { M::multiply::<2> } else { M::multiply::<1> };
            multiply(lanes, &tiles, pass, &mut chores);
        }
        chores.unpack_rest();
        std::mem::swap(&mut current, &mut next);
    }
}
