//! The kernel table. Selection, the tests, the benches and `gemm-bench` all read this one list.

use crate::kernels::{self, Kernel};

/// Fastest back end first. Within a back end, a layout's kernels are in order of `max_rows`.
static BACKENDS: &[&[Kernel]] = &[
    #[cfg(target_arch = "x86_64")]
    &kernels::avx512::KERNELS,
    #[cfg(target_arch = "x86_64")]
    &kernels::avx2::KERNELS,
    &kernels::scalar::KERNELS,
];

/// The kernels that selection chooses from, best first.
pub(crate) fn selectable() -> impl Iterator<Item = &'static Kernel> {
    BACKENDS.iter().copied().flatten()
}

/// The kernels that run on the lane model, for tests and tools.
pub(crate) fn modelled() -> impl Iterator<Item = &'static Kernel> {
    kernels::avx512::MODEL_KERNELS.iter()
}
