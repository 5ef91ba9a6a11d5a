//! Plain code that the compiler vectorizes by itself.

use super::Cpu;
use crate::types::Backend;

/// Runs `body`, which must be `#[inline(always)]`. It is compiled once for any CPU and once for AVX2,
/// which every vector back end has.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn vectorized(cpu: Cpu, backend: Backend, body: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if backend > Backend::Scalar && cpu.features().contains(crate::types::Features::AVX2_BACKEND) {
        use super::vector::Lanes;
        return <super::avx2::Avx2>::new(cpu).enter(body);
    }
    body();
}
