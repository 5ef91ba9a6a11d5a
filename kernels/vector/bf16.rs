//! [`Precision::Bf16`]: the float prefill kernel, with two bf16 values in place of each f32.
//!
//! The tile kernel rounds its operands with the same functions.

use std::marker::PhantomData;

use bytemuck::{Zeroable, must_cast_ref};
use half::bf16;

use super::float::{
    Factors, Source, add_blocks, cut, for_each_unit, load_totals, store_totals, with_source,
};
use super::macros::unroll;
use super::method::{Block, Partial, RowWords, Sums, accumulators};
use super::{Decode, Family, LANES, Lanes, Method, Prefetcher, Unpack};
use crate::kernels::Class;
use crate::quant::{Codes, Layout, Line, PanelBlock, Panels, ScaleType, Table, UNIT_LEN};
use crate::types::Precision;

/// Pairs of values in a unit.
pub(crate) const UNIT_PAIRS: usize = UNIT_LEN / 2;

/// Lanes that have AVX512-BF16. All of it takes subnormals for zero, and gives none.
pub(crate) trait Bf16Lanes: Lanes {
    /// The 32 values in order, rounded to nearest even.
    fn to_bf16(self, first: Self::Floats, second: Self::Floats) -> Self::Ints;
    /// Of 32 values of 16 bits, lane `i` gets number `i`, then number `16 + i`.
    fn pair_halves(self, ints: Self::Ints) -> Self::Ints;
    /// Two multiply-adds in each lane: of the second values, and then of the first.
    fn dot_pairs(self, sum: Self::Floats, a: Self::Ints, b: Self::Ints) -> Self::Floats;
}

/// Keeps a finite value from rounding to infinity. One that is not finite becomes NaN.
#[inline(always)]
fn saturate<L: Lanes>(lanes: L, values: L::Floats) -> L::Floats {
    let largest = bf16::MAX.to_f32_const();
    lanes.mul_add(values, lanes.splat_f32(0.0), lanes.clamp(values, -largest, largest))
}

/// Two units of activations, rounded and in order.
#[inline(always)]
pub(crate) fn round_units<L: Bf16Lanes>(lanes: L, units: [&[f32; LANES]; 2]) -> [u32; LANES] {
    let first = saturate(lanes, lanes.load_f32(units[0]));
    let second = saturate(lanes, lanes.load_f32(units[1]));
    let mut line = Line::zeroed();
    lanes.store(lanes.to_bf16(first, second), &mut line);
    *must_cast_ref(&line)
}

/// The weights at places `2 · pair` and `2 · pair + 1` of `lines`, rounded.
#[inline(always)]
pub(crate) fn weight_pair<L: Bf16Lanes, S: Source>(
    lanes: L,
    layout: Layout,
    table: &L::Table,
    factors: &Factors<L>,
    lines: &[Line],
    pair: usize,
) -> L::Ints {
    let per_line = S::CODES.per_line();
    let (first, second) = (2 * pair, 2 * pair + 1);
    if S::CODES == Codes::Bf16 {
        return lanes.load(&lines[pair]);
    }
    let mut even = S::weight(lanes, table, factors, &lines[first / per_line], first % per_line);
    let mut odd = S::weight(lanes, table, factors, &lines[second / per_line], second % per_line);
    // A small integer times an f16 is far from the largest bf16.
    let is_small = layout.scale == ScaleType::F16 && layout.folds_zero;
    if matches!(S::CODES, Codes::Indices | Codes::F32) || S::CODES.are_integers() && !is_small {
        (even, odd) = (saturate(lanes, even), saturate(lanes, odd));
    }
    lanes.pair_halves(lanes.to_bf16(even, odd))
}

pub(crate) struct Pairs<L>(PhantomData<L>);

impl<L: Bf16Lanes> Family for Pairs<L> {
    type Lanes = L;
    type Method = Self;

    const CLASS: Class = Class::Dequantized;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        layout
    }
}

impl<L: Bf16Lanes> Method for Pairs<L> {
    type Lanes = L;

    const PRECISION: Precision = Precision::Bf16;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        cut(layout)
    }

    #[inline(always)]
    fn block_words(layout: Layout) -> usize {
        layout.block_len / 2
    }

    #[inline(always)]
    fn prepare_block(lanes: L, _: i32, Block { units, .. }: Block<'_>, mut out: RowWords<'_>) {
        for (index, unit) in units.iter().enumerate() {
            let words = round_units(lanes, [unit; 2]);
            out.part(index * UNIT_PAIRS, UNIT_PAIRS).copy_from_slice(&words[..UNIT_PAIRS]);
        }
    }

    const PADS: bool = false;

    #[inline(always)]
    fn unpacked_lines(layout: Layout) -> usize {
        layout.block_len / 2
    }

    #[inline(always)]
    fn add_unpacked<'a, const MR: usize, const NR: usize>(
        lanes: L,
        _: Layout,
        blocks: impl ExactSizeIterator<Item = (&'a [u32], &'a [Line])>,
        next_tile: usize,
        sums: &mut Sums<MR, NR>,
    ) {
        add_blocks(
            lanes,
            blocks,
            next_tile,
            sums,
            #[inline(always)]
            |sum, x, weights| lanes.dot_pairs(sum, x, weights),
        );
    }
}

impl<L: Bf16Lanes> Unpack for Pairs<L> {
    fn unpack<const NR: usize>(
        lanes: L,
        &Panels { layout, table, .. }: &Panels<'_>,
        panels: &[&[Line]; NR],
        first: usize,
        out: &mut [Line],
    ) {
        with_source!(layout, S => dequantize::<L, S, NR>(lanes, layout, table, panels, first, out));
    }
}

/// BF16 weights, whose lines are operands as they are packed.
pub(crate) struct PackedPairs<L>(PhantomData<L>);

impl<L: Bf16Lanes> Family for PackedPairs<L> {
    type Lanes = L;
    type Method = Pairs<L>;

    const CLASS: Class = Class::Half;

    #[inline(always)]
    fn known(_: Layout) -> Layout {
        Layout::dense(Codes::Bf16)
    }
}

impl<L: Bf16Lanes> Decode for PackedPairs<L> {
    const ACCUMULATORS: usize = accumulators::<L>() * 3 / 2;

    #[inline(always)]
    fn add_packed<const MR: usize, const NR: usize>(
        lanes: L,
        _: Layout,
        prefetcher: Prefetcher,
        _: &L::Table,
        weights: &[PanelBlock<'_>; NR],
        x: &[u32],
        (sums, _): (&mut Sums<MR, NR>, Partial<'_, MR>),
    ) {
        let mut totals = load_totals(lanes, sums);
        for (unit, x) in x.chunks_exact(MR * UNIT_PAIRS).enumerate() {
            unroll!(pair < UNIT_PAIRS => {
                let (mut lines, mut places) = ([lanes.splat(0); NR], [std::ptr::null(); NR]);
                for panel in 0..NR {
                    let line = &weights[panel].codes[unit * UNIT_PAIRS + pair];
                    (lines[panel], places[panel]) = (lanes.load(line), std::ptr::from_ref(line));
                }
                prefetcher.prefetch_ahead(lanes, places, 1);
                for row in 0..MR {
                    let x = lanes.splat(x[row * UNIT_PAIRS + pair]);
                    for panel in 0..NR {
                        totals[row][panel] = lanes.dot_pairs(totals[row][panel], x, lines[panel]);
                    }
                }
            });
        }
        store_totals(lanes, &totals, sums);
    }
}

fn dequantize<L: Bf16Lanes, S: Source, const NR: usize>(
    lanes: L,
    layout: Layout,
    table: &Table,
    panels: &[&[Line]; NR],
    first: usize,
    out: &mut [Line],
) {
    lanes.enter(
        #[inline(always)]
        move || {
            let (layout, table) = (S::known(layout), lanes.table(table));
            for_each_unit::<L, S, NR, UNIT_PAIRS>(
                lanes,
                layout,
                panels,
                first,
                out,
                #[inline(always)]
                |lines, factors, panel, out| {
                    unroll!(pair < UNIT_PAIRS => {
                        let weights = weight_pair::<L, S>(lanes, layout, &table, factors, lines, pair);
                        lanes.store(weights, &mut out[pair][panel]);
                    });
                },
            );
        },
    );
}
