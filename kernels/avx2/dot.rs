//! Exact dot products without VNNI.

use std::arch::asm;
use std::arch::x86_64::*;

use super::Avx2;
use super::lanes::both;
use crate::kernels::vector::{Dot, Lanes};
use crate::quant::Layout;

type Ints = [__m256i; 2];

/// Four-bit codes times bytes, summed in 16 bits until the block ends.
///
/// Each 16-bit half of a lane takes 16 products of at most 15 · 127, and 30,480 fits.
pub(super) struct Nibbles<const OFFSET: bool>;

impl<const OFFSET: bool> Dot for Nibbles<OFFSET> {
    type Lanes = Avx2;

    const LAYOUT: Layout = if OFFSET { Layout::OFFSET_4 } else { Layout::CENTRED_4 };
    const PARTS: usize = 2;

    #[inline(always)]
    fn operand(lanes: Avx2, line: Ints, part: usize) -> Ints {
        if part == 0 { lanes.low_nibbles(line) } else { lanes.high_nibbles(line) }
    }

    #[inline(always)]
    fn store_codes(lanes: Avx2, codes: [Ints; 2], words: &mut [u32]) {
        lanes.store_bytes(codes, &mut words.as_chunks_mut().0[0]);
    }

    #[inline(always)]
    fn begin(lanes: Avx2, _: u32, weights: Ints, x: Ints) -> Ints {
        both!(lanes, |i| pin(_mm256_maddubs_epi16(weights[i], x[i])))
    }

    #[inline(always)]
    fn step(lanes: Avx2, sum: Ints, weights: Ints, x: Ints) -> Ints {
        let products = Self::begin(lanes, 0, weights, x);
        both!(lanes, |i| pin(_mm256_add_epi16(sum[i], products[i])))
    }

    #[inline(always)]
    fn end(lanes: Avx2, sum: Ints, start: u32) -> Ints {
        let start = lanes.splat(start);
        let dot = both!(lanes, |i| pin(_mm256_madd_epi16(sum[i], _mm256_set1_epi16(1))));
        both!(lanes, |i| pin(_mm256_add_epi32(dot[i], start[i])))
    }
}

/// Eight-bit codes times activations, both widened to 16 bits, since `vpmaddubsw` would saturate.
///
/// A lane of four codes gives two operands: codes 0 and 2, then codes 1 and 3.
pub(super) struct Words;

impl Dot for Words {
    type Lanes = Avx2;

    const LAYOUT: Layout = Layout::CENTRED_8;
    const PARTS: usize = 2;

    #[inline(always)]
    fn operand(lanes: Avx2, line: Ints, part: usize) -> Ints {
        if part == 0 {
            both!(lanes, |i| _mm256_and_si256(line[i], _mm256_set1_epi16(0xff)))
        } else {
            both!(lanes, |i| _mm256_srli_epi16::<8>(line[i]))
        }
    }

    #[inline(always)]
    fn store_codes(lanes: Avx2, codes: [Ints; 2], words: &mut [u32]) {
        const SWAP_MIDDLE: i32 = 0b11_01_10_00;
        let pairs = both!(lanes, |i| {
            // Packing interleaves the two registers in groups of four; the permutation undoes it.
            let packed = _mm256_packs_epi32(codes[i][0], codes[i][1]);
            let in_order = _mm256_permute4x64_epi64::<SWAP_MIDDLE>(packed);
            _mm256_shufflehi_epi16::<SWAP_MIDDLE>(_mm256_shufflelo_epi16::<SWAP_MIDDLE>(in_order))
        });
        words.copy_from_slice(&bytemuck::must_cast::<_, [u32; 16]>(pairs));
    }

    #[inline(always)]
    fn begin(lanes: Avx2, start: u32, weights: Ints, x: Ints) -> Ints {
        Self::step(lanes, lanes.splat(start), weights, x)
    }

    #[inline(always)]
    fn step(lanes: Avx2, sum: Ints, weights: Ints, x: Ints) -> Ints {
        let products = both!(lanes, |i| pin(_mm256_madd_epi16(weights[i], x[i])));
        both!(lanes, |i| pin(_mm256_add_epi32(sum[i], products[i])))
    }

    #[inline(always)]
    fn end(_: Avx2, sum: Ints, _: u32) -> Ints {
        sum
    }
}

/// Hides a running sum from LLVM, which otherwise regroups the additions and spills their terms.
#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: the template is only a comment, so the register and all else are left as they are.
    unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}
