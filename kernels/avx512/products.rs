//! The integer products of AVX-512 BW, and those of VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::lanes::pin;
use super::{Avx512, avx512};
use crate::kernels::vector::LANES;
use crate::kernels::vector::int8::{Products, SPREAD, SWAP_MIDDLE, Vnni};

impl<const VNNI: bool, const BF16: bool> Products for Avx512<VNNI, BF16> {
    #[inline(always)]
    fn dot_byte_pairs(self, unsigned: __m512i, signed: __m512i) -> __m512i {
        avx512!(self, _mm512_maddubs_epi16(unsigned, signed))
    }

    #[inline(always)]
    fn dot_signed_pairs(self, a: __m512i, b: __m512i) -> __m512i {
        avx512!(self, {
            let signed = _mm512_mask_sub_epi8(a, _mm512_movepi8_mask(b), _mm512_setzero_si512(), a);
            _mm512_maddubs_epi16(_mm512_abs_epi8(b), signed)
        })
    }

    #[inline(always)]
    fn dot_halves(self, a: __m512i, b: __m512i) -> __m512i {
        avx512!(self, _mm512_madd_epi16(a, b))
    }

    #[inline(always)]
    fn add_halves(self, a: __m512i, b: __m512i) -> __m512i {
        avx512!(self, _mm512_add_epi16(a, b))
    }

    #[inline(always)]
    fn sub_halves(self, a: __m512i, b: __m512i) -> __m512i {
        avx512!(self, _mm512_sub_epi16(a, b))
    }

    #[inline(always)]
    fn mul_add_halves(self, a: __m512i, b: __m512i, c: __m512i) -> __m512i {
        avx512!(self, _mm512_add_epi16(_mm512_mullo_epi16(a, b), c))
    }

    #[inline(always)]
    fn odd_bytes(self, ints: __m512i) -> __m512i {
        avx512!(self, _mm512_srli_epi16::<8>(ints))
    }

    #[inline(always)]
    fn load_halves(self, values: &[i8; LANES]) -> __m512i {
        avx512!(self, {
            let bytes = _mm512_broadcast_i32x4(must_cast(*values));
            _mm512_srai_epi16::<8>(_mm512_shuffle_epi8(bytes, must_cast(SPREAD)))
        })
    }

    #[inline(always)]
    fn pin_ints(self, ints: __m512i) -> __m512i {
        avx512!(self, pin(ints))
    }

    #[inline(always)]
    fn to_halves(self, ints: __m512i) -> [u32; 8] {
        must_cast(avx512!(self, {
            let in_order = _mm512_cvtepi32_epi16(ints);
            _mm256_shufflehi_epi16::<SWAP_MIDDLE>(_mm256_shufflelo_epi16::<SWAP_MIDDLE>(in_order))
        }))
    }
}

/// LLVM would split the intrinsic into a multiplication and an addition.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add_dot_halves(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the instruction is of AVX-512 VNNI, and uses only these registers.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
            options(nomem, nostack, preserves_flags),
        );
    }
    sum
}

impl<const BF16: bool> Vnni for Avx512<true, BF16> {
    #[inline(always)]
    fn add_dot_bytes(self, sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512 and its VNNI instructions.
        unsafe { pin(_mm512_dpbusd_epi32(sum, unsigned, signed)) }
    }

    #[inline(always)]
    fn add_dot_halves(self, sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512 and its VNNI instructions.
        unsafe { add_dot_halves(sum, a, b) }
    }
}
