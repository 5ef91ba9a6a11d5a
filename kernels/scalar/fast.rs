//! [`Precision::Int8Fast`](crate::Precision::Int8Fast): `Int8` on blocks of 128, to which the
//! weights are rounded first. Selection never chooses this: here it is no faster than `Int8`.

use bytemuck::cast_slice;

use crate::kernels::{Cpu, Rows};
use crate::quant::{Codes, Layout, Panels, Shift, Stored};

pub(crate) const BLOCK_LEN: usize = 128;

/// 2⁻¹¹⁸. Dividing 256 by it does not overflow.
pub(crate) const SMALLEST_SCALE: f32 = 256.0 * f32::MIN_POSITIVE;

/// Integers of four or eight bits, in blocks that a long one holds several of.
#[inline(always)]
pub(crate) fn takes(layout: Layout) -> bool {
    matches!(layout.codes, Codes::Nibbles | Codes::Bytes)
        && matches!(layout.block_len, 16 | 32 | 64)
}

/// The layout that X is prepared for, and its blocks.
pub(super) fn long(layout: Layout, blocks: usize) -> (Layout, usize) {
    (Layout { block_len: BLOCK_LEN, ..layout }, (blocks * layout.block_len).div_ceil(BLOCK_LEN))
}

pub(super) fn prepare(cpu: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    let (layout, blocks) = long(rows.weights.layout, rows.weights.blocks);
    super::int8::prepare(
        cpu,
        Rows { weights: Panels { layout, blocks, ..rows.weights }, ..rows },
        out,
    );
}

/// What adds long block `index` of a column, times a row of X, to that row's sum.
pub(super) fn adder(
    weights: &Panels<'_>,
    column: usize,
    index: usize,
) -> impl Fn(f32, &[u32]) -> f32 + use<> {
    let (layout, count) = (weights.layout, BLOCK_LEN / weights.layout.block_len);
    let indices = index * count..weights.blocks.min((index + 1) * count);
    let blocks = indices.map(|index| weights.read(column, index));
    let weight = |block: &Stored, code: i32| match (layout.shift, block.shift) {
        (Shift::Offset, Some(offset)) => (code as f32).mul_add(block.scale, offset),
        (_, zero) => (code as f32 - zero.unwrap_or(layout.centre() as f32)) * block.scale,
    };
    let middle = 1 << (layout.codes.bits() - 1);

    // In the order of bits, NaN is above infinity.
    let ends =
        blocks.clone().flat_map(|block| [0, 2 * middle - 1].map(|code| weight(&block, code)));
    let reach = f32::from_bits(ends.map(|end| end.abs().to_bits()).fold(0, u32::max));
    let scale =
        if reach.is_finite() { (reach * (1.0 / 127.0)).max(SMALLEST_SCALE) } else { f32::NAN };

    // Each short block is a straight line from old codes to new, in 256ths of a new one.
    let in_256ths = |value: f32| (value * (256.0 / scale)).round_ties_even() as i32;
    let mut codes = [0; BLOCK_LEN];
    for (codes, block) in codes.chunks_mut(layout.block_len).zip(blocks) {
        let (slope, level) = (in_256ths(block.scale), in_256ths(weight(&block, middle)));
        for (new, &old) in codes.iter_mut().zip(&block.codes) {
            *new = ((i32::from(old) - middle) * slope + level + 128) >> 8;
        }
    }
    move |sum, record| {
        let pairs = cast_slice::<_, i8>(&record[1..]).iter().zip(codes);
        let dot: i32 = pairs.map(|(&x, code)| i32::from(x) * code).sum();
        (dot as f32).mul_add(scale, 0.0).mul_add(f32::from_bits(record[0]), sum)
    }
}
