//! The instruction sets that kernels are written for.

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
    /// AMX tiles. This version has no kernels for them, so the back end is never available.
    Amx,
}

impl Backend {
    /// Every back end, slowest first.
    pub const ALL: &'static [Self] = &[Self::Scalar, Self::Avx2, Self::Avx512, Self::Amx];

    /// Checks that this back end can run on this machine.
    ///
    /// # Errors
    ///
    /// [`Error::BackendUnavailable`](crate::Error::BackendUnavailable), with the reason.
    pub fn check(self) -> Result<()> {
        dispatch::check_backend(self, dispatch::cpu().features())
    }
}
