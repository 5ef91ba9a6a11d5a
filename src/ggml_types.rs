//! The names of ggml's types that are not [`Format`](crate::Format)s, for errors to give.

#[rustfmt::skip]
const NAMES: &[(u32, &str)] = &[
    (9, "q8_1"), (15, "q8_k"), (16, "iq2_xxs"), (17, "iq2_xs"), (18, "iq3_xxs"), (19, "iq1_s"),
    (21, "iq3_s"), (22, "iq2_s"), (24, "i8"), (25, "i16"), (26, "i32"), (27, "i64"), (28, "f64"),
    (29, "iq1_m"), (34, "tq1_0"), (35, "tq2_0"), (40, "nvfp4"), (41, "q1_0"),
];

pub(crate) fn name(ggml_type: u32) -> Option<&'static str> {
    NAMES.iter().find(|known| known.0 == ggml_type).map(|known| known.1)
}
