//! A block's header, in registers.

use bytemuck::must_cast_ref;

use super::{LANES, Lanes};
use crate::kernels::scalar::powers::LARGEST_POWER;
use crate::quant::e4m3::Factor;
use crate::quant::{Field, Layout, PanelBlock, Quarter, Shift, SubHeader};

/// Widens a field. One that the layout lacks gives `absent` in every lane.
#[inline(always)]
pub(crate) fn load_field<L: Lanes>(lanes: L, field: Field<'_>, absent: f32) -> L::Floats {
    match field {
        Field::Absent => lanes.splat_f32(absent),
        Field::U8(values) => lanes.load_u8(values),
        Field::F16(values) => lanes.load_f16(values),
        Field::Bf16(values) => lanes.load_bf16(values),
        Field::F32(values) => lanes.load_f32(values),
        Field::E4m3(values, factor) => load_e4m3_scales(lanes, values, factor),
    }
}

/// [`Factor::scale`], without an f32 subnormal, which some CPUs take very long over.
#[inline(always)]
fn load_e4m3_scales<L: Lanes>(lanes: L, bytes: &[u8; LANES], factor: Factor) -> L::Floats {
    let bytes = lanes.load_i8(must_cast_ref(bytes));
    let moved = lanes.add_ints(lanes.bits_up(bytes, 20, 0x7f << 20), lanes.splat(120 << 23));
    // Only with an exponent of zero is the second the smaller.
    let normal = lanes.as_floats(moved);
    let value = lanes
        .min(normal, lanes.mul_add(normal, lanes.splat_f32(2.0), lanes.splat_f32(-1.0 / 64.0)));
    let value = lanes.select_equal(
        lanes.convert(bytes),
        lanes.splat_f32(127.0),
        lanes.splat_f32(0.0),
        value,
    );
    let [high, low] = factor.terms();
    lanes.mul_add(value, lanes.splat_f32(high), lanes.mul(value, lanes.splat_f32(low)))
}

/// The sub-offsets of sub-blocks `2 · pair` and `2 · pair + 1`, as the halves of each lane.
#[inline(always)]
pub(crate) fn load_sub_offsets<L: Lanes>(
    lanes: L,
    header: SubHeader<&[Quarter]>,
    pair: usize,
) -> L::Ints {
    let (stored, shift, mask) = header.offsets(pair);
    let stored = lanes.load_pairs(stored);
    if mask == u8::MAX { stored } else { lanes.bits(stored, shift, u32::from(mask) * 0x0001_0001) }
}

/// The scale of the weights at a `place` in a block, and their zero point or what is added to them.
#[inline(always)]
pub(crate) fn load_factors<L: Lanes>(
    lanes: L,
    layout: Layout,
    block: &PanelBlock<'_>,
    place: usize,
) -> [L::Floats; 2] {
    let mut scale = load_field(lanes, block.header.scales(layout), 1.0);
    let mut shift = load_field(lanes, block.header.shifts(layout), layout.centre() as f32);
    if layout.sub_len.is_some() {
        let sub = layout.sub_block_of(place);
        scale = lanes.mul(scale, lanes.convert(lanes.load_i8(&block.sub_header.scales()[sub])));
        if layout.shift == Shift::Offset {
            let pair = load_sub_offsets(lanes, block.sub_header, sub / 2);
            shift = lanes.mul(shift, lanes.convert(lanes.bits(pair, sub as u32 % 2 * 16, 0xffff)));
        }
    }
    [scale, shift]
}

/// The weights that these integers stand for, given [`load_factors`].
#[inline(always)]
pub(crate) fn dequantize<L: Lanes>(
    lanes: L,
    layout: Layout,
    [scale, shift]: [L::Floats; 2],
    integers: L::Floats,
) -> L::Floats {
    if layout.shift.is_added() {
        lanes.mul_add(integers, scale, shift)
    } else {
        lanes.mul(lanes.sub(integers, shift), scale)
    }
}

/// What the sum of a block's activation codes is multiplied by: the offset, or `centre − zero`.
#[inline(always)]
pub(crate) fn load_correction<L: Lanes>(
    lanes: L,
    layout: Layout,
    block: &PanelBlock<'_>,
) -> L::Floats {
    let centre = layout.centre() as f32;
    let (stored, centre) =
        (load_field(lanes, block.header.shifts(layout), centre), lanes.splat_f32(centre));
    match layout.shift {
        Shift::Offset => stored,
        Shift::Bias => lanes
            .add(centre, lanes.div(stored, load_field(lanes, block.header.scales(layout), 1.0))),
        _ => lanes.sub(centre, stored),
    }
}

/// Powers of two as two factors each: one for the dot product, and the rest for the scale of X.
#[inline(always)]
pub(crate) fn split_power<L: Lanes>(lanes: L, powers: L::Floats) -> [L::Floats; 2] {
    let (largest, inverse) = (lanes.splat_f32(LARGEST_POWER), lanes.splat_f32(1.0 / LARGEST_POWER));
    [lanes.min(powers, largest), lanes.mul(lanes.max(powers, largest), inverse)]
}
