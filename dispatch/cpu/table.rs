//! The kernel table. Selection, the tests, the benches and `gemm-bench` all read this one list.

use crate::kernels::attention::AttentionKernel;
use crate::kernels::{self, Kernel};

/// Fastest back end first, and within it the fastest instructions. A layout's decode kernel comes
/// before its prefill kernel, and a coarser precision comes before the one that may stand in for it.
static BACKENDS: &[&[&[Kernel]]] = unless_unit_tests(&[
    #[cfg(target_arch = "x86_64")]
    &[kernels::amx::KERNELS],
    #[cfg(target_arch = "x86_64")]
    kernels::avx512::KERNELS,
    #[cfg(target_arch = "x86_64")]
    kernels::avx2::KERNELS,
    &[&kernels::scalar::KERNELS],
]);

static MODELS: &[&[&[Kernel]]] = unless_unit_tests(&[
    #[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
    &[kernels::amx::MODEL_KERNELS],
    #[cfg(feature = "lane-model")]
    kernels::avx512::MODEL_KERNELS,
]);

/// In the same order. Those on the lane model come after the reference, so selection never gets to them.
static ATTENTION: &[&[AttentionKernel]] = unless_unit_tests(&[
    #[cfg(target_arch = "x86_64")]
    kernels::amx::ATTENTION_KERNELS,
    #[cfg(target_arch = "x86_64")]
    kernels::avx512::ATTENTION_KERNELS,
    #[cfg(target_arch = "x86_64")]
    kernels::avx2::ATTENTION_KERNELS,
    kernels::scalar::attention::KERNELS,
    #[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
    kernels::amx::MODEL_ATTENTION_KERNELS,
    #[cfg(feature = "lane-model")]
    kernels::avx512::MODEL_ATTENTION_KERNELS,
]);

/// Unit tests have no kernels, or `cargo test` would compile them all twice.
const fn unless_unit_tests<T>(kernels: &[T]) -> &[T] {
    if cfg!(test) { &[] } else { kernels }
}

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
    let twin =
        modelled().find(|model| model.info.name.strip_suffix("-model") == Some(kernel.info.name));
    twin.expect("a simulated CPU has only kernels that run here or on the lane model")
}

/// The scalar kernels that only say what faster ones must give.
pub(crate) fn specifications() -> impl Iterator<Item = &'static Kernel> {
    std::iter::once(&kernels::scalar::INT8_FAST)
}

/// Every attention kernel of this build, best first.
pub(crate) fn attention() -> impl Iterator<Item = &'static AttentionKernel> {
    ATTENTION.iter().copied().flatten()
}

/// As [`model_of`].
#[cold]
pub(crate) fn attention_model_of(kernel: &AttentionKernel) -> &'static AttentionKernel {
    let twin =
        attention().find(|model| model.info.name.strip_suffix("-model") == Some(kernel.info.name));
    twin.expect("a simulated CPU has only kernels that run here or on the lane model")
}
