//! The weights of [`Precision::Int8Fast`]: short blocks rounded to one scale for 128 values, which
//! fills the tiles and leaves a quarter of the rescaling. `scalar/fast.rs` is the specification.

use std::ops::Range;

use super::{Extra, Operands, Panel, Unpacked, store_scale};
use crate::kernels::amx::{NR, TileLanes};
use crate::kernels::scalar::fast::{self, BLOCK_LEN, SMALLEST_SCALE};
use crate::kernels::vector::{load_field, unroll};
use crate::quant::{Codes, Layout, Line, PanelBlock, Shift};
use crate::types::Precision;

pub(crate) struct Rescaled;

impl Operands for Rescaled {
    const PRECISION: Precision = Precision::Int8Fast;

    #[inline(always)]
    fn blocks(layout: Layout) -> Option<(usize, Extra)> {
        fast::takes(layout).then_some((BLOCK_LEN, Extra::None))
    }

    #[inline(always)]
    fn unpack<L: TileLanes>(
        lanes: L,
        pair: [Panel<'_>; NR],
        index: usize,
        outs: [Unpacked<'_>; NR],
    ) {
        let Panel { layout, blocks, .. } = pair[0];
        let count = BLOCK_LEN >> layout.block_len.ilog2();
        let indices = index * count..blocks.min((index + 1) * count);
        // Both scales first: each is a long chain, and one hides the other.
        let scales =
            [scale(lanes, pair[0], indices.clone()), scale(lanes, pair[1], indices.clone())];
        let unit = lanes.splat_f32(256.0);
        let inverses = [lanes.div(unit, scales[0]), lanes.div(unit, scales[1])];
        let [left, right] = outs;
        store_scale(lanes, scales[0], &mut left.factors[0]);
        store_scale(lanes, scales[1], &mut right.factors[0]);
        if layout.codes == Codes::Nibbles {
            rescale::<L, 4>(lanes, pair[0], indices.clone(), inverses[0], left.codes);
            rescale::<L, 4>(lanes, pair[1], indices, inverses[1], right.codes);
        } else {
            rescale::<L, 8>(lanes, pair[0], indices.clone(), inverses[0], left.codes);
            rescale::<L, 8>(lanes, pair[1], indices, inverses[1], right.codes);
        }
    }
}

/// The scale at which any code of these blocks fits in an i8.
#[inline(always)]
fn scale<L: TileLanes>(lanes: L, panel: Panel<'_>, indices: Range<usize>) -> L::Floats {
    let (layout, geometry, mut reach) = (panel.layout, panel.layout.geometry(), lanes.splat(0));
    for index in indices {
        let block = geometry.place(index).of(panel.lines);
        reach = lanes.max_magnitudes(reach, weight(lanes, layout, &block, 0.0));
        if layout.shift != Shift::None {
            let top = f32::from((1_u16 << layout.codes.bits()) - 1);
            reach = lanes.max_magnitudes(reach, weight(lanes, layout, &block, top));
        }
    }
    let scale = lanes.mul(lanes.as_floats(reach), lanes.splat_f32(1.0 / 127.0));
    lanes.as_floats(lanes.max_magnitudes(lanes.splat(SMALLEST_SCALE.to_bits()), scale))
}

/// `inverse` is 256 over the new scale. Codes past the end of K stay as they are: X is zero there.
#[inline(always)]
fn rescale<L: TileLanes, const BITS: u32>(
    lanes: L,
    Panel { layout, lines: panel, .. }: Panel<'_>,
    indices: Range<usize>,
    inverse: L::Floats,
    codes: &mut [Line],
) {
    let (top, middle) = ((1_u16 << BITS) - 1, f32::from(1_u16 << (BITS - 1)));
    let geometry = layout.geometry();
    for (index, out) in indices.zip(codes.chunks_exact_mut(layout.block_len / 4)) {
        let block = geometry.place(index).of(panel);
        let slope = lanes.mul(load_field(lanes, block.header.scales(layout), 1.0), inverse);
        let slope = lanes.pick_bytes(lanes.round(slope), [0, 1, 0, 1]);
        let mut start = lanes.splat(0x0080_0080);
        if layout.shift != Shift::None {
            let level = lanes.round(lanes.mul(weight(lanes, layout, &block, middle), inverse));
            start = lanes.pick_bytes(lanes.add_ints(level, start), [0, 1, 0, 1]);
        }
        let back = u32::from((1_u16 << (BITS - 1)).wrapping_neg()) * 0x0001_0001;
        let start = lanes.mul_add_halves(slope, lanes.splat(back), start);
        for (line, out) in block.codes.iter().zip(out.chunks_exact_mut(8 / BITS as usize)) {
            let line = lanes.load(line);
            unroll!(part < 8 / BITS => {
                let shift = part as u32 * BITS;
                let even = lanes.mul_add_halves(lanes.fields(line, shift, top), slope, start);
                let odd = lanes.mul_add_halves(lanes.fields(line, shift + 8, top), slope, start);
                lanes.store(lanes.high_bytes(even, odd), &mut out[part]);
            });
        }
    }
}

/// What `code` stands for in each column.
#[inline(always)]
fn weight<L: TileLanes>(lanes: L, layout: Layout, block: &PanelBlock<'_>, code: f32) -> L::Floats {
    let scale = load_field(lanes, block.header.scales(layout), 1.0);
    let shift = load_field(lanes, block.header.shifts(layout), layout.centre() as f32);
    if layout.shift == Shift::Offset {
        lanes.mul_add(lanes.splat_f32(code), scale, shift)
    } else {
        lanes.mul(lanes.sub(lanes.splat_f32(code), shift), scale)
    }
}
