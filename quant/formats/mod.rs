//! The table of formats. `docs/extending.md` says how to add one.

mod codebooks;
mod dense;
mod iq1_m;
mod iq1_s;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;
mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod nvfp4;
mod q1_0;
mod q2_0;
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
mod tq1_0;
mod tq2_0;

pub(crate) use iq4_nl::LEVELS as IQ4_LEVELS;
pub(crate) use mxfp4::{LEVELS as FP4_LEVELS, exponent_of, power_bits};

use super::codec::Codec;
use crate::types::Format;

impl Format {
    pub(crate) fn codec(self) -> &'static Codec {
        match self {
            Self::Q4_0 => const { &Codec::of::<q4_0::Q4_0, _>() },
            Self::Q4_1 => const { &Codec::of::<q4_1::Q4_1, _>() },
            Self::Q5_0 => const { &Codec::of::<q5_0::Q5_0, _>() },
            Self::Q5_1 => const { &Codec::of::<q5_1::Q5_1, _>() },
            Self::Q8_0 => const { &Codec::of::<q8_0::Q8_0, _>() },
            Self::Q2K => const { &Codec::of::<q2_k::Q2K, _>() },
            Self::Q3K => const { &Codec::of::<q3_k::Q3K, _>() },
            Self::Q4K => const { &Codec::of::<q4_k::Q4K, _>() },
            Self::Q5K => const { &Codec::of::<q5_k::Q5K, _>() },
            Self::Q6K => const { &Codec::of::<q6_k::Q6K, _>() },
            Self::Iq4Nl => const { &Codec::of::<iq4_nl::Iq4Nl, _>() },
            Self::Iq4Xs => const { &Codec::of::<iq4_xs::Iq4Xs, _>() },
            Self::Mxfp4 => const { &Codec::of::<mxfp4::Mxfp4, _>() },
            Self::Nvfp4 => const { &Codec::of::<nvfp4::Nvfp4, _>() },
            Self::Iq1S => const { &Codec::of_codebook::<iq1_s::Iq1S>() },
            Self::Iq1M => const { &Codec::of_codebook::<iq1_m::Iq1M>() },
            Self::Iq2Xxs => const { &Codec::of_codebook::<iq2_xxs::Iq2Xxs>() },
            Self::Iq2Xs => const { &Codec::of_codebook::<iq2_xs::Iq2Xs>() },
            Self::Iq2S => const { &Codec::of_codebook::<iq2_s::Iq2S>() },
            Self::Iq3Xxs => const { &Codec::of_codebook::<iq3_xxs::Iq3Xxs>() },
            Self::Iq3S => const { &Codec::of_codebook::<iq3_s::Iq3S>() },
            Self::Tq1_0 => &tq1_0::CODEC,
            Self::Tq2_0 => const { &Codec::of::<tq2_0::Tq2_0, _>() },
            Self::Q1_0 => const { &Codec::of::<q1_0::Q1_0, _>() },
            Self::Q2_0 => const { &Codec::of::<q2_0::Q2_0, _>() },
            Self::F8E4m3 => &dense::F8_E4M3,
            Self::Bf16 => &dense::BF16,
            Self::F16 => &dense::F16,
            Self::F32 => &dense::F32,
        }
    }
}
