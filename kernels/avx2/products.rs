//! The integer products of AVX2, and those of AVX-VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::lanes::{avx2, both, opaque, pin};
use super::{Avx2, AvxVnni};
use crate::kernels::vector::LANES;
use crate::kernels::vector::int8::{Products, SPREAD, SWAP_MIDDLE, Vnni};

type Ints = [__m256i; 2];

impl<const VNNI: bool> Products for Avx2<VNNI> {
    #[inline(always)]
    fn dot_byte_pairs(self, unsigned: Ints, signed: Ints) -> Ints {
        both!(self, |i| _mm256_maddubs_epi16(unsigned[i], signed[i]))
    }

    #[inline(always)]
    fn dot_signed_pairs(self, a: Ints, b: Ints) -> Ints {
        both!(self, |i| _mm256_maddubs_epi16(_mm256_abs_epi8(b[i]), _mm256_sign_epi8(a[i], b[i])))
    }

    #[inline(always)]
    fn dot_halves(self, a: Ints, b: Ints) -> Ints {
        both!(self, |i| _mm256_madd_epi16(a[i], b[i]))
    }

    #[inline(always)]
    fn add_halves(self, a: Ints, b: Ints) -> Ints {
        both!(self, |i| _mm256_add_epi16(a[i], b[i]))
    }

    #[inline(always)]
    fn sub_halves(self, a: Ints, b: Ints) -> Ints {
        both!(self, |i| _mm256_sub_epi16(a[i], b[i]))
    }

    #[inline(always)]
    fn mul_add_halves(self, a: Ints, b: Ints, c: Ints) -> Ints {
        both!(self, |i| _mm256_add_epi16(_mm256_mullo_epi16(a[i], b[i]), c[i]))
    }

    #[inline(always)]
    fn odd_bytes(self, ints: Ints) -> Ints {
        both!(self, |i| _mm256_srli_epi16::<8>(ints[i]))
    }

    #[inline(always)]
    fn load_halves(self, values: &[i8; LANES]) -> Ints {
        let (bytes, spread): (_, Ints) =
            (avx2!(self, _mm256_broadcastsi128_si256(must_cast(*values))), must_cast(SPREAD));
        both!(self, |i| _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(bytes, opaque(spread[i]))))
    }

    #[inline(always)]
    fn pin_ints(self, ints: Ints) -> Ints {
        both!(self, |i| pin(ints[i]))
    }

    #[inline(always)]
    fn to_halves(self, ints: Ints) -> [u32; 8] {
        must_cast(avx2!(self, {
            // Packing interleaves the two registers in groups of four; the permutation undoes it.
            let packed = _mm256_packs_epi32(ints[0], ints[1]);
            let in_order = _mm256_permute4x64_epi64::<SWAP_MIDDLE>(packed);
            _mm256_shufflehi_epi16::<SWAP_MIDDLE>(_mm256_shufflelo_epi16::<SWAP_MIDDLE>(in_order))
        }))
    }
}

/// LLVM would split the intrinsic into a multiplication and an addition.
#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn add_dot_halves(mut sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
    // SAFETY: the instruction is of AVX-VNNI, and uses only these registers.
    unsafe {
        asm!(
            "{{vex}} vpdpwssd {}, {}, {}",
            inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl Vnni for AvxVnni {
    #[inline(always)]
    fn add_dot_bytes(self, sum: Ints, unsigned: Ints, signed: Ints) -> Ints {
        // SAFETY: `self` proves AVX2 and AVX-VNNI.
        unsafe {
            [
                pin(_mm256_dpbusd_avx_epi32(sum[0], unsigned[0], signed[0])),
                pin(_mm256_dpbusd_avx_epi32(sum[1], unsigned[1], signed[1])),
            ]
        }
    }

    #[inline(always)]
    fn add_dot_halves(self, sum: Ints, a: Ints, b: Ints) -> Ints {
        // SAFETY: `self` proves AVX2 and AVX-VNNI.
        unsafe { [add_dot_halves(sum[0], a[0], b[0]), add_dot_halves(sum[1], a[1], b[1])] }
    }
}
