//! The float kernels that every vector back end has.

/// As `int8_kernels`. Layouts that have no decode kernel go to the prefill one at any M.
macro_rules! float_kernels {
    ($prefix:literal, $suffix:literal, $lanes:ty) => {{
        use $crate::kernels::vector::float::*;
        float_kernels!(@ $prefix, $suffix, $lanes,
            "q4": Nibbles<true>, "q4-zero": Nibbles<false>, "q8": Bytes, "table": Indices,
            "fp8": E4m3, "bf16": Bf16, "f16": F16, "f32": F32
        )
    }};
    (@ $prefix:literal, $suffix:literal, $lanes:ty, $($name:literal: $source:ty),*) => {
        &[
            $(decode::<FloatOf<$lanes, $source>>(concat!($prefix, "-f32-", $name, "-decode", $suffix)),)*
            float_prefill::<Float<$lanes>>(concat!($prefix, "-f32-prefill", $suffix)),
        ]
    };
}
pub(crate) use float_kernels;
