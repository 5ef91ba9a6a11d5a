//! The weights of [`Precision::Int8Fast`]: short blocks rounded to one scale for 128 values, which
//! fills the tiles and leaves a quarter of the rescaling. `scalar/fast.rs` is the specification.

use super::{Operands, store_scale};
use crate::Precision;
use crate::kernels::amx::TileLanes;
use crate::kernels::scalar::fast::{self, BLOCK_LEN, SMALLEST_SCALE};
use crate::kernels::vector::{load_field, unroll};
use crate::quant::{Codes, Layout, Line, PanelBlock, Panels, Shift};

pub(crate) struct Rescaled;

impl Operands for Rescaled {
    const PRECISION: Precision = Precision::Int8Fast;

    #[inline(always)]
    fn blocks(layout: Layout) -> Option<(usize, Shift)> {
        fast::takes(layout).then_some((BLOCK_LEN, Shift::None))
    }

    #[inline(always)]
    fn unpack<L: TileLanes>(
        lanes: L,
        weights: &Panels<'_>,
        panel: &[Line],
        index: usize,
        codes: &mut [Line],
        factors: &mut [Line],
    ) {
        const Q4_0: Layout = Layout::short(Codes::Nibbles, Shift::None);
        let (layout, blocks, scale) = (weights.layout, weights.blocks, &mut factors[0]);
        lanes.enter(
            #[inline(always)]
            move || match layout {
                Q4_0 => rescale::<L, 4>(lanes, Q4_0, blocks, panel, index, codes, scale),
                Layout { codes: Codes::Nibbles, .. } => {
                    rescale::<L, 4>(lanes, layout, blocks, panel, index, codes, scale);
                }
                _ => rescale::<L, 8>(lanes, layout, blocks, panel, index, codes, scale),
            },
        );
    }
}

/// Codes past the end of K are left as they are: X is zero there.
#[inline(always)]
fn rescale<L: TileLanes, const BITS: u32>(
    lanes: L,
    layout: Layout,
    blocks: usize,
    panel: &[Line],
    index: usize,
    codes: &mut [Line],
    scale: &mut Line,
) {
    let (geometry, count) = (layout.geometry(), BLOCK_LEN >> layout.block_len.ilog2());
    let indices = index * count..blocks.min((index + 1) * count);
    let (top, middle) = ((1_u16 << BITS) - 1, f32::from(1_u16 << (BITS - 1)));

    let mut reach = lanes.splat(0);
    for index in indices.clone() {
        let block = geometry.place(index).of(panel);
        reach = lanes.max_magnitudes(reach, weight(lanes, layout, &block, 0.0));
        if layout.shift != Shift::None {
            reach = lanes.max_magnitudes(reach, weight(lanes, layout, &block, top.into()));
        }
    }
    let step = lanes.mul(lanes.as_floats(reach), lanes.splat_f32(1.0 / 127.0));
    let step = lanes.as_floats(lanes.max_magnitudes(lanes.splat(SMALLEST_SCALE.to_bits()), step));
    store_scale(lanes, step, scale);
    let inverse = lanes.div(lanes.splat_f32(256.0), step);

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
