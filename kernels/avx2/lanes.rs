//! Sixteen lanes as two AVX2 registers.

use std::arch::x86_64::*;

use bytemuck::must_cast;
use half::{bf16, f16};

use crate::Backend;
use crate::kernels::vector::{LANES, Lanes};
use crate::kernels::{Cpu, Features};
use crate::quant::Line;

/// Proof that the CPU has AVX2, FMA and F16C.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

/// Evaluates intrinsics that work on registers alone, given the proof that they exist.
macro_rules! avx2 {
    ($proof:expr, $body:expr) => {{
        let _: $crate::kernels::avx2::Avx2 = $proof;
        // SAFETY: an `Avx2` exists only where the CPU has AVX2, FMA and F16C, and the body reads
        // and writes no memory through pointers.
        unsafe { $body }
    }};
}

/// [`avx2`] for each of the two registers.
macro_rules! both {
    ($proof:expr, |$half:ident| $body:expr) => {
        $crate::kernels::avx2::lanes::avx2!(
            $proof,
            [
                {
                    let $half = 0;
                    $body
                },
                {
                    let $half = 1;
                    $body
                },
            ]
        )
    };
}
pub(super) use {avx2, both};

impl Lanes for Avx2 {
    type Ints = [__m256i; 2];
    type Floats = [__m256; 2];

    const BACKEND: Backend = Backend::Avx2;
    const NEEDS: Features = Features::AVX2_BACKEND;
    /// Eight of the 16 registers.
    const TILE_VECTORS: usize = 4;
    /// 24 KiB of a 32 KiB L1.
    const UNPACKED_LINES: usize = 384;

    fn new(cpu: Cpu) -> Self {
        assert!(cpu.features().contains(Self::NEEDS));
        Self(())
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enter(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { enter(body) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const Line) {
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn load(self, line: &Line) -> Self::Ints {
        must_cast(*line)
    }

    #[inline(always)]
    fn store(self, ints: Self::Ints, line: &mut Line) {
        *line = must_cast(ints);
    }

    #[inline(always)]
    fn splat(self, word: u32) -> Self::Ints {
        [avx2!(self, _mm256_set1_epi32(word as i32)); 2]
    }

    #[inline(always)]
    fn low_nibbles(self, bytes: Self::Ints) -> Self::Ints {
        both!(self, |i| _mm256_and_si256(bytes[i], _mm256_set1_epi8(0x0f)))
    }

    #[inline(always)]
    fn high_nibbles(self, bytes: Self::Ints) -> Self::Ints {
        self.low_nibbles(both!(self, |i| _mm256_srli_epi16::<4>(bytes[i])))
    }

    #[inline(always)]
    fn as_floats(self, ints: Self::Ints) -> Self::Floats {
        must_cast(ints)
    }

    #[inline(always)]
    fn load_f32(self, values: &[f32; LANES]) -> Self::Floats {
        must_cast(*values)
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; LANES]) -> Self::Floats {
        let halves: [__m128i; 2] = must_cast(*values);
        both!(self, |i| _mm256_cvtph_ps(halves[i]))
    }

    #[inline(always)]
    fn load_bf16(self, values: &[bf16; LANES]) -> Self::Floats {
        let halves: [__m128i; 2] = must_cast(*values);
        must_cast(both!(self, |i| _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves[i]))))
    }

    #[inline(always)]
    fn store_f32(self, floats: Self::Floats, out: &mut [f32; LANES]) {
        *out = must_cast(floats);
    }

    #[inline(always)]
    fn store_f16(self, floats: Self::Floats, out: &mut [f16; LANES]) {
        *out = must_cast(both!(self, |i| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats[i])));
    }

    #[inline(always)]
    fn splat_f32(self, value: f32) -> Self::Floats {
        [avx2!(self, _mm256_set1_ps(value)); 2]
    }

    #[inline(always)]
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        both!(self, |i| _mm256_add_ps(a[i], b[i]))
    }

    #[inline(always)]
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        both!(self, |i| _mm256_mul_ps(a[i], b[i]))
    }

    #[inline(always)]
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        both!(self, |i| _mm256_div_ps(a[i], b[i]))
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
        both!(self, |i| _mm256_fmadd_ps(a[i], b[i], c[i]))
    }

    #[inline(always)]
    fn largest_magnitude(self, block: [Self::Floats; 2]) -> f32 {
        // Without their signs, floats order as their bits do.
        let bits: [Self::Ints; 2] = must_cast(block);
        let [low, high] = both!(self, |i| {
            let magnitude = _mm256_set1_epi32(i32::MAX);
            let [a, b] = bits[i];
            _mm256_max_epi32(_mm256_and_si256(a, magnitude), _mm256_and_si256(b, magnitude))
        });
        avx2!(self, {
            let [a, b]: [__m128i; 2] = must_cast(_mm256_max_epi32(low, high));
            let four = _mm_max_epi32(a, b);
            let two = _mm_max_epi32(four, _mm_shuffle_epi32::<0b01_00_11_10>(four));
            let one = _mm_max_epi32(two, _mm_shuffle_epi32::<0b10_11_00_01>(two));
            _mm_cvtss_f32(must_cast(one))
        })
    }

    #[inline(always)]
    fn round(self, floats: Self::Floats) -> Self::Ints {
        both!(self, |i| _mm256_cvtps_epi32(floats[i]))
    }

    #[inline(always)]
    fn sum(self, block: [Self::Ints; 2]) -> i32 {
        let [low, high] = both!(self, |i| _mm256_add_epi32(block[i][0], block[i][1]));
        avx2!(self, {
            let [a, b]: [__m128i; 2] = must_cast(_mm256_add_epi32(low, high));
            let four = _mm_add_epi32(a, b);
            let two = _mm_add_epi32(four, _mm_shuffle_epi32::<0b01_00_11_10>(four));
            _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32::<0b10_11_00_01>(two)))
        })
    }

    #[inline(always)]
    fn store_bytes(self, block: [Self::Ints; 2], out: &mut [u32; 8]) {
        let [low, high] = both!(self, |i| _mm256_packs_epi32(block[i][0], block[i][1]));
        // Packing works within each 128-bit half; the permutation restores the order.
        *out = must_cast(avx2!(self, {
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), order)
        }));
    }
}
