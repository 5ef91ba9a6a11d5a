//! The vector operations that only tile kernels need.

use std::arch::asm;
use std::arch::x86_64::*;
use std::array::from_fn;

use bytemuck::must_cast;

use crate::kernels::avx512::{Avx512, avx512};
use crate::kernels::vector::LANES;
use crate::kernels::vector::int8::{SPREAD, Vnni};

pub(crate) trait TileLanes: Vnni {
    /// Each byte wraps.
    fn sub_bytes(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// These bytes of each lane.
    fn pick_bytes(self, ints: Self::Ints, bytes: [u8; 4]) -> Self::Ints;
    /// The high byte of each 16 bits of `even`, then that of `odd`.
    fn high_bytes(self, even: Self::Ints, odd: Self::Ints) -> Self::Ints;
    /// The same for the low bytes.
    fn low_bytes(self, even: Self::Ints, odd: Self::Ints) -> Self::Ints;
    /// Each lane times 256, without the port that shifts.
    fn byte_up(self, ints: Self::Ints) -> Self::Ints;
    /// Each value in the even bytes of its lane, and each in the odd ones. The others are zero.
    fn load_alternate_bytes(self, values: &[i8; LANES]) -> [Self::Ints; 2];
    /// Values within the range of i8 as bytes, in order.
    fn to_line(self, ints: [Self::Ints; 4]) -> Self::Ints;
}

const NO_BYTE: u8 = 0x80;

/// The operand of `vpshufb` that picks these bytes of each lane, or zero for [`NO_BYTE`].
/// It is hidden from LLVM, which would replace the one instruction with two or three.
#[inline]
#[target_feature(enable = "avx512f")]
fn selector(bytes: [u8; 4]) -> __m512i {
    let word = u32::from_le_bytes(bytes);
    let mut indices =
        must_cast([[word, word + 0x0404_0404, word + 0x0808_0808, word + 0x0c0c_0c0c]; 4]);
    // SAFETY: the template is only a comment, so the register and all else are left as they are.
    unsafe {
        asm!("/* {} */", inout(zmm_reg) indices, options(pure, nomem, nostack, preserves_flags))
    };
    indices
}

const EVEN_BYTES: u64 = u64::MAX / 3;

/// Replaces the bytes of `kept` that are in `mask` with a shuffle of `other`. LLVM makes two
/// instructions of the intrinsic.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn merge(mut kept: __m512i, mask: u64, other: __m512i, indices: __m512i) -> __m512i {
    // SAFETY: the instruction is of AVX-512 BW, and uses only these registers.
    unsafe {
        asm!(
            "vpshufb {} {{{}}}, {}, {}",
            inout(zmm_reg) kept, in(kreg) mask, in(zmm_reg) other, in(zmm_reg) indices,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    kept
}

impl<const BF16: bool> TileLanes for Avx512<true, BF16> {
    #[inline(always)]
    fn sub_bytes(self, a: __m512i, b: __m512i) -> __m512i {
        avx512!(self, _mm512_sub_epi8(a, b))
    }

    #[inline(always)]
    fn pick_bytes(self, ints: __m512i, bytes: [u8; 4]) -> __m512i {
        avx512!(self, _mm512_shuffle_epi8(ints, selector(bytes)))
    }

    #[inline(always)]
    fn high_bytes(self, even: __m512i, odd: __m512i) -> __m512i {
        avx512!(self, merge(odd, EVEN_BYTES, even, selector([1, 1, 3, 3])))
    }

    #[inline(always)]
    fn low_bytes(self, even: __m512i, odd: __m512i) -> __m512i {
        avx512!(self, merge(even, !EVEN_BYTES, odd, selector([0, 0, 2, 2])))
    }

    #[inline(always)]
    fn byte_up(self, ints: __m512i) -> __m512i {
        self.pick_bytes(ints, [NO_BYTE, 0, 1, 2])
    }

    #[inline(always)]
    fn load_alternate_bytes(self, values: &[i8; LANES]) -> [__m512i; 2] {
        avx512!(self, {
            let bytes = _mm512_broadcast_i32x4(must_cast(*values));
            [
                _mm512_maskz_shuffle_epi8(EVEN_BYTES, bytes, must_cast(SPREAD)),
                _mm512_maskz_shuffle_epi8(!EVEN_BYTES, bytes, must_cast(SPREAD)),
            ]
        })
    }

    #[inline(always)]
    fn to_line(self, [a, b, c, d]: [__m512i; 4]) -> __m512i {
        // Packing works within each 128 bits; the permutation restores the order.
        let order: [u32; LANES] = from_fn(|lane| (lane % 4 * 4 + lane / 4) as u32);
        avx512!(self, {
            let bytes = _mm512_packs_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
            _mm512_permutexvar_epi32(must_cast(order), bytes)
        })
    }
}
