//! Taking the outliers out of a block of X, and adding their products in f32.

use std::ops::Range;

use crate::kernels::outliers::{Outlier, Outliers, RATIO, most_in};
use crate::kernels::vector::header::{dequantize, load_factors, split_power};
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::{
    Bits, Codes, Layout, Line, RUN_LEN, RUN_QUADS, SUPER_BLOCK_LEN, ScaleType, Shift,
};

/// The lanes in which a magnitude is large enough that `largest` would be no outlier beside it.
#[inline(always)]
pub(super) fn count_near<L: Lanes>(lanes: L, magnitudes: L::Floats, largest: f32) -> usize {
    let reach = lanes.mul(magnitudes, lanes.splat_f32(RATIO));
    lanes.equal_lanes(lanes.max(lanes.splat_f32(largest), reach), reach).count_ones() as usize
}

/// Copies a block to `out` with zeros for its outliers, and gives `found` the place and the value of
/// each. `largest` is the block's largest magnitude, which is finite. Returns that of the copy.
#[inline(always)]
pub(crate) fn take_out<L: Lanes>(
    lanes: L,
    units: &[[f32; LANES]],
    block_len: usize,
    mut largest: f32,
    out: &mut [[f32; LANES]],
    mut found: impl FnMut(usize, f32),
) -> f32 {
    let zero = lanes.splat_f32(0.0);
    loop {
        let (limit, mut near, mut next) = (lanes.splat_f32(largest), 0, lanes.splat(0));
        for unit in units {
            let magnitudes = magnitudes(lanes, unit);
            near += count_near(lanes, magnitudes, largest);
            let below = lanes.select_equal(lanes.min(magnitudes, limit), limit, zero, magnitudes);
            next = lanes.max_magnitudes(next, below);
        }
        if near > most_in(block_len) {
            break;
        }
        largest = lanes.largest([next; 4])[0];
    }
    for (index, (unit, out)) in units.iter().zip(out).enumerate() {
        let magnitudes = magnitudes(lanes, unit);
        let kept = lanes.min(magnitudes, lanes.splat_f32(largest));
        lanes.store_f32(lanes.select_equal(kept, magnitudes, lanes.load_f32(unit), zero), out);
        let mut taken = !lanes.equal_lanes(kept, magnitudes);
        while taken != 0 {
            let lane = taken.trailing_zeros() as usize;
            found(index * LANES + lane, unit[lane]);
            taken &= taken - 1;
        }
    }
    largest
}

#[inline(always)]
fn magnitudes<L: Lanes>(lanes: L, unit: &[f32; LANES]) -> L::Floats {
    lanes.as_floats(lanes.max_magnitudes(lanes.splat(0), lanes.load_f32(unit)))
}

/// The finished sums of some rows and `NR` panels. Panels past the last are taken for the last.
pub(crate) struct Tiles<'a, const NR: usize> {
    pub rows: Range<usize>,
    pub panels: [usize; NR],
    /// For each tile of `height` rows, each panel's in turn.
    pub sums: &'a mut [Line],
    pub height: usize,
}

/// Adds the products of the rows' outliers to their sums.
#[inline(never)]
pub(crate) fn add_outliers<L: Lanes, const NR: usize>(
    lanes: L,
    outliers: &Outliers<'_>,
    tiles: Tiles<'_, NR>,
) {
    lanes.enter(
        #[inline(always)]
        move || {
            // The usual headers get loops of their own.
            let layout = outliers.weights.layout;
            let block = Layout { sub_len: None, ..layout };
            let (scale, block_len) = (ScaleType::F16, SUPER_BLOCK_LEN);
            macro_rules! add_as {
                ($layout:expr) => {
                    add_as(lanes, $layout, outliers, tiles)
                };
            }
            match (layout.sub_len, layout.scale, layout.shift) {
                (Some(_), _, shift @ Shift::Offset) => {
                    add_as!(Layout { scale, shift, block_len, ..layout })
                }
                (Some(_), ScaleType::F16, _) => {
                    add_as!(Layout { scale, shift: Shift::None, block_len, ..layout })
                }
                (Some(_), ..) => add_as!(Layout {
                    scale: ScaleType::F32,
                    shift: Shift::None,
                    block_len,
                    ..layout
                }),
                (None, ScaleType::F16, shift @ Shift::None) => {
                    add_as!(Layout { scale, shift, ..block })
                }
                (None, ScaleType::F16, shift @ Shift::Zero) => {
                    add_as!(Layout { scale, shift, ..block })
                }
                _ => add_as!(block),
            }
        },
    );
}

#[inline(always)]
fn add_as<L: Lanes, const NR: usize>(
    lanes: L,
    layout: Layout,
    outliers: &Outliers<'_>,
    Tiles { mut rows, panels: indices, sums, height }: Tiles<'_, NR>,
) {
    let (weights, geometry) = (&outliers.weights, layout.geometry());
    // Cut to one length, the panels share one bounds check.
    let (length, bits) = (layout.lines(weights.blocks), layout.codes.bits());
    let mut panels = [&weights.lines[..length]; NR];
    for (panel, index) in panels.iter_mut().zip(indices) {
        *panel = &weights.lines[index.min(weights.count() - 1) * length..][..length];
    }
    let all_parts = &PARTS[bits];
    let (has_parts, has_levels) = (!bits.is_power_of_two(), layout.codes.are_levels());
    for sums in sums.chunks_exact_mut(NR * height) {
        for (row, index) in (0..height).zip(&mut rows) {
            let list = outliers.of_row(index);
            outliers.upcoming(index).into_iter().for_each(|line| lanes.prefetch_l1(line));
            if list.is_empty() {
                continue;
            }
            let mut totals = [lanes.splat_f32(0.0); NR];
            unroll!(panel < NR => { totals[panel] = lanes.load_line(&sums[panel * height + row]) });
            for &Outlier { value, spot } in list {
                let (place, mut codes) = (spot.place as usize, [lanes.splat(0); NR]);
                for (part, &Bits { line, shift, mask }) in
                    all_parts[place % RUN_LEN].iter().enumerate()
                {
                    if part == 0 || has_parts {
                        unroll!(panel < NR => {
                            let line = lanes.load(&panels[panel][..length][spot.run as usize + line]);
                            codes[panel] = lanes.add_ints(codes[panel], lanes.bits(line, shift, mask));
                        });
                    }
                }
                if has_levels {
                    for code in &mut codes {
                        *code = lanes.bits(lanes.look_up_bytes(layout.levels, *code), 0, 0xff);
                    }
                }

                unroll!(panel < NR => {
                    let block = spot.headers(geometry, &panels[panel][..length]);
                    let ([mut scale, shift], mut value) = (load_factors(lanes, layout, &block, place), lanes.splat_f32(value));
                    if layout.scale == ScaleType::Power {
                        let [own, gain] = split_power(lanes, scale);
                        (scale, value) = (own, lanes.mul(value, gain));
                    }
                    let weight = dequantize(lanes, layout, [scale, shift], lanes.convert(codes[panel]));
                    totals[panel] = lanes.mul_add(value, weight, totals[panel]);
                });
            }
            unroll!(panel < NR => { lanes.store_line(totals[panel], &mut sums[panel * height + row]) });
        }
    }
}

/// Where one code lies in a lane, by the bits of the codes and its place in their run.
static PARTS: [[[Bits; 3]; RUN_LEN]; 9] = {
    let kinds = [
        Codes::Signs,
        Codes::TwoBits,
        Codes::ThreeBits,
        Codes::Nibbles,
        Codes::FiveBits,
        Codes::SixBits,
        Codes::Bytes,
    ];
    let (mut table, mut index) = ([[Codes::Bytes.parts(0); RUN_LEN]; 9], 0);
    while index < kinds.len() * RUN_LEN * 3 {
        let (codes, place, part) = (kinds[index / 3 / RUN_LEN], index / 3 % RUN_LEN, index % 3);
        let Bits { line, shift, mask } = codes.parts(place * RUN_QUADS / RUN_LEN)[part];
        table[codes.bits()][place][part] =
            Bits { line, shift: shift + place as u32 % 4 * 8, mask: mask & 0xff };
        index += 1;
    }
    table
};
