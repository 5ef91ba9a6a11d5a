//! The microkernel. After each tile product of one step, it rescales four rows of the step before.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::ops::Range;

use bytemuck::Zeroable;

use super::{Rescale, SLICES};
use crate::kernels::amx::chores::Chores;
use crate::kernels::amx::method::{Pass, Sums, TileMethod};
use crate::kernels::amx::tiles::{TILE_M, Tiles, each_tile};
use crate::kernels::amx::{PANELS, ROWS};
use crate::kernels::vector::{Lanes, unroll};
use crate::quant::{Line, Shift};

/// Rows that are rescaled after each tile product.
const TURN_ROWS: usize = TILE_M / (SLICES * PANELS);

/// One step's operands.
#[derive(Clone, Copy)]
struct Operands<'a, const BLOCKS: usize> {
    blocks: [&'a [u32]; BLOCKS],
    panels: [&'a [Line]; PANELS],
}

#[inline(always)]
pub(super) fn run<M: TileMethod, R: Rescale, const BLOCKS: usize, const HALVES: usize>(
    lanes: M::Lanes,
    tiles: &Tiles,
    pass: Pass<'_>,
    chores: &mut Chores<'_, '_, M>,
) {
    let Pass { step, weights, x, tile_words, sums, is_first, ring } = pass;
    let [dots, earlier_dots, ..] = ring.as_chunks_mut::<BLOCKS>().0 else { unreachable!() };
    let (mut dots, mut earlier_dots) = (dots, earlier_dots);
    let (words, steps) =
        (HALVES * TILE_M * step.words / BLOCKS, weights.len() / (PANELS * step.lines));
    // The step whose dot products are waiting, and its tile of rows.
    let mut waiting: Option<(Operands<'_, BLOCKS>, usize)> = None;
    for index in 0..sums.len() {
        chores.start_tile(index, sums.as_ptr().wrapping_add(index + 1), steps);
        if is_first {
            sums[index] = Zeroable::zeroed();
        }
        let x = x[index * tile_words..].chunks_exact(BLOCKS * words);
        for (x, weights) in x.zip(weights.chunks_exact(PANELS * step.lines)) {
            let operands = Operands {
                blocks: std::array::from_fn(|block| &x[block * words..][..words]),
                panels: std::array::from_fn(|panel| &weights[panel * step.lines..][..step.lines]),
            };
            if let Some((earlier, earlier_index)) = waiting {
                let rescaler = Rescaler::<_, BLOCKS, HALVES>::new::<R>(lanes, earlier);
                let sums = &mut sums[earlier_index];
                multiply::<R, BLOCKS, HALVES>(
                    tiles,
                    operands,
                    dots,
                    #[inline(always)]
                    |turn| {
                        rescaler.add::<R>(
                            turn * TURN_ROWS..(turn + 1) * TURN_ROWS,
                            earlier_dots,
                            sums,
                        )
                    },
                );
                if earlier_index != index {
                    chores.finish_tile(earlier_index, sums);
                }
            } else {
                multiply::<R, BLOCKS, HALVES>(tiles, operands, dots, |_| ());
            }
            waiting = Some((operands, index));
            std::mem::swap(&mut dots, &mut earlier_dots);
            chores.after_step();
        }
    }
    if let Some((last, index)) = waiting {
        let rescaler = Rescaler::<_, BLOCKS, HALVES>::new::<R>(lanes, last);
        rescaler.add::<R>(0..HALVES * TILE_M, earlier_dots, &mut sums[index]);
        chores.finish_tile(index, &sums[index]);
    }
}

/// Takes a step's dot products, and calls `meanwhile` with the number of each tile product.
#[inline(always)]
fn multiply<R: Rescale, const BLOCKS: usize, const HALVES: usize>(
    tiles: &Tiles,
    operands: Operands<'_, BLOCKS>,
    dots: &mut [Sums; BLOCKS],
    mut meanwhile: impl FnMut(usize),
) {
    let (size, slices) = (tiles.depth() / 4, SLICES / BLOCKS);
    unroll!(slice < SLICES => {
        let (block, within) = (slice / slices, slice % slices);
        let x = &operands.blocks[block][HALVES * TILE_M * (R::FACTORS + within * size)..];
        each_tile!(HALF < HALVES, PANEL => {
            if PANEL == 0 {
                tiles.load_x::<HALF>(&x[HALF * TILE_M * size..]);
            }
            if HALF == 0 {
                tiles.load_weights::<PANEL>(&operands.panels[PANEL][slice * size..]);
            }
            if within == 0 {
                tiles.zero_sums::<HALF, PANEL>();
            }
            tiles.add_int8::<HALF, PANEL>();
            meanwhile((slice * HALVES + HALF) * PANELS + PANEL);
            if within + 1 == slices {
                tiles.store_sums::<HALF, PANEL>(&mut dots[block][PANEL][HALF]);
            }
        });
    });
}

/// A step's factors: those of the weights in registers, and those of X in memory.
struct Rescaler<'a, L: Lanes, const BLOCKS: usize, const HALVES: usize> {
    lanes: L,
    /// The scale and the shift.
    factors: [[[L::Floats; 2]; BLOCKS]; PANELS],
    heads: [&'a [u32]; BLOCKS],
}

impl<'a, L: Lanes, const BLOCKS: usize, const HALVES: usize> Rescaler<'a, L, BLOCKS, HALVES> {
    #[inline(always)]
    fn new<R: Rescale>(lanes: L, operands: Operands<'a, BLOCKS>) -> Self {
        let mut factors = [[[lanes.splat_f32(0.0); 2]; BLOCKS]; PANELS];
        for (factors, lines) in factors.iter_mut().zip(operands.panels) {
            let lines = lines[lines.len() - BLOCKS * R::FACTORS..].chunks_exact(R::FACTORS);
            for (factors, lines) in factors.iter_mut().zip(lines) {
                *factors = [lanes.load_line(&lines[0]), lanes.load_line(&lines[R::FACTORS - 1])];
            }
        }
        let heads = operands.blocks.map(|block| &block[..R::FACTORS * HALVES * TILE_M]);
        Self { lanes, factors, heads }
    }

    /// The recipe of `scalar/int8.rs`, from the dot products on.
    #[inline(always)]
    fn add<R: Rescale>(&self, rows: Range<usize>, dots: &[Sums; BLOCKS], sums: &mut Sums) {
        const { assert!(HALVES * TILE_M <= ROWS) };
        let lanes = self.lanes;
        for row in rows {
            let (half, line) = (row / TILE_M, row % TILE_M);
            let mut totals =
                [lanes.load_line(&sums[0][half][line]), lanes.load_line(&sums[1][half][line])];
            for block in 0..BLOCKS {
                let head =
                    |part: usize| f32::from_bits(self.heads[block][part * HALVES * TILE_M + row]);
                let (x_scale, code_sum) =
                    (lanes.splat_f32(head(0)), lanes.splat_f32(head(R::FACTORS - 1)));
                for panel in 0..PANELS {
                    let [scale, shift] = self.factors[panel][block];
                    let mut term = lanes.convert(lanes.load(&dots[block][panel][half][line]));
                    if R::SHIFT == Shift::Zero {
                        term = lanes.mul_add(code_sum, shift, term);
                    }
                    term = lanes.mul_add(term, scale, lanes.splat_f32(0.0));
                    if R::SHIFT == Shift::Offset {
                        term = lanes.mul_add(code_sum, shift, term);
                    }
                    totals[panel] = lanes.mul_add(term, x_scale, totals[panel]);
                }
            }
            lanes.store_line(totals[0], &mut sums[0][half][line]);
            lanes.store_line(totals[1], &mut sums[1][half][line]);
        }
    }
}
