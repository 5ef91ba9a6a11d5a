//! The table of formats.

use super::codec::Codec;
use super::{dense, q4_0, q4_1, q8_0};

/// How a matrix of weights is stored as one run of bytes, row after row.
///
/// These are ggml's types, byte for byte as in a GGUF file. Weights that keep their codes and
/// scales in separate tensors are in [`woq`](crate::woq).
///
/// It prints and parses as its lower-case name, such as `q4_0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// 32 weights in 18 bytes: four-bit codes and a scale.
    Q4_0,
    /// 32 weights in 20 bytes: four-bit codes, a scale and an offset.
    Q4_1,
    /// 32 weights in 34 bytes: eight-bit codes and a scale.
    Q8_0,
    /// One little-endian bf16 for each weight, at any K.
    Bf16,
    /// One little-endian f16 for each weight, at any K.
    F16,
}

impl Format {
    /// Every format of this version.
    pub const ALL: &'static [Self] = &[Self::Q4_0, Self::Q4_1, Self::Q8_0, Self::Bf16, Self::F16];

    pub(crate) fn codec(self) -> &'static Codec {
        match self {
            Self::Q4_0 => const { &Codec::of::<q4_0::Q4_0>() },
            Self::Q4_1 => const { &Codec::of::<q4_1::Q4_1>() },
            Self::Q8_0 => const { &Codec::of::<q8_0::Q8_0>() },
            Self::Bf16 => &dense::BF16,
            Self::F16 => &dense::F16,
        }
    }
}
