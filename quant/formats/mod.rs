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

pub(crate) use iq4_nl::LEVELS as IQ4_LEVELS;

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
            Self::Bf16 => &dense::BF16,
            Self::F16 => &dense::F16,
            Self::F32 => &dense::F32,
        }
    }
}
