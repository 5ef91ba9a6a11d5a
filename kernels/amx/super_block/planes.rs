//! From packed super-blocks to planes of bytes.

use bytemuck::must_cast;

use crate::kernels::amx::tiles::MAX_DEPTH;
use crate::kernels::amx::{NR, TileLanes};
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::{load_field, load_sub_offsets, unroll};
use crate::quant::{Layout, Line, PanelBlock, RUN_LEN, RUN_QUADS, SUPER_BLOCK_LEN, Shift};

pub(super) const SLICES: usize = SUPER_BLOCK_LEN / MAX_DEPTH;
pub(super) const SLICE_LINES: usize = MAX_DEPTH / 4;
pub(super) const PLANE_LINES: usize = SLICES * SLICE_LINES;

/// Writes block number `index` of each panel.
#[inline(never)]
pub(super) fn unpack<L: TileLanes, C: Coded>(
    lanes: L,
    layout: &Layout,
    pair: [&[Line]; NR],
    index: usize,
    out: &mut [Line],
) {
    lanes.enter(
        #[inline(always)]
        move || {
            let layout = C::known(Layout { block_len: SUPER_BLOCK_LEN, ..*layout }, *layout);
            let place = layout.place(index);
            for (panel, out) in pair.into_iter().zip(out.chunks_exact_mut(out.len() / NR)) {
                let (block, (planes, factors)) =
                    (place.of(panel), out.split_at_mut(2 * PLANE_LINES));
                if layout.shift == Shift::Offset {
                    split::<L, C, false>(lanes, &layout, &block, planes);
                } else {
                    split::<L, C, true>(lanes, &layout, &block, planes);
                }
                let scale = load_field(lanes, block.header.scales(layout), 1.0);
                let offset = load_field(lanes, block.header.shifts(layout), 0.0);
                lanes.store_line(scale, &mut factors[0]);
                lanes.store_line(offset, &mut factors[1]);
                for (pair, out) in factors[2..].iter_mut().enumerate() {
                    lanes.store(load_sub_offsets(lanes, block.sub_header, pair), out);
                }
            }
        },
    );
}

/// Writes the planes of a block, whose codes may have a centre.
#[inline(always)]
fn split<L: TileLanes, C: Coded, const CENTRED: bool>(
    lanes: L,
    layout: &Layout,
    block: &PanelBlock<'_>,
    planes: &mut [Line],
) {
    let (low, high) = planes.split_at_mut(PLANE_LINES);
    let outs =
        low.as_chunks_mut::<RUN_QUADS>().0.iter_mut().zip(high.as_chunks_mut::<RUN_QUADS>().0);
    let sub_scales = block.sub_header.scales();
    let sub_scales = sub_scales.chunks_exact(sub_scales.len() * RUN_LEN / SUPER_BLOCK_LEN);
    let back = lanes.splat(must_cast([-layout.centre() as i16; 2]));
    for ((codes, sub_scales), (low, high)) in
        block.codes.chunks_exact(C::BITS).zip(sub_scales).zip(outs)
    {
        unroll!(unit < 2 => {
            let scales = &sub_scales[unit.min(sub_scales.len() - 1)];
            let [for_even, for_odd] = lanes.load_alternate_bytes(scales);
            let start = lanes.mul_add_halves(lanes.load_halves(scales), back, lanes.splat(0));
            unroll!(quad < 4 => {
                let bytes = C::quad(lanes, layout.levels, codes, unit, quad);
                let mut even = lanes.dot_byte_pairs(bytes, for_even);
                let mut odd = lanes.dot_byte_pairs(bytes, for_odd);
                if CENTRED {
                    (even, odd) = (lanes.add_halves(even, start), lanes.add_halves(odd, start));
                }
                lanes.store(lanes.low_bytes(even, odd), &mut low[4 * unit + quad]);
                lanes.store(lanes.high_bytes(even, odd), &mut high[4 * unit + quad]);
            });
        });
    }
}
