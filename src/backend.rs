//! The instruction sets that kernels are written for.

use crate::builder::environment_cap;
use crate::{Result, dispatch};

/// A family of kernels for one instruction set. Back ends are ordered from slowest to fastest.
///
/// It prints and parses as `scalar`, `avx2`, `avx512` or `amx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The portable reference. It runs anywhere, slowly.
    Scalar,
    /// AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen.
    Avx2,
    /// AVX-512 with VNNI: Intel servers since Cascade Lake, AMD since Zen 4.
    Avx512,
    /// AMX tiles beside AVX-512: Intel servers since Sapphire Rapids, on Linux or Windows. Products
    /// of few rows, and those in [`Precision::F32`](crate::Precision::F32), still run on AVX-512.
    Amx,
}

impl Backend {
    /// Every back end, slowest first.
    pub const ALL: &'static [Self] = &[Self::Scalar, Self::Avx2, Self::Avx512, Self::Amx];

    /// Checks that this back end can run on this machine.
    ///
    /// For `Amx` it asks the operating system, as making a [`Gemm`](crate::Gemm) does. If
    /// `QGEMM_BACKEND` names a lower back end it does not ask, and checks only the CPU. So `Ok` is no
    /// proof that your own code may use tiles.
    ///
    /// # Errors
    ///
    /// [`Error::BackendUnavailable`](crate::Error::BackendUnavailable), with the reason.
    pub fn check(self) -> Result<()> {
        // A bad value is for `Gemm` to report. It was surely not meant to allow AMX.
        dispatch::check_backend(self, environment_cap().unwrap_or(Some(Self::Scalar)))
    }
}
