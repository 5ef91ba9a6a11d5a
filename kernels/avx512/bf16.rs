//! The instructions of AVX512-BF16. Their intrinsics would need the feature on the whole kernel.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::{Avx512Bf16, avx512};
use crate::kernels::vector::LANES;
use crate::kernels::vector::bf16::Bf16Lanes;

/// # Safety
///
/// The CPU must have AVX512-BF16.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn convert(first: __m512, second: __m512) -> __m512i {
    let values;
    // SAFETY: the CPU has the instruction, which uses only these registers.
    unsafe {
        asm!(
            "vcvtne2ps2bf16 {}, {}, {}",
            lateout(zmm_reg) values, in(zmm_reg) second, in(zmm_reg) first,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    values
}

/// It is not `pure`, which keeps the steps in the order written.
///
/// # Safety
///
/// The CPU must have AVX512-BF16.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn dot(mut sum: __m512, a: __m512i, b: __m512i) -> __m512 {
    // SAFETY: the CPU has the instruction, which uses only these registers.
    unsafe {
        asm!(
            "vdpbf16ps {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl Bf16Lanes for Avx512Bf16 {
    #[inline(always)]
    fn to_bf16(self, first: __m512, second: __m512) -> __m512i {
        // SAFETY: `self` proves AVX-512 and its BF16 instructions.
        unsafe { convert(first, second) }
    }

    #[inline(always)]
    fn pair_halves(self, ints: __m512i) -> __m512i {
        let indices: [u32; LANES] =
            std::array::from_fn(|lane| (lane | (LANES + lane) << 16) as u32);
        avx512!(self, _mm512_permutexvar_epi16(must_cast(indices), ints))
    }

    #[inline(always)]
    fn dot_pairs(self, sum: __m512, a: __m512i, b: __m512i) -> __m512 {
        // SAFETY: `self` proves AVX-512 and its BF16 instructions.
        unsafe { dot(sum, a, b) }
    }
}
