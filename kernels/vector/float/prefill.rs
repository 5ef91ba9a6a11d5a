//! The microkernel for many rows: a stretch is dequantized once, and then it is an f32 product.

use bytemuck::Zeroable;

use super::source::{Factors, Source, with_source};
use super::{Float, PIECE_LEN, cut};
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::Sums;
use crate::kernels::vector::{LANES, Lanes, Prefill, Unpack};
use crate::quant::{Layout, Line, Table, UNIT_LEN};

impl<L: Lanes> Unpack for Float<L> {
    fn unpack<const PANELS: usize>(
        lanes: L,
        layout: Layout,
        table: &Table,
        panels: &[&[Line]; PANELS],
        first: usize,
        out: &mut [Line],
    ) {
        with_source!(layout, S => dequantize::<L, S, PANELS>(lanes, layout, table, panels, first, out));
    }
}

impl<L: Lanes> Prefill for Float<L> {
    const STRETCH_LINES: usize = L::FLOAT_STRETCH_LINES;
    const PADS: bool = false;

    #[inline(always)]
    fn unpacked_lines(layout: Layout) -> usize {
        layout.block_len
    }

    #[inline(always)]
    fn add_unpacked<'a, const ROWS: usize, const PANELS: usize>(
        lanes: L,
        _: Layout,
        blocks: impl Iterator<Item = (&'a [u32], &'a [Line])>,
        next_tile: usize,
        sums: &mut Sums<ROWS, PANELS>,
    ) {
        add_pieces(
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

/// [`Prefill::add_unpacked`], where `step` adds the products of a word of X and a line of weights.
#[inline(always)]
pub(crate) fn add_pieces<'a, L: Lanes, const ROWS: usize, const PANELS: usize>(
    lanes: L,
    blocks: impl Iterator<Item = (&'a [u32], &'a [Line])>,
    next_tile: usize,
    sums: &mut Sums<ROWS, PANELS>,
    step: impl Fn(L::Floats, L::Ints, L::Ints) -> L::Floats,
) {
    let mut totals = load_totals(lanes, sums);
    for (x, lines) in blocks {
        let pieces = lines.as_chunks::<PANELS>().0.as_chunks::<PIECE_LEN>().0;
        for (x, piece) in x.chunks_exact(ROWS * PIECE_LEN).zip(pieces) {
            for line in 0..(ROWS * PIECE_LEN).div_ceil(LANES) {
                lanes.prefetch(x.as_ptr().wrapping_add(next_tile + line * LANES).cast());
            }
            unroll!(k < PIECE_LEN => {
                add_outer_product(lanes, &piece[k], &x[k..], &mut totals, &step);
            });
        }
    }
    store_totals(lanes, &totals, sums);
}

/// A tile's sums in registers, row by row.
#[inline(always)]
pub(crate) fn load_totals<L: Lanes, const ROWS: usize, const PANELS: usize>(
    lanes: L,
    sums: &Sums<ROWS, PANELS>,
) -> [[L::Floats; PANELS]; ROWS] {
    let mut totals = [[lanes.splat_f32(0.0); PANELS]; ROWS];
    for row in 0..ROWS {
        for panel in 0..PANELS {
            totals[row][panel] = lanes.load_line(&sums[panel][row]);
        }
    }
    totals
}

#[inline(always)]
pub(crate) fn store_totals<L: Lanes, const ROWS: usize, const PANELS: usize>(
    lanes: L,
    totals: &[[L::Floats; PANELS]; ROWS],
    sums: &mut Sums<ROWS, PANELS>,
) {
    for row in 0..ROWS {
        for panel in 0..PANELS {
            lanes.store_line(totals[row][panel], &mut sums[panel][row]);
        }
    }
}

/// One place along K. `x` starts at that place in the first row's piece.
#[inline(always)]
fn add_outer_product<L: Lanes, const ROWS: usize, const PANELS: usize>(
    lanes: L,
    lines: &[Line; PANELS],
    x: &[u32],
    totals: &mut [[L::Floats; PANELS]; ROWS],
    step: &impl Fn(L::Floats, L::Ints, L::Ints) -> L::Floats,
) {
    let mut weights = [lanes.splat(0); PANELS];
    for panel in 0..PANELS {
        weights[panel] = lanes.load(&lines[panel]);
    }
    for row in 0..ROWS {
        let x = lanes.splat(x[row * PIECE_LEN]);
        for panel in 0..PANELS {
            totals[row][panel] = step(totals[row][panel], x, weights[panel]);
        }
    }
}

fn dequantize<L: Lanes, S: Source, const PANELS: usize>(
    lanes: L,
    layout: Layout,
    table: &Table,
    panels: &[&[Line]; PANELS],
    first: usize,
    out: &mut [Line],
) {
    lanes.enter(
        #[inline(always)]
        move || {
            let (table, per_line) = (lanes.table(table), S::CODES.per_line());
            for_each_unit::<L, S, PANELS, UNIT_LEN>(
                lanes,
                layout,
                panels,
                first,
                out,
                #[inline(always)]
                |lines, factors, panel, out| {
                    for (lines, out) in lines.chunks_exact(S::LINES).zip(out.as_chunks_mut::<PIECE_LEN>().0) {
                        unroll!(k < PIECE_LEN => {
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
pub(crate) fn for_each_unit<L: Lanes, S: Source, const PANELS: usize, const LINES: usize>(
    lanes: L,
    layout: Layout,
    panels: &[&[Line]; PANELS],
    first: usize,
    out: &mut [Line],
    write: impl Fn(&[Line], &Factors<L>, usize, &mut [[Line; PANELS]; LINES]),
) {
    let layout = S::known(layout);
    let (geometry, units) = (layout.geometry(), cut(layout).block_len / UNIT_LEN);
    let cuts = 1 + usize::from(layout.sub_len.is_some());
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
