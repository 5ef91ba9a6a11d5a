//! VBMI's permutes of bytes.

use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::lanes::{Avx512Vbmi, avx512};
use crate::kernels::vector::expand::Permutes;

impl Permutes for Avx512Vbmi {
    #[inline(always)]
    fn bytes_with(self, bytes: __m512i, bit: u32) -> u64 {
        avx512!(self, _mm512_test_epi8_mask(bytes, _mm512_set1_epi8(1 << bit)))
    }

    #[inline(always)]
    fn blend_bytes(self, mask: u64, clear: __m512i, set: __m512i) -> __m512i {
        avx512!(self, _mm512_mask_blend_epi8(mask, clear, set))
    }

    #[inline(always)]
    fn permute_bytes(self, table: &[u8; 128], indices: __m512i) -> __m512i {
        let [first, second]: [__m512i; 2] = must_cast(*table);
        // SAFETY: `self` proves that the CPU has VBMI.
        unsafe { _mm512_permutex2var_epi8(first, indices, second) }
    }

    #[inline(always)]
    fn pick_bytes(self, ints: __m512i, offsets: [u8; 8]) -> __m512i {
        // SAFETY: `self` proves that the CPU has VBMI.
        unsafe {
            _mm512_multishift_epi64_epi8(_mm512_set1_epi64(i64::from_le_bytes(offsets)), ints)
        }
    }
}
