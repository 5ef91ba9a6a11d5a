//! The microkernel: a pipeline in which nothing waits for the instruction before it.
//!
//! A tile is loaded as soon as its last product is under way, and stored just before it is needed
//! again. So one *turn* loads a step, finishes the products of the step before and stores them,
//! and rescales the step before that: four rows after each product.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::ops::Range;

use bytemuck::Zeroable;

use super::{Extra, Rescale, SLICES};
use crate::kernels::amx::PANELS;
use crate::kernels::amx::chores::Chores;
use crate::kernels::amx::method::{Pass, Sums, TileMethod};
use crate::kernels::amx::tiles::{Shape, TILE_M, Tiles, each_tile};
use crate::kernels::vector::{Lanes, unroll};
use crate::quant::Line;

/// Rows that are rescaled after each tile product.
const PRODUCT_ROWS: usize = TILE_M / (SLICES * PANELS);

/// One step of one tile of rows.
#[derive(Clone, Copy)]
struct Operands<'a, const HALVES: usize> {
    x: [&'a [u32]; HALVES],
    step: usize,
    tile: usize,
}

#[inline(always)]
pub(super) fn run<M: TileMethod, R: Rescale, const HALVES: usize>(
    lanes: M::Lanes,
    tiles: &Tiles<M::Shape>,
    pass: Pass<'_>,
    chores: &mut Chores<'_, '_, M>,
) {
    let Pass { weights, x, half_words, sums, is_first, last_tile, ring } = pass;
    let (dots, rest) = ring.split_at_mut(M::BLOCKS);
    let mut ring = [dots, &mut rest[..M::BLOCKS]];
    let (words, lines) = (TILE_M * M::WORDS, PANELS * M::LINES);
    let steps = weights.len() / lines;
    let (mut multiplying, mut stored): (
        Option<Operands<'_, HALVES>>,
        Option<Operands<'_, HALVES>>,
    ) = (None, None);
    // One more turn than there are steps finishes the last. It loads nothing.
    let (count, mut tile, mut step) = (sums.len() * steps, 0, 0);
    for turn in 0..=count {
        if step == 0 && turn < count {
            chores.start_tile(tile);
            if is_first {
                sums[tile] = Zeroable::zeroed();
            }
        }
        let start = if turn < count { 2 * tile * half_words } else { 0 } + step * words;
        let x = std::array::from_fn(|half| &x[start + half * half_words..][..words]);
        let loading = Operands { x, step, tile };
        let pair = &weights[step * lines..][..lines];
        let [dots, earlier_dots] = &mut ring;
        if let Some(earlier) = stored {
            let rescaler = Rescaler::<M, HALVES>::new::<R>(lanes, earlier, weights);
            let sums = &mut sums[earlier.tile];
            multiply::<M, R, HALVES>(
                tiles,
                loading.x,
                pair,
                dots,
                turn == count,
                #[inline(always)]
                |product| {
                    let rows = product * PRODUCT_ROWS..(product + 1) * PRODUCT_ROWS;
                    rescaler.add::<R>(rows, earlier_dots, sums);
                },
            );
            if multiplying.is_some_and(|later| later.tile != earlier.tile) {
                chores.finish_tile(earlier.tile, sums);
            }
            if earlier.tile == last_tile {
                chores.unpack(earlier.step, weights);
            }
        } else {
            multiply::<M, R, HALVES>(tiles, loading.x, pair, dots, turn == count, |_| ());
        }
        (stored, multiplying) = (multiplying, Some(loading));
        std::mem::swap(dots, earlier_dots);
        if turn < count {
            chores.after_step();
        }
        (tile, step) = if step + 1 == steps { (tile + 1, 0) } else { (tile, step + 1) };
    }
    if let Some(last) = stored {
        let rescaler = Rescaler::<M, HALVES>::new::<R>(lanes, last, weights);
        rescaler.add::<R>(0..HALVES * TILE_M, ring[1], &mut sums[last.tile]);
        chores.finish_tile(last.tile, &sums[last.tile]);
        if last.tile == last_tile {
            chores.unpack(last.step, weights);
        }
    }
}

/// The tile work of a turn: the second slice of the step before, whose `dots` it stores, and the
/// first of these operands, unless it `is_last`. It calls `meanwhile` with the number of each product.
#[inline(always)]
fn multiply<M: TileMethod, R: Rescale, const HALVES: usize>(
    tiles: &Tiles<M::Shape>,
    x: [&[u32]; HALVES],
    pair: &[Line],
    dots: &mut [Sums],
    is_last: bool,
    mut meanwhile: impl FnMut(usize),
) {
    let size = M::Shape::DEPTH / 4;
    let dots = &mut dots[..M::BLOCKS];
    unroll!(slice < SLICES => {
        let (block, within) = (slice * M::BLOCKS / SLICES, slice % (SLICES / M::BLOCKS));
        let start = TILE_M * (block * M::WORDS / M::BLOCKS + R::FACTORS + within * size);
        each_tile!(HALF < HALVES, PANEL => {
            if slice == 1 || M::BLOCKS == SLICES {
                tiles.store_sums::<HALF, PANEL>(&mut dots[block][PANEL][HALF]);
                tiles.zero_sums::<HALF, PANEL>();
            }
            if slice == 0 || !is_last {
                tiles.multiply::<HALF, PANEL>();
            }
            if PANEL + 1 == PANELS && !is_last {
                tiles.load_x::<HALF>(&x[HALF][start..]);
            }
            if HALF + 1 == HALVES && !is_last {
                tiles.load_weights::<PANEL>(&pair[PANEL * M::LINES + slice * size..]);
            }
            meanwhile((slice * HALVES + HALF) * PANELS + PANEL);
        });
    });
}

/// A step's factors: those of the weights in registers, and those of X in memory.
struct Rescaler<'a, M: TileMethod, const HALVES: usize> {
    lanes: M::Lanes,
    /// The scale and the extra of each block of each panel.
    factors: [[[<M::Lanes as Lanes>::Floats; 2]; SLICES]; PANELS],
    x: [&'a [u32]; HALVES],
}

impl<'a, M: TileMethod, const HALVES: usize> Rescaler<'a, M, HALVES> {
    #[inline(always)]
    fn new<R: Rescale>(lanes: M::Lanes, operands: Operands<'a, HALVES>, weights: &[Line]) -> Self {
        let weights = &weights[operands.step * PANELS * M::LINES..][..PANELS * M::LINES];
        let mut factors = [[[lanes.splat_f32(0.0); 2]; SLICES]; PANELS];
        for panel in 0..PANELS {
            for block in 0..M::BLOCKS {
                let lines = &weights[(panel + 1) * M::LINES - (M::BLOCKS - block) * R::FACTORS..];
                factors[panel][block] =
                    [lanes.load_line(&lines[0]), lanes.load_line(&lines[R::FACTORS - 1])];
            }
        }
        Self { lanes, factors, x: operands.x.map(|x| &x[..TILE_M * M::WORDS]) }
    }

    /// The recipe of `scalar/int8.rs`, from the dot products on.
    #[inline(always)]
    fn add<R: Rescale>(&self, rows: Range<usize>, dots: &[Sums], sums: &mut Sums) {
        let (lanes, dots) = (self.lanes, &dots[..M::BLOCKS]);
        for row in rows {
            let (half, line) = (row / TILE_M, row % TILE_M);
            let mut totals =
                [lanes.load_line(&sums[0][half][line]), lanes.load_line(&sums[1][half][line])];
            for block in 0..M::BLOCKS {
                let head = &self.x[half][TILE_M * block * M::WORDS / M::BLOCKS + line..];
                let x_scale = lanes.splat_f32(f32::from_bits(head[0]));
                let code_sum = lanes.splat_f32(f32::from_bits(head[TILE_M * (R::FACTORS - 1)]));
                for panel in 0..PANELS {
                    let [scale, extra] = self.factors[panel][block];
                    let mut term = lanes.convert(lanes.load(&dots[block][panel][half][line]));
                    if R::EXTRA == Extra::Zero {
                        term = lanes.mul_add(code_sum, extra, term);
                    }
                    term = lanes.mul_add(term, scale, lanes.splat_f32(0.0));
                    if R::EXTRA == Extra::Offset {
                        term = lanes.mul_add(code_sum, extra, term);
                    }
                    let x_scale =
                        if R::EXTRA == Extra::Power { lanes.mul(x_scale, extra) } else { x_scale };
                    totals[panel] = lanes.mul_add(term, x_scale, totals[panel]);
                }
            }
            lanes.store_line(totals[0], &mut sums[0][half][line]);
            lanes.store_line(totals[1], &mut sums[1][half][line]);
        }
    }
}
