//! From a step's dot products to what they add to the sums.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::ops::Range;

use bytemuck::{Zeroable, must_cast_mut, must_cast_ref};

use super::{Extra, Rescale};
use crate::kernels::amx::NR;
use crate::kernels::amx::method::{Sums, TileMethod};
use crate::kernels::amx::prepare::RESCALED_ROWS;
use crate::kernels::amx::tiles::TILE_M;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::Line;

/// Rows that are rescaled after each tile product.
pub(super) const fn product_rows(slices: usize) -> usize {
    let rows = TILE_M / (slices * NR);
    assert!(RESCALED_ROWS.is_multiple_of(rows));
    rows
}

/// The most in a step, which then has as many slices.
const BLOCKS: usize = 2;

/// An integer below 2²² in size, added to the bits of this float, is added to its value.
const BIAS: f32 = (3 << 22) as f32;

/// What rescaling needs of a step. It is a copy, since the weights may be gone by then.
#[derive(Clone, Copy, Zeroable)]
pub(super) struct Stage {
    pub rows: usize,
    pub place: usize,
    /// Whether it ends a block of X.
    pub rescales: bool,
    /// For each block, the scales of a half's rows, and their sums of codes.
    x: [[[Line; 2]; BLOCKS]; 2],
    /// For each block, the scales of a panel, and their extras.
    weights: [[[Line; 2]; BLOCKS]; NR],
}

impl Stage {
    #[inline(always)]
    pub fn fill<M: TileMethod, R: Rescale>(
        &mut self,
        x: [&[u32]; 2],
        pair: &[Line],
        rows: usize,
        place: usize,
    ) {
        (self.rows, self.place) = (rows, place);
        for side in 0..2 {
            for block in 0..M::BLOCKS {
                let heads = &x[side][TILE_M * block * M::WORDS / M::BLOCKS..];
                let factors = &pair[(side + 1) * M::LINES - (M::BLOCKS - block) * R::FACTORS..];
                for index in 0..R::FACTORS {
                    let head: &mut [u32; TILE_M] = must_cast_mut(&mut self.x[side][block][index]);
                    head.copy_from_slice(&heads[index * TILE_M..][..TILE_M]);
                    self.weights[side][block][index] = factors[index];
                }
            }
        }
    }
}

/// A block's factors for one panel.
struct Factors<L: Lanes> {
    scale: L::Floats,
    extra: L::Floats,
    /// What takes any [`BIAS`] out again.
    back: L::Floats,
}

/// A step's dot products and factors: those of the weights in registers, and those of X in memory.
pub(super) struct Rescaler<'a, L: Lanes> {
    lanes: L,
    factors: [[Factors<L>; BLOCKS]; NR],
    stage: &'a Stage,
    dots: &'a [Sums],
}

impl<'a, L: Lanes> Rescaler<'a, L> {
    #[inline(always)]
    pub fn new<M: TileMethod, R: Rescale>(lanes: L, stage: &'a Stage, dots: &'a [Sums]) -> Self {
        let [[a, b], [c, d]] = &stage.weights;
        let factors = [
            [Self::load::<R>(lanes, a), Self::load::<R>(lanes, b)],
            [Self::load::<R>(lanes, c), Self::load::<R>(lanes, d)],
        ];
        Self { lanes, factors, stage, dots: &dots[..M::BLOCKS] }
    }

    #[inline(always)]
    fn load<R: Rescale>(lanes: L, [scale, extra]: &[Line; 2]) -> Factors<L> {
        let (scale, extra) = (lanes.load_line(scale), lanes.load_line(extra));
        let back = if R::EXTRA == Extra::Power {
            lanes.mul(scale, lanes.splat_f32(-BIAS))
        } else {
            lanes.splat_f32(0.0)
        };
        Factors { scale, extra, back }
    }

    /// Whether any power of two was too large to be a scale by itself, as no real model's is.
    #[inline(always)]
    pub fn has_gains<R: Rescale>(&self) -> bool {
        if R::EXTRA != Extra::Power {
            return false;
        }
        let mut largest = self.lanes.splat(0);
        for factors in self.factors.as_flattened() {
            largest = self.lanes.max_magnitudes(largest, factors.extra);
        }
        self.lanes.largest([largest; 4])[0] > 1.0
    }

    /// While tiles are in use, conversions share the one port of multiply-adds, and this does not.
    #[inline(always)]
    fn biased(&self, dots: L::Ints) -> L::Floats {
        self.lanes.as_floats(self.lanes.add_ints(dots, self.lanes.splat(BIAS.to_bits())))
    }

    /// As [`add`](Self::add), for blocks that share the scale of X. Their dot products are below 2²².
    #[inline(always)]
    pub fn add_partly<M: TileMethod, R: Rescale>(
        &self,
        half: usize,
        first: usize,
        partial: &mut Sums,
        sums: &mut Sums,
    ) {
        let lanes = self.lanes;
        let mut terms = [[lanes.splat_f32(0.0); NR]; product_rows(BLOCKS)];
        for (row, terms) in (first..).zip(&mut terms) {
            for panel in 0..NR {
                terms[panel] = lanes.load_line(&partial[panel][half][row]);
                for block in 0..M::BLOCKS {
                    let code_sum = lanes.splat_f32(self.stage.x[half][block][1].floats()[row]);
                    let Factors { scale, extra, .. } = self.factors[panel][block];
                    let dot = self.biased(lanes.load(&self.dots[block][panel][half][row]));
                    let mut dot = lanes.sub(dot, lanes.splat_f32(BIAS));
                    if R::EXTRA == Extra::Zero {
                        dot = lanes.mul_add(code_sum, extra, dot);
                    }
                    terms[panel] = lanes.mul_add(dot, scale, terms[panel]);
                    if R::EXTRA == Extra::Offset {
                        terms[panel] = lanes.mul_add(code_sum, extra, terms[panel]);
                    }
                }
            }
        }
        if self.stage.rescales {
            for (row, terms) in (first..).zip(&mut terms) {
                let x_scale = lanes.splat_f32(self.stage.x[half][0][0].floats()[row]);
                for panel in 0..NR {
                    let sum = &mut sums[panel][half][row];
                    lanes.store_line(
                        lanes.mul_add(terms[panel], x_scale, lanes.load_line(sum)),
                        sum,
                    );
                    terms[panel] = lanes.splat_f32(0.0);
                }
            }
        }
        for (row, terms) in (first..).zip(terms) {
            for panel in 0..NR {
                lanes.store_line(terms[panel], &mut partial[panel][half][row]);
            }
        }
    }

    /// The recipe of `scalar/int8.rs`, from the dot products on, for some of a half's rows.
    #[inline(always)]
    pub fn add<M: TileMethod, R: Rescale, const GAINS: bool>(
        &self,
        half: usize,
        rows: Range<usize>,
        sums: &mut Sums,
    ) {
        let lanes = self.lanes;
        for row in rows {
            let mut totals =
                [lanes.load_line(&sums[0][half][row]), lanes.load_line(&sums[1][half][row])];
            for block in 0..M::BLOCKS {
                let [scales, code_sums]: &[[f32; LANES]; 2] =
                    must_cast_ref(&self.stage.x[half][block]);
                let (x_scale, code_sum) =
                    (lanes.splat_f32(scales[row]), lanes.splat_f32(code_sums[row]));
                for panel in 0..NR {
                    let Factors { scale, extra, back } = self.factors[panel][block];
                    let dot = lanes.load(&self.dots[block][panel][half][row]);
                    let mut term = if R::EXTRA == Extra::Power {
                        self.biased(dot)
                    } else {
                        lanes.convert(dot)
                    };
                    if R::EXTRA == Extra::Zero {
                        term = lanes.mul_add(code_sum, extra, term);
                    }
                    term = lanes.mul_add(term, scale, back);
                    let gains = GAINS && R::EXTRA == Extra::Power;
                    let x_scale = if gains { lanes.mul(x_scale, extra) } else { x_scale };
                    totals[panel] = lanes.mul_add(term, x_scale, totals[panel]);
                }
            }
            lanes.store_line(totals[0], &mut sums[0][half][row]);
            lanes.store_line(totals[1], &mut sums[1][half][row]);
        }
    }
}
