//! The instruction sets that kernels are written for.

use crate::builder::{BACKEND_VARIABLE, environment_cap};
use crate::{Error, Result, dispatch};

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

    /// Checks that products can use this back end: the machine has it, and `QGEMM_BACKEND` allows it.
    ///
    /// For `Amx` that means asking the operating system, with the effect that
    /// [`GemmBuilder::backend`](crate::GemmBuilder::backend) describes.
    ///
    /// # Errors
    ///
    /// [`Error::BackendUnavailable`] with the reason, or if `QGEMM_BACKEND` names no back end.
    pub fn check(self) -> Result<()> {
        let cap = environment_cap()?;
        dispatch::check_backend(self, cap)?;
        match cap {
            Some(cap) if cap < self => Err(Error::BackendUnavailable {
                backend: self,
                reason: format!("{BACKEND_VARIABLE} caps the back end at {cap}"),
            }),
            _ => Ok(()),
        }
    }
}
