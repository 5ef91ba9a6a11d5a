//! Exact dot products without VNNI.

use std::arch::x86_64::*;

use super::Avx2;
use super::lanes::{avx2, both, pin};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::int8::Dot;
use crate::quant::Codes;

type Ints = [__m256i; 2];

/// Four-bit codes times bytes, summed in 16 bits for a span of 32.
///
/// Each 16-bit half of a lane takes 16 products of at most 15 · 128, and 30,720 fits.
pub(super) struct Nibbles;

impl Dot for Nibbles {
    type Lanes = Avx2;

    const CODES: Codes = Codes::Nibbles;
    const PARTS: usize = 2;
    const SPAN: usize = 2;

    #[inline(always)]
    fn operand(lanes: Avx2, line: Ints, part: usize) -> Ints {
        if part == 0 { lanes.low_nibbles(line) } else { lanes.high_nibbles(line) }
    }

    #[inline(always)]
    fn store_codes(lanes: Avx2, codes: Ints, words: &mut [u32]) {
        words.copy_from_slice(&lanes.to_bytes(codes));
    }

    /// The compiler drops the addition to this.
    #[inline(always)]
    fn open(lanes: Avx2, _: u32) -> Ints {
        lanes.splat(0)
    }

    #[inline(always)]
    fn step(lanes: Avx2, sum: Ints, weights: Ints, x: Ints) -> Ints {
        let products = both!(lanes, |i| pin(_mm256_maddubs_epi16(weights[i], x[i])));
        both!(lanes, |i| pin(_mm256_add_epi16(sum[i], products[i])))
    }

    #[inline(always)]
    fn close(lanes: Avx2, sum: Ints, start: u32) -> Ints {
        let start = lanes.splat(start);
        let dot = both!(lanes, |i| pin(_mm256_madd_epi16(sum[i], _mm256_set1_epi16(1))));
        both!(lanes, |i| pin(_mm256_add_epi32(dot[i], start[i])))
    }
}

/// The same for a span of 64.
///
/// Each half of a lane starts from the centre's term for its own 32 activations. It may wrap on
/// the way, but it ends as 32 products of a *centred* code, from −8 · 127 to −8 · −128 each. That
/// sum can reach 32,768, which does not fit, so it is the negated sum that is kept.
pub(super) struct LongNibbles;

impl Dot for LongNibbles {
    type Lanes = Avx2;

    const CODES: Codes = Codes::Nibbles;
    const PARTS: usize = 2;
    const SPAN: usize = 4;

    #[inline(always)]
    fn operand(lanes: Avx2, line: Ints, part: usize) -> Ints {
        Nibbles::operand(lanes, line, part)
    }

    #[inline(always)]
    fn store_codes(lanes: Avx2, codes: Ints, words: &mut [u32]) {
        Nibbles::store_codes(lanes, codes, words);
    }

    #[inline(always)]
    fn start([a, b, c, d]: [i32; 4], centre: i32) -> u32 {
        bytemuck::must_cast([(centre * (a + b)) as i16, (centre * (c + d)) as i16])
    }

    #[inline(always)]
    fn open(lanes: Avx2, start: u32) -> Ints {
        lanes.splat(start)
    }

    #[inline(always)]
    fn step(lanes: Avx2, sum: Ints, weights: Ints, x: Ints) -> Ints {
        let products = both!(lanes, |i| pin(_mm256_maddubs_epi16(weights[i], x[i])));
        both!(lanes, |i| pin(_mm256_sub_epi16(sum[i], products[i])))
    }

    #[inline(always)]
    fn close(lanes: Avx2, sum: Ints, _: u32) -> Ints {
        both!(lanes, |i| pin(_mm256_madd_epi16(sum[i], _mm256_set1_epi16(-1))))
    }
}

/// Eight-bit codes times activations, both widened to 16 bits, since `vpmaddubsw` would saturate.
///
/// A lane of four codes gives two operands: codes 0 and 2, then codes 1 and 3.
pub(super) struct Words;

impl Dot for Words {
    type Lanes = Avx2;

    const CODES: Codes = Codes::Bytes;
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
    fn store_codes(lanes: Avx2, codes: Ints, words: &mut [u32]) {
        const SWAP_MIDDLE: i32 = 0b11_01_10_00;
        let pairs = avx2!(lanes, {
            // Packing interleaves the two registers in groups of four; the permutation undoes it.
            let packed = _mm256_packs_epi32(codes[0], codes[1]);
            let in_order = _mm256_permute4x64_epi64::<SWAP_MIDDLE>(packed);
            _mm256_shufflehi_epi16::<SWAP_MIDDLE>(_mm256_shufflelo_epi16::<SWAP_MIDDLE>(in_order))
        });
        words.copy_from_slice(&bytemuck::must_cast::<_, [u32; 8]>(pairs));
    }

    #[inline(always)]
    fn open(lanes: Avx2, start: u32) -> Ints {
        lanes.splat(start)
    }

    #[inline(always)]
    fn step(lanes: Avx2, sum: Ints, weights: Ints, x: Ints) -> Ints {
        let products = both!(lanes, |i| pin(_mm256_madd_epi16(weights[i], x[i])));
        both!(lanes, |i| pin(_mm256_add_epi32(sum[i], products[i])))
    }

    #[inline(always)]
    fn close(_: Avx2, sum: Ints, _: u32) -> Ints {
        sum
    }
}
