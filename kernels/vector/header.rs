//! A block's header, in registers.

use super::Lanes;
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
