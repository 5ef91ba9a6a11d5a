//! The microkernel for many rows: KC values of each panel are dequantized once, and then it is an f32 product.

use std::marker::PhantomData;

use bytemuck::Zeroable;

use super::source::{Factors, KR, Source, with_source};
use crate::kernels::Class;
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::{Block, RowWords, Sums};
use crate::kernels::vector::{Family, LANES, Lanes, Method, Unpack, prefetch};
use crate::quant::{Layout, Line, Panels, SUPER_BLOCK_LEN, Table, UNIT_LEN};
use crate::types::Precision;

/// Half of the longest block: four panels of a whole one would not fit in L1.
const MAX_BLOCK_LEN: usize = SUPER_BLOCK_LEN / 2;

/// The blocks of any layout, as the float methods take them.
#[inline(always)]
pub(crate) fn cut(layout: Layout) -> Layout {
    Layout { block_len: layout.block_len.min(MAX_BLOCK_LEN), ..layout }
}

/// The method, and the family of every layout: once weights are unpacked, they are all alike.
pub(crate) struct Float<L>(PhantomData<L>);

impl<L: Lanes> Family for Float<L> {
    type Lanes = L;
    type Method = Self;

    const CLASS: Class = Class::Dequantized;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        layout
    }
}

impl<L: Lanes> Method for Float<L> {
    type Lanes = L;

    const PRECISION: Precision = Precision::F32;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        cut(layout)
    }

    #[inline(always)]
    fn block_words(layout: Layout) -> usize {
        layout.block_len
    }

    #[inline(always)]
    fn prepare_block(_: L, _: i32, Block { units, .. }: Block<'_>, out: RowWords<'_>) {
        let unrolled: &[[u32; KR]] = bytemuck::must_cast_slice(units);
        let places = out.words.as_chunks_mut().0;
        for (index, values) in unrolled.iter().enumerate() {
            places[index * out.height + out.row] = *values;
        }
    }

    const PADS: bool = false;

    #[inline(always)]
    fn unpacked_lines(layout: Layout) -> usize {
        layout.block_len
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
            |sum, x, weights| {
                lanes.pin(lanes.mul_add(lanes.as_floats(x), lanes.as_floats(weights), sum))
            },
        );
    }
}

impl<L: Lanes> Unpack for Float<L> {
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

/// [`Method::add_unpacked`], where `step` adds the products of a word of X and a line of weights.
#[inline(always)]
pub(crate) fn add_blocks<'a, L: Lanes, const MR: usize, const NR: usize>(
    lanes: L,
    blocks: impl Iterator<Item = (&'a [u32], &'a [Line])>,
    next_tile: usize,
    sums: &mut Sums<MR, NR>,
    step: impl Fn(L::Floats, L::Ints, L::Ints) -> L::Floats,
) {
    let mut totals = load_totals(lanes, sums);
    for (x, lines) in blocks {
        let unrolled = lines.as_chunks::<NR>().0.as_chunks::<KR>().0;
        for (x, values) in x.chunks_exact(MR * KR).zip(unrolled) {
            for line in 0..(MR * KR).div_ceil(LANES) {
                prefetch(lanes, x.as_ptr().wrapping_add(next_tile + line * LANES).cast());
            }
            unroll!(k < KR => {
                add_outer_product(lanes, &values[k], &x[k..], &mut totals, &step);
            });
        }
    }
    store_totals(lanes, &totals, sums);
}

/// A tile's sums in registers, row by row.
#[inline(always)]
pub(crate) fn load_totals<L: Lanes, const MR: usize, const NR: usize>(
    lanes: L,
    sums: &Sums<MR, NR>,
) -> [[L::Floats; NR]; MR] {
    let mut totals = [[lanes.splat_f32(0.0); NR]; MR];
    for row in 0..MR {
        for panel in 0..NR {
            totals[row][panel] = lanes.load_line(&sums[panel][row]);
        }
    }
    totals
}

#[inline(always)]
pub(crate) fn store_totals<L: Lanes, const MR: usize, const NR: usize>(
    lanes: L,
    totals: &[[L::Floats; NR]; MR],
    sums: &mut Sums<MR, NR>,
) {
    for row in 0..MR {
        for panel in 0..NR {
            lanes.store_line(totals[row][panel], &mut sums[panel][row]);
        }
    }
}

/// One place along K. `x` starts at that place in the first row's KR.
#[inline(always)]
fn add_outer_product<L: Lanes, const MR: usize, const NR: usize>(
    lanes: L,
    lines: &[Line; NR],
    x: &[u32],
    totals: &mut [[L::Floats; NR]; MR],
    step: &impl Fn(L::Floats, L::Ints, L::Ints) -> L::Floats,
) {
    let mut weights = [lanes.splat(0); NR];
    for panel in 0..NR {
        weights[panel] = lanes.load(&lines[panel]);
    }
    for row in 0..MR {
        let x = lanes.splat(x[row * KR]);
        for panel in 0..NR {
            totals[row][panel] = step(totals[row][panel], x, weights[panel]);
        }
    }
}

fn dequantize<L: Lanes, S: Source, const NR: usize>(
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
            let (table, per_line) = (lanes.table(table), S::CODES.per_line());
            for_each_unit::<L, S, NR, UNIT_LEN>(
                lanes,
                layout,
                panels,
                first,
                out,
                #[inline(always)]
                |lines, factors, panel, out| {
                    for (lines, out) in lines.chunks_exact(S::LINES).zip(out.as_chunks_mut::<KR>().0) {
                        unroll!(k < KR => {
                            let weight = S::weight(lanes, &table, factors, &lines[k / per_line], k % per_line);
                            lanes.store_line(weight, &mut out[k][panel]);
                        });
                    }
                },
            );
        },
    );
}

/// Walks the [`cut`] blocks from `first` on. For each unit of each panel, `write` gets its lines,
/// its factors, the panel, and the `LINES` places that the unit has in `out`.
#[inline(always)]
pub(crate) fn for_each_unit<L: Lanes, S: Source, const NR: usize, const LINES: usize>(
    lanes: L,
    layout: Layout,
    panels: &[&[Line]; NR],
    first: usize,
    out: &mut [Line],
    write: impl Fn(&[Line], &Factors<L>, usize, &mut [[Line; NR]; LINES]),
) {
    let layout = S::known(layout);
    let (geometry, units) = (layout.geometry(), cut(layout).block_len / UNIT_LEN);
    let cuts = 1 + usize::from(layout.block_len > MAX_BLOCK_LEN);
    let (out, mut buffer) = (out.as_chunks_mut().0.as_chunks_mut().0, Zeroable::zeroed());
    for (index, out) in (first..).zip(out.chunks_exact_mut(units)) {
        for (panel, lines) in panels.iter().enumerate() {
            let block = geometry.place(index / cuts).of(lines);
            let factors = S::factors(lanes, layout, &block);
            for (unit, out) in (index % cuts * units..).zip(&mut *out) {
                let (lines, factors) = S::unit(lanes, &layout, &block, factors, unit, &mut buffer);
                write(lines, &factors, panel, out);
            }
        }
    }
}
