//! ggml's types, by name and number. `quant/formats/` says what their bytes mean.

use std::fmt;

/// How a matrix of weights is stored as one run of bytes, row after row.
///
/// These are ggml's types, byte for byte as in a GGUF file. Weights that keep their codes
/// and scales in separate tensors are in [`woq`](crate::woq).
///
/// It prints and parses as ggml's name in lower case, such as `q4_0` or `q4_k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// 32 weights in 18 bytes: four-bit codes and a scale.
    Q4_0 = 2,
    /// 32 weights in 20 bytes: four-bit codes, a scale and an offset.
    Q4_1 = 3,
    /// 32 weights in 22 bytes: five-bit codes and a scale.
    Q5_0 = 6,
    /// 32 weights in 24 bytes: five-bit codes, a scale and an offset.
    Q5_1 = 7,
    /// 32 weights in 34 bytes: eight-bit codes and a scale.
    Q8_0 = 8,
    /// Q2_K, 256 weights in 84 bytes: two-bit codes, with a scale and an offset for each 16.
    Q2K = 10,
    /// Q3_K, 256 weights in 110 bytes: three-bit codes, with a scale for each 16.
    Q3K = 11,
    /// Q4_K, 256 weights in 144 bytes: four-bit codes, with a scale and an offset for each 32.
    Q4K = 12,
    /// Q5_K, 256 weights in 176 bytes: five-bit codes, with a scale and an offset for each 32.
    Q5K = 13,
    /// Q6_K, 256 weights in 210 bytes: six-bit codes, with a scale for each 16.
    Q6K = 14,
    /// IQ4_NL, 32 weights in 18 bytes: four-bit indices of uneven levels, and a scale.
    Iq4Nl = 20,
    /// IQ4_XS, 256 weights in 136 bytes: the same indices, with a scale for each 32.
    Iq4Xs = 23,
    /// MXFP4, 32 weights in 17 bytes: four-bit floats and a power of two.
    Mxfp4 = 39,
    /// NVFP4, 64 weights in 36 bytes: four-bit floats, with an eight-bit float as the scale of each 16.
    Nvfp4 = 40,
    /// IQ1_S, 256 weights in 50 bytes: an index into a codebook for each 8, and a scale for each 32.
    Iq1S = 19,
    /// IQ1_M, 256 weights in 56 bytes: the same codebook, with a scale for each 16.
    Iq1M = 29,
    /// IQ2_XXS, 256 weights in 66 bytes: an index and signs for each 8, and a scale for each 32.
    Iq2Xxs = 16,
    /// IQ2_XS, 256 weights in 74 bytes: a larger codebook, with a scale for each 16.
    Iq2Xs = 17,
    /// IQ2_S, 256 weights in 82 bytes: a larger one still.
    Iq2S = 22,
    /// IQ3_XXS, 256 weights in 98 bytes: an index and signs for each 4, and a scale for each 32.
    Iq3Xxs = 18,
    /// IQ3_S, 256 weights in 110 bytes: a larger codebook.
    Iq3S = 21,
    /// TQ1_0, 256 weights in 54 bytes: ternary digits, five to a byte, and a scale.
    Tq1_0 = 34,
    /// TQ2_0, 256 weights in 66 bytes: ternary digits in two bits, and a scale.
    Tq2_0 = 35,
    /// 128 weights in 18 bytes: signs and a scale.
    Q1_0 = 41,
    /// 64 weights in 18 bytes: two-bit codes and a scale.
    Q2_0 = 42,
    /// F8_E4M3: one eight-bit float for each weight, at any K.
    F8E4m3 = 43,
    /// One little-endian bf16 for each weight, at any K.
    Bf16 = 30,
    /// One little-endian f16 for each weight, at any K.
    F16 = 1,
    /// One little-endian f32 for each weight, at any K.
    F32 = 0,
}

impl Format {
    /// Every format of this version.
    #[rustfmt::skip]
    pub const ALL: &'static [Self] = &[
        Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q5_1, Self::Q8_0, Self::Q2K, Self::Q3K, Self::Q4K,
        Self::Q5K, Self::Q6K, Self::Iq4Nl, Self::Iq4Xs, Self::Mxfp4, Self::Nvfp4, Self::Iq1S, Self::Iq1M,
        Self::Iq2Xxs, Self::Iq2Xs, Self::Iq2S, Self::Iq3Xxs, Self::Iq3S, Self::Tq1_0, Self::Tq2_0,
        Self::Q1_0, Self::Q2_0, Self::F8E4m3, Self::Bf16, Self::F16, Self::F32,
    ];

    /// The format's `ggml_type` number.
    pub fn ggml_type(self) -> u32 {
        self as u32
    }
}

/// Every type of ggml's, so that an error can name one that is not a [`Format`].
#[rustfmt::skip]
const NAMES: &[(u32, &str)] = &[
    (0, "f32"), (1, "f16"), (2, "q4_0"), (3, "q4_1"), (6, "q5_0"), (7, "q5_1"), (8, "q8_0"), (9, "q8_1"),
    (10, "q2_k"), (11, "q3_k"), (12, "q4_k"), (13, "q5_k"), (14, "q6_k"), (15, "q8_k"), (16, "iq2_xxs"),
    (17, "iq2_xs"), (18, "iq3_xxs"), (19, "iq1_s"), (20, "iq4_nl"), (21, "iq3_s"), (22, "iq2_s"),
    (23, "iq4_xs"), (24, "i8"), (25, "i16"), (26, "i32"), (27, "i64"), (28, "f64"), (29, "iq1_m"),
    (30, "bf16"), (34, "tq1_0"), (35, "tq2_0"), (39, "mxfp4"), (40, "nvfp4"), (41, "q1_0"), (42, "q2_0"),
    (43, "f8_e4m3"),
];

pub(crate) fn ggml_name(ggml_type: u32) -> &'static str {
    NAMES.iter().find(|known| known.0 == ggml_type).map_or("unknown", |known| known.1)
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(ggml_name(self.ggml_type()))
    }
}
