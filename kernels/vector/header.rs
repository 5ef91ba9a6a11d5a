//! A block's header, in registers.

use super::Lanes;
use crate::kernels::scalar::powers::LARGEST_POWER;
use crate::quant::Field;

/// Widens a field. One that the layout lacks gives `absent` in every lane.
#[inline(always)]
pub(crate) fn load_field<L: Lanes>(lanes: L, field: Field<'_>, absent: f32) -> L::Floats {
    match field {
        Field::Absent => lanes.splat_f32(absent),
        Field::U8(values) => lanes.load_u8(values),
        Field::F16(values) => lanes.load_f16(values),
        Field::Bf16(values) => lanes.load_bf16(values),
        Field::F32(values) => lanes.load_f32(values),
    }
}

/// Powers of two as two factors each: one for the dot product, and the rest for the scale of X.
#[inline(always)]
pub(crate) fn split_power<L: Lanes>(lanes: L, powers: L::Floats) -> [L::Floats; 2] {
    let (largest, inverse) = (lanes.splat_f32(LARGEST_POWER), lanes.splat_f32(1.0 / LARGEST_POWER));
    [lanes.min(powers, largest), lanes.mul(lanes.max(powers, largest), inverse)]
}
