//! The instruction sets that kernels are written for.

use std::fmt;

use super::Features;

/// A family of kernels for one instruction set. Back ends are ordered from slowest to fastest.
///
/// It prints and parses as `scalar`, `avx2`, `avx512` or `amx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The portable reference. It runs anywhere, slowly.
    Scalar,
    /// AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen. It uses AVX-VNNI if the CPU
    /// has it.
    Avx2,
    /// AVX-512 F, BW and VL: Intel servers since Skylake, AMD since Zen 4. Without VNNI, integer
    /// products of few rows still run on AVX2.
    Avx512,
    /// AMX tiles beside AVX-512: Intel servers since Sapphire Rapids, on Linux or Windows. Products
    /// of few rows, and those in [`Precision::F32`](crate::Precision::F32), still run on AVX-512.
    Amx,
}

impl Backend {
    /// Every back end, slowest first.
    pub const ALL: &'static [Self] = &[Self::Scalar, Self::Avx2, Self::Avx512, Self::Amx];

    /// The least that a CPU must have for it.
    pub(crate) fn needs(self) -> Features {
        match self {
            Self::Scalar => Features::NONE,
            Self::Avx2 => Features::AVX2_BACKEND,
            Self::Avx512 => Features::AVX512_BACKEND,
            Self::Amx => Features::AMX_BACKEND,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Amx => "amx",
        })
    }
}
