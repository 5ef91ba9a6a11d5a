//! The microkernel. One iteration multiplies a panel, stores the dot products of the iteration
//! before just ahead of their tiles' next use, and rescales those of the iteration before that.

use bytemuck::{Zeroable, must_cast_ref, must_cast_slice_mut};

use super::planes::{PLANE_LINES, SLICE_LINES, SLICES};
use crate::kernels::amx::method::{Heights, State, Sums, TileCall, TileMethod, clear};
use crate::kernels::amx::prefetch::NextPass;
use crate::kernels::amx::prepare::RESCALED_ROWS;
use crate::kernels::amx::tiles::{SplitInt16, TILE_M, TileSums, Tiles, each_tile};
use crate::kernels::amx::{MR, NR, TileLanes};
use crate::kernels::vector::{LANES, unroll};
use crate::quant::{Line, MAX_SUB_BLOCKS};

/// Rows that are rescaled after each tile product.
const PRODUCT_ROWS: usize = TILE_M / (2 * SLICES);
const _: () = assert!(RESCALED_ROWS.is_multiple_of(PRODUCT_ROWS));

const MAX_PAIRS: usize = MAX_SUB_BLOCKS / 2;

#[derive(Zeroable)]
pub(crate) struct Pending {
    steps: usize,
    stages: [Stage; 2],
}

/// What rescaling needs of a step. It is a copy, since the weights may be gone by then.
#[derive(Clone, Copy, Zeroable)]
struct Stage {
    rows: usize,
    place: usize,
    /// What precedes the slices of each half, and what follows the planes of each panel.
    x: [[Line; 1 + MAX_PAIRS]; 2],
    weights: [[Line; 2 + MAX_PAIRS]; NR],
}

impl Stage {
    #[inline(always)]
    fn fill<const PAIRS: usize>(
        &mut self,
        x: [&[u32]; 2],
        pair: &[Line],
        rows: usize,
        place: usize,
    ) {
        (self.rows, self.place) = (rows, place);
        for (side, panel) in pair.chunks_exact(2 * PLANE_LINES + 2 + PAIRS).enumerate() {
            must_cast_slice_mut(&mut self.x[side][..1 + PAIRS])
                .copy_from_slice(&x[side][..TILE_M * (1 + PAIRS)]);
            self.weights[side][..2 + PAIRS].copy_from_slice(&panel[2 * PLANE_LINES..]);
        }
    }
}

#[inline(always)]
pub(super) fn run<M: TileMethod<Shape = SplitInt16, Pending = Pending>, const PAIRS: usize>(
    lanes: M::Lanes,
    state: &mut State<'_, M>,
    call: TileCall<'_>,
    next_pass: &mut NextPass<'_, M::Lanes>,
) {
    let TileCall { weights, x, rows, place, is_first, is_last } = call;
    let State { tiles, sums, ring: [left, right, ..], pending: Pending { steps, stages } } = state;
    let (words, lines) = (TILE_M * M::WORDS, M::LINES);
    if is_first {
        clear(&mut sums[place], rows.next_multiple_of(PRODUCT_ROWS));
    }
    let (mut dots, mut other_dots) = (left, right);
    for (step, x) in x[0].chunks_exact(words).zip(x[1].chunks_exact(words)).enumerate() {
        let (x, pair) = ([x.0, x.1], &weights[step * NR * lines..][..NR * lines]);
        stages[*steps % 2].fill::<PAIRS>(x, pair, rows, place);
        *steps += 1;
        let earlier = &stages[*steps % 2];
        for (panel, planes) in pair.chunks_exact(lines).enumerate() {
            let rescaler = Rescaler::<M::Lanes, PAIRS>::new(lanes, earlier, panel, dots);
            let iteration = Iteration { tiles, x, planes, dots: other_dots, rescaler };
            let (sums, storing) = (&mut sums[earlier.place][panel], [earlier.rows, rows][panel]);
            // The usual iteration has nothing left to decide.
            if rows == MR && earlier.rows == MR {
                iteration.take(Heights::WHOLE, sums, next_pass);
            } else {
                iteration.take(
                    Heights { loading: rows, storing, rescaling: earlier.rows },
                    sums,
                    next_pass,
                );
            }
            std::mem::swap(&mut dots, &mut other_dots);
        }
        next_pass.prefetch_rows();
        if is_last {
            M::unpack_next(lanes, next_pass, step, weights);
        }
    }
}

struct Iteration<'a, L: TileLanes, const PAIRS: usize> {
    tiles: &'a Tiles<SplitInt16>,
    x: [&'a [u32]; 2],
    planes: &'a [Line],
    /// Room for those of the iteration before.
    dots: &'a mut Sums,
    rescaler: Rescaler<'a, L, PAIRS>,
}

impl<L: TileLanes, const PAIRS: usize> Iteration<'_, L, PAIRS> {
    #[inline(always)]
    fn take(self, heights: Heights, sums: &mut [TileSums; 2], next_pass: &mut NextPass<'_, L>) {
        let (Self { tiles, x, planes, dots, rescaler }, Heights { loading, storing, rescaling }) =
            (self, heights);
        unroll!(slice < 4 => {
            next_pass.prefetch_weights(1);
            each_tile!(HALF, PLANE => {
                let top = HALF * TILE_M;
                if PLANE == 0 && loading > top {
                    tiles.load_x::<HALF>(&x[HALF][TILE_M * (1 + PAIRS + slice * LANES)..]);
                }
                if HALF == 0 {
                    tiles.load_weights::<PLANE>(&planes[PLANE * PLANE_LINES + slice * SLICE_LINES..]);
                }
                if slice == 0 && storing > top {
                    tiles.store_sums::<HALF, PLANE>(&mut dots[PLANE][HALF]);
                }
                if loading > top {
                    if slice == 0 {
                        tiles.zero_sums::<HALF, PLANE>();
                    }
                    tiles.multiply::<HALF, PLANE>();
                }
                let first = (2 * slice + PLANE) * PRODUCT_ROWS;
                if rescaling > top + first {
                    for (row, sum) in (first..).zip(&mut sums[HALF][first..][..PRODUCT_ROWS]) {
                        rescaler.add(HALF, row, sum);
                    }
                }
            });
        });
    }
}

/// A panel's dot products, and its factors in registers.
struct Rescaler<'a, L: TileLanes, const PAIRS: usize> {
    lanes: L,
    scale: L::Floats,
    offset: L::Floats,
    sub_offsets: [L::Ints; PAIRS],
    stage: &'a Stage,
    dots: &'a Sums,
}

impl<'a, L: TileLanes, const PAIRS: usize> Rescaler<'a, L, PAIRS> {
    #[inline(always)]
    fn new(lanes: L, stage: &'a Stage, panel: usize, dots: &'a Sums) -> Self {
        let [scale, offset, lines @ ..] = &stage.weights[panel];
        let mut sub_offsets = [lanes.splat(0); PAIRS];
        for (out, line) in sub_offsets.iter_mut().zip(lines) {
            *out = lanes.load(line);
        }
        let (scale, offset) = (lanes.load_line(scale), lanes.load_line(offset));
        Self { lanes, scale, offset, sub_offsets, stage, dots }
    }

    /// The recipe of `scalar/int8.rs` for one row, from the dot products of the two planes on.
    #[inline(always)]
    fn add(&self, half: usize, row: usize, sum: &mut Line) {
        let (lanes, [low, high]) = (self.lanes, self.dots);
        let x: &[u32; TILE_M * (1 + MAX_PAIRS)] = must_cast_ref(&self.stage.x[half]);
        let high = lanes.byte_up(lanes.load(&high[half][row]));
        let dot = lanes.convert(lanes.add_ints(high, lanes.load(&low[half][row])));
        let mut term = lanes.mul_add(dot, self.scale, lanes.splat_f32(0.0));
        if PAIRS > 0 {
            let mut total = lanes.splat(0);
            for (index, &sub_offsets) in self.sub_offsets.iter().enumerate() {
                let code_sums = lanes.splat(x[TILE_M + row * PAIRS + index]);
                total = lanes.add_dot_halves(total, sub_offsets, code_sums);
            }
            term = lanes.mul_add(lanes.convert(total), self.offset, term);
        }
        let x_scale = lanes.splat_f32(f32::from_bits(x[row]));
        lanes.store_line(lanes.mul_add(term, x_scale, lanes.load_line(sum)), sum);
    }
}
