//! The weights of [`Precision::Int8Fast`](crate::Precision::Int8Fast): a long block of them is rounded
//! to int8 with one scale, which leaves little rescaling. `scalar/fast.rs` is the specification.

use super::Products;
use crate::kernels::scalar::fast::{BLOCK_LEN, SMALLEST_SCALE};
use crate::kernels::vector::codes::{Coded, with_codes};
use crate::kernels::vector::header::{dequantize, load_factors};
use crate::kernels::vector::macros::unroll;
use crate::quant::{Layout, Line, MAX_SUB_BLOCKS, RUN_LEN, Shift, UNIT_LEN};

/// Where the new codes go: four lines for each unit, which start `step` lines apart.
pub(crate) struct Codes<'a> {
    pub lines: &'a mut [Line],
    pub step: usize,
    /// What is added to each.
    pub centre: u8,
}

/// Writes long block number `index` of a `panel` of so many `blocks`, and its scales. Codes past the
/// end of K stay as they are, since X is zero there.
#[inline(never)]
pub(crate) fn requantize<L: Products>(
    lanes: L,
    layout: &Layout,
    (panel, blocks): (&[Line], usize),
    index: usize,
    codes: Codes<'_>,
    scales: &mut Line,
) {
    with_codes!(layout.codes, C => lanes.enter(
        #[inline(always)]
        move || {
            let layout = C::known(*layout, *layout);
            // With constants, the headers of Q4_0, Q5_0 and Q8_0 take few instructions.
            if const { matches!(C::CODES.width(), 4 | 5 | 8) && !C::CODES.are_levels() } && layout == Layout::short(C::CODES, Shift::None) {
                let layout = Layout::short(C::CODES, Shift::None);
                run::<L, C>(lanes, layout, (panel, blocks), index, codes, scales);
            } else {
                run::<L, C>(lanes, layout, (panel, blocks), index, codes, scales);
            }
        },
    ));
}

/// A *piece* is a sub-block, or a block that has none. Its weights are a straight line of its codes.
#[inline(always)]
fn run<L: Products, C: Coded>(
    lanes: L,
    layout: Layout,
    (panel, blocks): (&[Line], usize),
    index: usize,
    Codes { lines, step, centre }: Codes<'_>,
    scales: &mut Line,
) {
    let (geometry, piece_len) =
        (layout.geometry(), layout.sub_len.map_or(layout.block_len, usize::from));
    let end = BLOCK_LEN.min(blocks * layout.block_len - index * BLOCK_LEN);
    // A piece's block, and the first of its places in that.
    let find = |start: usize| {
        let place = index * BLOCK_LEN + start;
        (geometry.place(place >> layout.block_len.trailing_zeros()), place & (layout.block_len - 1))
    };
    let (middle, [lowest, highest]) =
        (C::CODES.middle() as u32, layout.extreme_integers().map(u32::from));

    // The scale of each piece, and what its middle code stands for.
    let (mut pieces, mut reach) = ([[lanes.splat_f32(0.0); 2]; MAX_SUB_BLOCKS], lanes.splat(0));
    for (start, piece) in (0..end).step_by(piece_len).zip(&mut pieces) {
        let (at, place) = find(start);
        let [scale, shift] = load_factors(lanes, layout, &at.of(panel), place);
        reach = lanes.max_magnitudes(reach, weight(lanes, layout, [scale, shift], lowest));
        if layout.shift != Shift::None || C::CODES.are_levels() || C::BITS == 2 {
            reach = lanes.max_magnitudes(reach, weight(lanes, layout, [scale, shift], highest));
        }
        *piece = [scale, weight(lanes, layout, [scale, shift], middle)];
    }
    let scale = lanes.mul(lanes.as_floats(reach), lanes.splat_f32(1.0 / 127.0));
    let scale = lanes.as_floats(lanes.max_magnitudes(lanes.splat(SMALLEST_SCALE.to_bits()), scale));
    // If it is not finite the codes mean nothing, and it becomes NaN.
    lanes.store_line(lanes.add(scale, lanes.sub(scale, scale)), scales);

    let inverse = lanes.div(lanes.splat_f32(256.0), scale);
    for (start, &[scale, level]) in (0..end).step_by(piece_len).zip(&pieces) {
        let slope = in_both_halves(lanes, lanes.round(lanes.mul(scale, inverse)));
        let mut base = lanes.splat(u32::from_le_bytes([128, centre, 128, centre]));
        if layout.shift != Shift::None {
            base = lanes
                .add_halves(base, in_both_halves(lanes, lanes.round(lanes.mul(level, inverse))));
        }
        let back = lanes.splat(u32::from((middle as u16).wrapping_neg()) * 0x0001_0001);
        let line = [slope, lanes.mul_add_halves(slope, back, base)];
        let (at, place) = find(start);
        let (codes, out) = (at.of(panel).codes, &mut lines[start / UNIT_LEN * step..]);
        if piece_len >= RUN_LEN {
            for run in 0..piece_len / RUN_LEN {
                let codes = &codes[(place / RUN_LEN + run) * C::BITS..][..C::BITS];
                unroll!(unit < 2 => { map_unit::<L, C>(lanes, &layout, line, codes, unit, &mut out[(2 * run + unit) * step..]) });
            }
        } else if place % RUN_LEN == 0 {
            map_unit::<L, C>(lanes, &layout, line, &codes[place / RUN_LEN * C::BITS..], 0, out);
        } else {
            map_unit::<L, C>(lanes, &layout, line, &codes[place / RUN_LEN * C::BITS..], 1, out);
        }
    }
}

/// What `code` stands for in each column.
#[inline(always)]
fn weight<L: Products>(lanes: L, layout: Layout, factors: [L::Floats; 2], code: u32) -> L::Floats {
    dequantize(lanes, layout, factors, lanes.splat_f32(code as f32))
}

#[inline(always)]
fn in_both_halves<L: Products>(lanes: L, ints: L::Ints) -> L::Ints {
    lanes.mul_ints(lanes.bits(ints, 0, 0xffff), lanes.splat(0x0001_0001))
}

/// Puts one unit of a run through a line, in 256ths of a new code.
#[inline(always)]
fn map_unit<L: Products, C: Coded>(
    lanes: L,
    layout: &Layout,
    [slope, base]: [L::Ints; 2],
    codes: &[Line],
    unit: usize,
    out: &mut [Line],
) {
    let out = &mut out[..4];
    unroll!(quad < 4 => {
        let bytes = C::quad(lanes, layout.levels, codes, unit, quad);
        let even = lanes.mul_add_halves(lanes.bits(bytes, 0, 0x00ff_00ff), slope, base);
        let odd = lanes.mul_add_halves(lanes.odd_bytes(bytes), slope, base);
        lanes.store(lanes.add_ints(lanes.odd_bytes(even), lanes.bits(odd, 0, 0xff00_ff00)), &mut out[quad]);
    });
}
