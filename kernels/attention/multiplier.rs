//! The two products of attention for many queries, with a lane for each query.
//!
//! ```text
//! logits[key]   = Σ over d    of  K[key][d] · Q[d]           Q[d], logits[key], weights[key] and
//! sums[d]      += Σ over keys of  V[key][d] · weights[key]   sums[d] are lines of sixteen queries
//! ```
//!
//! K and V are only ever broadcast, so neither is transposed, and one register tile serves both.

use std::marker::PhantomData;
use std::ops::Range;

use super::entry::BLOCK;
use super::stored::{Ahead, Steps, widen};
use crate::kernels::Cpu;
use crate::kernels::vector::bf16::Bf16Lanes;
use crate::kernels::vector::{LANES, Lanes, unroll, with_height};
use crate::quant::Line;
use crate::types::{Backend, Features, Heads, Precision};

/// Sixteen lines: a unit of sixteen queries.
pub(crate) type Square = [Line; LANES];

/// One unit of each key of a block, or of each value. The spare line keeps a row's units out of
/// each other's cache sets.
pub(super) type Column = [Line; BLOCK + 1];

/// Widens these `rows` of a block, which start at its key `start`.
#[inline(always)]
pub(super) fn widen_block<L: Lanes>(
    lanes: L,
    heads: &Heads<'_>,
    rows: &[&[u8]],
    start: usize,
    out: &mut [Column],
) {
    let (units, steps) = (out.len(), Steps { row: 1, unit: BLOCK + 1 });
    widen(lanes, heads.format, rows, units, &mut out.as_flattened_mut()[start..], steps);
}

/// A block, and some *vectors* of sixteen queries. Each vector's squares follow each other.
pub(crate) struct Operands<'a> {
    /// A column for each unit. With [`Multiplier::PAIRS`], a column of K has two units, and a line of
    /// V two keys.
    pub block: &'a [Column],
    /// The keys that count, in whole [`Multiplier::KEYS`].
    pub keys: Range<usize>,
    pub vectors: usize,
}

/// Rows to ask for between tiles.
pub(crate) struct Prefetcher {
    pub ahead: [Ahead; 2],
    pub rows: Range<usize>,
}

impl Prefetcher {
    #[inline(always)]
    pub fn step<L: Lanes>(&mut self, lanes: L, rows: usize) {
        for row in self.rows.by_ref().take(rows) {
            self.ahead[0].prefetch(lanes, row);
            self.ahead[1].prefetch(lanes, row);
        }
    }
}

type Ints<M> = <<M as Multiplier>::Lanes as Lanes>::Ints;
type Floats<M> = <<M as Multiplier>::Lanes as Lanes>::Floats;

pub(crate) trait Multiplier {
    type Lanes: Lanes;

    const BACKEND: Backend = Self::Lanes::BACKEND;
    const NEEDS: Features = Self::Lanes::NEEDS;
    const PRECISION: Precision;
    /// Whether a lane of an operand holds two bf16 values, in place of one f32.
    const PAIRS: bool = matches!(Self::PRECISION, Precision::Bf16);
    /// The most vectors that it takes at a time.
    const VECTORS: usize;
    const KEYS: usize = LANES;

    /// # Safety
    ///
    /// While it lives, nothing else may configure this thread's tiles.
    unsafe fn new(cpu: Cpu) -> Self;

    /// Two lines of floats as one of pairs.
    fn pair(_: Self::Lanes, _: Floats<Self>, _: Floats<Self>) -> Ints<Self> {
        unreachable!("only pairs are paired")
    }

    /// Readies the first sixteen lines of these columns, which are queries as floats, to be transposed.
    #[inline(always)]
    fn convert_queries(&self, _: Self::Lanes, _: &mut [Column]) {}

    /// Reads these `rows` of a block, which start at its key `start`.
    #[inline(always)]
    fn load_keys(
        &self,
        lanes: Self::Lanes,
        k: &Heads<'_>,
        rows: &[&[u8]],
        start: usize,
        out: &mut [Column],
    ) {
        widen_block(lanes, k, rows, start, out);
    }

    /// Readies sixteen lines of V's pairs.
    #[inline(always)]
    fn arrange_values(_: Self::Lanes, _: &mut Square) {}

    fn multiply_keys(
        &self,
        lanes: Self::Lanes,
        operands: Operands<'_>,
        queries: &[Square],
        logits: &mut [[Line; BLOCK]],
        prefetcher: &mut Prefetcher,
    );

    /// Multiplies the sums by their vector's `decays`, and adds the block's.
    fn add_values(
        &self,
        lanes: Self::Lanes,
        operands: Operands<'_>,
        weights: &[[Line; BLOCK]],
        decays: &[Line],
        sums: &mut [Square],
        prefetcher: &mut Prefetcher,
    );
}

/// Tiles of `MR` keys or places by `NR` vectors, in registers.
pub(crate) struct InF32<L, const MR: usize, const NR: usize>(PhantomData<L>);
pub(crate) struct InPairs<L, const MR: usize, const NR: usize>(PhantomData<L>);

/// The part of a [`Multiplier`] that works in registers, given its multiply-add.
macro_rules! in_registers {
    (|$lanes:ident, $sum:ident, $a:ident, $b:ident| $multiply_add:expr) => {
        type Lanes = L;

        const VECTORS: usize = NR;

        unsafe fn new(_: Cpu) -> Self {
            Self(PhantomData)
        }

        #[inline(never)]
        fn multiply_keys(&self, $lanes: L, operands: Operands<'_>, queries: &[Square], logits: &mut [[Line; BLOCK]], prefetcher: &mut Prefetcher) {
            $lanes.enter(
                #[inline(always)]
                move || {
                    with_height!(WIDTH = operands.vectors, below NR + 1 => {
                        multiply_keys::<L, MR, WIDTH>($lanes, #[inline(always)] |$sum, $a, $b| $multiply_add, operands, queries, logits, prefetcher)
                    })
                },
            );
        }

        #[inline(never)]
        fn add_values(&self, $lanes: L, operands: Operands<'_>, weights: &[[Line; BLOCK]], decays: &[Line], sums: &mut [Square], prefetcher: &mut Prefetcher) {
            let shift = u32::from(Self::PAIRS);
            let operands = Operands { keys: operands.keys.start >> shift..operands.keys.end >> shift, ..operands };
            $lanes.enter(
                #[inline(always)]
                move || {
                    with_height!(WIDTH = operands.vectors, below NR + 1 => {
                        add_values::<L, MR, WIDTH>($lanes, #[inline(always)] |$sum, $a, $b| $multiply_add, operands, weights, decays, sums, prefetcher)
                    })
                },
            );
        }
    };
}

impl<L: Lanes, const MR: usize, const NR: usize> Multiplier for InF32<L, MR, NR> {
    const PRECISION: Precision = Precision::F32;

    in_registers!(|lanes, sum, a, b| lanes.pin(lanes.mul_add(
        lanes.as_floats(a),
        lanes.as_floats(b),
        sum
    )));
}

impl<L: Bf16Lanes, const MR: usize, const NR: usize> Multiplier for InPairs<L, MR, NR> {
    const PRECISION: Precision = Precision::Bf16;

    #[inline(always)]
    fn pair(lanes: L, first: L::Floats, second: L::Floats) -> L::Ints {
        lanes.pair_halves(lanes.to_bf16(first, second))
    }

    in_registers!(|lanes, sum, a, b| lanes.dot_pairs(sum, a, b));
}

/// The microkernel: each of `MR` words times each of `NR` lines.
#[inline(always)]
fn add_products<L: Lanes, const MR: usize, const NR: usize>(
    lanes: L,
    multiply_add: &impl Fn(L::Floats, L::Ints, L::Ints) -> L::Floats,
    word: impl Fn(usize) -> [u8; 4],
    lines: [&Line; NR],
    sums: &mut [[L::Floats; NR]; MR],
) {
    let mut vectors = [lanes.splat(0); NR];
    for (vector, line) in vectors.iter_mut().zip(lines) {
        *vector = lanes.load(line);
    }
    unroll!(row < MR => {
        let word = lanes.splat(u32::from_ne_bytes(word(row)));
        for (sum, vector) in sums[row].iter_mut().zip(vectors) {
            *sum = multiply_add(*sum, word, vector);
        }
    });
}

#[inline(always)]
fn multiply_keys<L: Lanes, const MR: usize, const NR: usize>(
    lanes: L,
    multiply_add: impl Fn(L::Floats, L::Ints, L::Ints) -> L::Floats,
    Operands { block, keys, .. }: Operands<'_>,
    queries: &[Square],
    logits: &mut [[Line; BLOCK]],
    prefetcher: &mut Prefetcher,
) {
    for first in keys.step_by(MR) {
        prefetcher.step(lanes, MR / 4);
        let mut sums = [[lanes.splat_f32(0.0); NR]; MR];
        for (unit, column) in block.iter().enumerate() {
            let keys = &column[first..first + MR];
            let squares: [_; NR] =
                std::array::from_fn(|vector| &queries[vector * block.len() + unit]);
            for place in 0..LANES {
                let lines = squares.map(|square| &square[place]);
                add_products(lanes, &multiply_add, |key| keys[key].0[place], lines, &mut sums);
            }
        }
        for (vector, logits) in logits[..NR].iter_mut().enumerate() {
            for (line, sums) in logits[first..first + MR].iter_mut().zip(&sums) {
                lanes.store_line(sums[vector], line);
            }
        }
    }
}

#[inline(always)]
fn add_values<L: Lanes, const MR: usize, const NR: usize>(
    lanes: L,
    multiply_add: impl Fn(L::Floats, L::Ints, L::Ints) -> L::Floats,
    Operands { block, keys, .. }: Operands<'_>,
    weights: &[[Line; BLOCK]],
    decays: &[Line],
    sums: &mut [Square],
    prefetcher: &mut Prefetcher,
) {
    let (weights, keys) = (&weights[..NR], keys.start..keys.end.min(BLOCK));
    for (unit, column) in block.iter().enumerate() {
        for tile in 0..LANES / MR {
            prefetcher.step(lanes, MR / 4);
            let mut block_sums = [[lanes.splat_f32(0.0); NR]; MR];
            for key in keys.clone() {
                let words = &column[key].0.as_chunks::<MR>().0[tile];
                let lines = std::array::from_fn(|vector| &weights[vector][key]);
                add_products(lanes, &multiply_add, |place| words[place], lines, &mut block_sums);
            }
            for (vector, decay) in decays[..NR].iter().enumerate() {
                let lines = &mut sums[vector * block.len() + unit].as_chunks_mut::<MR>().0[tile];
                for (line, block_sums) in lines.iter_mut().zip(&block_sums) {
                    let sum = lanes.mul_add(
                        lanes.load_line(line),
                        lanes.load_line(decay),
                        block_sums[vector],
                    );
                    lanes.store_line(sum, line);
                }
            }
        }
    }
}
