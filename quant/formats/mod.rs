//! The table of formats. `docs/extending.md` says how to add one.

mod dense;
mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;

use super::codec::Codec;

macro_rules! formats {
    ($($(#[$doc:meta])+ $name:ident: $codec:expr,)*) => {
        /// How a matrix of weights is stored as one run of bytes, row after row.
        ///
        /// These are ggml's types, byte for byte as in a GGUF file. Weights that keep their codes
        /// and scales in separate tensors are in [`woq`](crate::woq).
        ///
        /// It prints and parses as ggml's name in lower case, such as `q4_0` or `q4_k`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])+ $name,)*
        }

        impl Format {
            /// Every format of this version.
            pub const ALL: &'static [Self] = &[$(Self::$name),*];

            pub(crate) fn codec(self) -> &'static Codec {
                match self {
                    $(Self::$name => const { &$codec },)*
                }
            }
        }
    };
}

formats! {
    /// 32 weights in 18 bytes: four-bit codes and a scale.
    Q4_0: Codec::of::<q4_0::Q4_0, _>(),
    /// 32 weights in 20 bytes: four-bit codes, a scale and an offset.
    Q4_1: Codec::of::<q4_1::Q4_1, _>(),
    /// 32 weights in 22 bytes: five-bit codes and a scale.
    Q5_0: Codec::of::<q5_0::Q5_0, _>(),
    /// 32 weights in 24 bytes: five-bit codes, a scale and an offset.
    Q5_1: Codec::of::<q5_1::Q5_1, _>(),
    /// 32 weights in 34 bytes: eight-bit codes and a scale.
    Q8_0: Codec::of::<q8_0::Q8_0, _>(),
    /// Q2_K, 256 weights in 84 bytes: two-bit codes, with a scale and an offset for each 16.
    Q2K: Codec::of::<q2_k::Q2K, _>(),
    /// Q3_K, 256 weights in 110 bytes: three-bit codes, with a scale for each 16.
    Q3K: Codec::of::<q3_k::Q3K, _>(),
    /// Q4_K, 256 weights in 144 bytes: four-bit codes, with a scale and an offset for each 32.
    Q4K: Codec::of::<q4_k::Q4K, _>(),
    /// Q5_K, 256 weights in 176 bytes: five-bit codes, with a scale and an offset for each 32.
    Q5K: Codec::of::<q5_k::Q5K, _>(),
    /// Q6_K, 256 weights in 210 bytes: six-bit codes, with a scale for each 16.
    Q6K: Codec::of::<q6_k::Q6K, _>(),
    /// IQ4_NL, 32 weights in 18 bytes: four-bit indices of uneven levels, and a scale.
    Iq4Nl: Codec::of::<iq4_nl::Iq4Nl, _>(),
    /// IQ4_XS, 256 weights in 136 bytes: the same indices, with a scale for each 32.
    Iq4Xs: Codec::of::<iq4_xs::Iq4Xs, _>(),
    /// MXFP4, 32 weights in 17 bytes: four-bit floats and a power of two.
    Mxfp4: Codec::of::<mxfp4::Mxfp4, _>(),
    /// One little-endian bf16 for each weight, at any K.
    Bf16: dense::BF16,
    /// One little-endian f16 for each weight, at any K.
    F16: dense::F16,
    /// One little-endian f32 for each weight, at any K.
    F32: dense::F32,
}
