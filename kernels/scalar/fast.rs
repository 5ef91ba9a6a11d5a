//! [`Precision::Int8Fast`](crate::Precision::Int8Fast): `Int8` on blocks of 256, to which the
//! weights are rounded first. Selection never chooses this: here it is no faster than `Int8`.

use bytemuck::cast_slice;

use crate::quant::{Layout, Panels, Shift, Stored};

pub(crate) const BLOCK_LEN: usize = 256;

/// 2⁻¹¹⁸. Dividing 256 by it does not overflow.
pub(crate) const SMALLEST_SCALE: f32 = 256.0 * f32::MIN_POSITIVE;

/// Integers that have several scales in a long block, and none that straddles two.
#[inline(always)]
pub(crate) fn takes(layout: Layout) -> bool {
    layout.codes.are_integers()
        && (layout.sub_len.is_some()
            || layout.block_len.is_power_of_two() && layout.block_len < BLOCK_LEN)
}

/// What adds long block `index` of a column, times a row of X, to that row's sum.
pub(super) fn adder(
    weights: &Panels<'_>,
    column: usize,
    index: usize,
) -> impl Fn(f32, &[u32]) -> f32 + use<> {
    let (layout, count) = (weights.layout, BLOCK_LEN / weights.layout.block_len);
    let indices = index * count..weights.blocks.min((index + 1) * count);
    let len = layout.sub_len.map_or(layout.block_len, usize::from);
    let weight = |block: &Stored, sub: usize, code: i32| {
        let scale = block.scale * f32::from(block.sub_scales[sub]);
        match (layout.shift, block.shift) {
            (Shift::Offset | Shift::Bias, Some(offset)) => {
                (code as f32).mul_add(scale, offset * f32::from(block.sub_offsets[sub]))
            }
            (_, zero) => (code as f32 - zero.unwrap_or(layout.centre() as f32)) * scale,
        }
    };
    let (blocks, middle) =
        (indices.map(|index| weights.read(column, index)), layout.codes.middle());

    // In the order of bits, NaN is above infinity.
    let mut reach = 0;
    for block in blocks.clone() {
        let ends = (0..layout.block_len / len)
            .flat_map(|sub| layout.extreme_integers().map(|code| weight(&block, sub, code.into())));
        reach = ends.map(|end| end.abs().to_bits()).fold(reach, u32::max);
    }
    let reach = f32::from_bits(reach);
    let scale =
        if reach.is_finite() { (reach * (1.0 / 127.0)).max(SMALLEST_SCALE) } else { f32::NAN };

    // Each short block or sub-block is a straight line from old codes to new, in 256ths of a new one.
    let in_256ths = |value: f32| (value * (256.0 / scale)).round_ties_even() as i32;
    let mut codes = [0; BLOCK_LEN];
    for (codes, block) in codes.chunks_mut(layout.block_len).zip(blocks) {
        for (sub, (new, old)) in codes.chunks_mut(len).zip(block.codes.chunks(len)).enumerate() {
            let slope = in_256ths(block.scale * f32::from(block.sub_scales[sub]));
            let level = in_256ths(weight(&block, sub, middle));
            for (new, &old) in new.iter_mut().zip(old) {
                *new = ((i32::from(old) - middle) * slope + level + 128) >> 8;
            }
        }
    }
    move |sum, record| {
        let pairs = cast_slice::<_, i8>(&record[1..]).iter().zip(codes);
        let dot: i32 = pairs.map(|(&x, code)| i32::from(x) * code).sum();
        (dot as f32).mul_add(scale, 0.0).mul_add(f32::from_bits(record[0]), sum)
    }
}
