//! The kernel table. Selection, the tests, the benches and `gemm-bench` all read this one list.

use crate::kernels::{self, Kernel};

/// Fastest back end first, and within it the fastest instructions. A layout's kernels are in order
/// of `max_rows`, and a coarser precision comes before the one that may stand in for it.
static BACKENDS: &[&[&[Kernel]]] = &[
    #[cfg(target_arch = "x86_64")]
    &[kernels::amx::KERNELS],
    #[cfg(target_arch = "x86_64")]
    kernels::avx512::KERNELS,
    #[cfg(target_arch = "x86_64")]
    kernels::avx2::KERNELS,
    &[&kernels::scalar::KERNELS],
];

/// The unit tests have no use for these, and would compile them a second time.
static MODELS: &[&[&[Kernel]]] = &[
    #[cfg(all(target_arch = "x86_64", feature = "lane-model", not(test)))]
    &[kernels::amx::MODEL_KERNELS],
    #[cfg(all(feature = "lane-model", not(test)))]
    kernels::avx512::MODEL_KERNELS,
];

/// Every kernel of this build.
pub(crate) fn all() -> impl Iterator<Item = &'static Kernel> {
    selectable().chain(specifications()).chain(modelled())
}

/// The kernels that selection chooses from, best first.
pub(crate) fn selectable() -> impl Iterator<Item = &'static Kernel> {
    BACKENDS.iter().copied().flatten().copied().flatten()
}

/// The kernels that run on the lane model, for tests and tools.
pub(crate) fn modelled() -> impl Iterator<Item = &'static Kernel> {
    MODELS.iter().copied().flatten().copied().flatten()
}

/// The same kernel on the lane model. Only AVX-512 and AMX have such twins.
#[cold]
pub(crate) fn model_of(kernel: &Kernel) -> &'static Kernel {
    let twin = modelled().find(|model| model.name.strip_suffix("-model") == Some(kernel.name));
    twin.expect("a simulated CPU has only kernels that run here or on the lane model")
}

/// The scalar kernels that only say what faster ones must give.
pub(crate) fn specifications() -> impl Iterator<Item = &'static Kernel> {
    std::iter::once(&kernels::scalar::INT8_FAST)
}
