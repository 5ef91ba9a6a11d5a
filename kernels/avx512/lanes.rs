//! Sixteen lanes as one AVX-512 register.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;
use half::{bf16, f16};

use crate::kernels::vector::expand::{ByPermutes, OneByOne, expand};
use crate::kernels::vector::{LANES, Lanes, unroll};
use crate::kernels::{Cpu, Expand, entry_points};
use crate::quant::{Levels, Line, Table};
use crate::types::{Backend, Features};

/// Proof that the CPU has AVX-512 F, BW and VL, and the extensions that are named.
#[derive(Clone, Copy)]
pub(crate) struct Avx512<
    const VNNI: bool = false,
    const BF16: bool = false,
    const VBMI: bool = false,
>(());

pub(crate) type Avx512Vnni = Avx512<true>;
pub(crate) type Avx512Bf16 = Avx512<true, true>;
pub(super) type Avx512Vbmi = Avx512<false, false, true>;

/// Evaluates intrinsics that work on registers alone, given the proof that they exist.
macro_rules! avx512 {
    ($proof:expr, $body:expr) => {{
        let _: $crate::kernels::avx512::Avx512<_, _, _> = $proof;
        // SAFETY: an `Avx512` exists only where the CPU has AVX-512 F, BW and VL, and the body
        // reads and writes no memory through pointers.
        unsafe { $body }
    }};
}
pub(in crate::kernels) use avx512;

/// Keeps the steps in the order written. LLVM otherwise finishes one sum at a time, and spills
/// the operands that the others still need.
#[inline]
#[target_feature(enable = "avx512f")]
pub(super) fn pin(mut sum: __m512i) -> __m512i {
    // SAFETY: the template is only a comment, so the register and all else are left as they are.
    unsafe { asm!("/* {} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

impl<const VNNI: bool, const BF16: bool, const VBMI: bool> Lanes for Avx512<VNNI, BF16, VBMI> {
    type Ints = __m512i;
    type Floats = __m512;
    type Table = __m512;

    // Of the CPUs that have VNNI, only Cascade Lake and Cooper Lake lack VBMI.
    const EXPAND: Expand = |cpu, compact, from, to| {
        if VNNI && cpu.features().contains(Avx512Vbmi::NEEDS) {
            expand::<Avx512Vbmi, ByPermutes>(cpu, compact, from, to)
        } else {
            expand::<Avx512, OneByOne>(cpu, compact, from, to)
        }
    };
    const BACKEND: Backend = Backend::Avx512;
    const NEEDS: Features = Features::AVX512_BACKEND
        .with(if VNNI { Features::AVX512VNNI } else { Features::NONE })
        .with(if BF16 { Features::AVX512BF16 } else { Features::NONE })
        .with(if VBMI { Features::AVX512VBMI } else { Features::NONE });
    const REGISTERS: usize = 32;

    fn new(cpu: Cpu) -> Self {
        assert!(cpu.features().contains(Self::NEEDS));
        Self(())
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        // SAFETY: `self` proves that the CPU has these features and the ones that they imply.
        unsafe {
            if const { VBMI } {
                entry_points::avx512_vbmi::enter(body)
            } else if const { VNNI && BF16 } {
                entry_points::avx512_bf16::enter(body)
            } else if const { VNNI } {
                entry_points::avx512_vnni::enter(body)
            } else {
                entry_points::avx512::enter(body)
            }
        }
    }

    #[inline(always)]
    fn prefetch_l2(self, address: *const Line) {
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_l1(self, address: *const Line) {
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn load(self, line: &Line) -> __m512i {
        must_cast(*line)
    }

    #[inline(always)]
    fn store(self, ints: __m512i, line: &mut Line) {
        *line = must_cast(ints);
    }

    #[inline(always)]
    fn splat(self, word: u32) -> __m512i {
        avx512!(self, _mm512_set1_epi32(word as i32))
    }

    #[inline(always)]
    fn bits(self, ints: __m512i, shift: u32, mask: u32) -> __m512i {
        avx512!(
            self,
            _mm512_and_si512(_mm512_srlv_epi32(ints, self.splat(shift)), self.splat(mask))
        )
    }

    #[inline(always)]
    fn bits_up(self, ints: __m512i, shift: u32, mask: u32) -> __m512i {
        avx512!(
            self,
            _mm512_and_si512(_mm512_sllv_epi32(ints, self.splat(shift)), self.splat(mask))
        )
    }

    #[inline(always)]
    fn xor_rotated(self, sum: __m512i, ints: __m512i, by: u32, mask: u32) -> __m512i {
        avx512!(self, {
            let rotated = _mm512_rolv_epi32(ints, self.splat(by));
            _mm512_xor_si512(sum, _mm512_and_si512(rotated, self.splat(mask)))
        })
    }

    #[inline(always)]
    fn look_up_bytes(self, levels: Levels, indices: __m512i) -> __m512i {
        avx512!(self, _mm512_shuffle_epi8(_mm512_broadcast_i32x4(must_cast(levels)), indices))
    }

    #[inline(always)]
    fn load_i8(self, values: &[i8; LANES]) -> __m512i {
        avx512!(self, _mm512_cvtepi8_epi32(must_cast(*values)))
    }

    #[inline(always)]
    fn load_pairs(self, values: &[[u8; 2]; LANES]) -> __m512i {
        avx512!(self, _mm512_cvtepu8_epi16(must_cast(*values)))
    }

    #[inline(always)]
    fn as_floats(self, ints: __m512i) -> __m512 {
        must_cast(ints)
    }

    #[inline(always)]
    fn add_ints(self, a: __m512i, b: __m512i) -> __m512i {
        avx512!(self, _mm512_add_epi32(a, b))
    }

    #[inline(always)]
    fn mul_ints(self, a: __m512i, b: __m512i) -> __m512i {
        avx512!(self, _mm512_mullo_epi32(a, b))
    }

    #[inline(always)]
    fn convert(self, ints: __m512i) -> __m512 {
        avx512!(self, _mm512_cvtepi32_ps(ints))
    }

    #[inline(always)]
    fn nibble_as_float(self, line: __m512i, position: usize) -> __m512 {
        let numbers = self.load_u8(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
        self.look_up(&numbers, line, position)
    }

    #[inline(always)]
    fn byte_as_float(self, line: __m512i, position: usize) -> __m512 {
        // An index with its top bit set selects zero.
        let select = |lane: u32| 0x8080_8000 + lane * 4 + position as u32;
        let indices = must_cast([[select(0), select(1), select(2), select(3)]; 4]);
        self.convert(avx512!(self, _mm512_shuffle_epi8(line, indices)))
    }

    #[inline(always)]
    fn bf16_as_float(self, line: __m512i, position: usize) -> __m512 {
        must_cast(avx512!(
            self,
            match position {
                0 => _mm512_slli_epi32::<16>(line),
                _ => _mm512_and_si512(line, _mm512_set1_epi32(-1 << 16)),
            }
        ))
    }

    /// The shift leaves a copy of the sign in the top bit of the exponent. Adding one at the end of
    /// the fraction flips that bit only in a NaN, and only there should it be set.
    #[inline(always)]
    fn e4m3_as_float(self, line: __m512i, position: usize) -> __m512 {
        avx512!(self, {
            let high = match position % 2 {
                0 => _mm512_slli_epi16::<8>(line),
                _ => self.bits(line, 0, 0xff00_ff00),
            };
            let moved = _mm512_srai_epi16::<1>(high);
            let flipped =
                self.bits(_mm512_add_epi16(moved, self.splat(0x0080_0080)), 0, 0x4000_4000);
            let halves: [__m256i; 2] = must_cast(_mm512_xor_si512(moved, flipped));
            _mm512_cvtph_ps(halves[position / 2])
        })
    }

    #[inline(always)]
    fn table(self, values: &Table) -> __m512 {
        must_cast(*values)
    }

    /// `vpermps` reads the low four bits of each index and ignores the rest, so there is no mask.
    #[inline(always)]
    fn look_up(self, table: &__m512, line: __m512i, position: usize) -> __m512 {
        let shift = self.splat((position % 4 * 8 + position / 4 * 4) as u32);
        avx512!(self, _mm512_permutexvar_ps(_mm512_srlv_epi32(line, shift), *table))
    }

    #[inline(always)]
    fn load_u8(self, values: &[u8; LANES]) -> __m512 {
        self.convert(avx512!(self, _mm512_cvtepu8_epi32(must_cast(*values))))
    }

    #[inline(always)]
    fn load_f32(self, values: &[f32; LANES]) -> __m512 {
        must_cast(*values)
    }

    #[inline(always)]
    fn load_f16(self, values: &[f16; LANES]) -> __m512 {
        avx512!(self, _mm512_cvtph_ps(must_cast(*values)))
    }

    #[inline(always)]
    fn load_bf16(self, values: &[bf16; LANES]) -> __m512 {
        must_cast(avx512!(self, _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(must_cast(*values)))))
    }

    #[inline(always)]
    fn store_f32(self, floats: __m512, out: &mut [f32; LANES]) {
        *out = must_cast(floats);
    }

    #[inline(always)]
    fn store_f16(self, floats: __m512, out: &mut [f16; LANES]) {
        *out = must_cast(avx512!(self, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats)));
    }

    #[inline(always)]
    fn splat_f32(self, value: f32) -> __m512 {
        avx512!(self, _mm512_set1_ps(value))
    }

    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        avx512!(self, _mm512_add_ps(a, b))
    }

    #[inline(always)]
    fn sub(self, a: __m512, b: __m512) -> __m512 {
        avx512!(self, _mm512_sub_ps(a, b))
    }

    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        avx512!(self, _mm512_mul_ps(a, b))
    }

    #[inline(always)]
    fn div(self, a: __m512, b: __m512) -> __m512 {
        avx512!(self, _mm512_div_ps(a, b))
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        avx512!(self, _mm512_fmadd_ps(a, b, c))
    }

    #[inline(always)]
    fn min(self, a: __m512, b: __m512) -> __m512 {
        avx512!(self, _mm512_min_ps(a, b))
    }

    #[inline(always)]
    fn max(self, a: __m512, b: __m512) -> __m512 {
        avx512!(self, _mm512_max_ps(a, b))
    }

    #[inline(always)]
    fn pin(self, floats: __m512) -> __m512 {
        must_cast(avx512!(self, pin(must_cast(floats))))
    }

    #[inline(always)]
    fn max_magnitudes(self, bits: __m512i, floats: __m512) -> __m512i {
        avx512!(self, _mm512_max_epu32(bits, must_cast(_mm512_abs_ps(floats))))
    }

    #[inline(always)]
    fn largest(self, [a, b, c, d]: [__m512i; 4]) -> [f32; 4] {
        avx512!(self, {
            let ab = _mm512_max_epu32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let cd = _mm512_max_epu32(_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            let all =
                _mm512_max_epu32(_mm512_unpacklo_epi64(ab, cd), _mm512_unpackhi_epi64(ab, cd));
            let [low, high]: [__m256i; 2] = must_cast(all);
            let [low, high]: [__m128i; 2] = must_cast(_mm256_max_epu32(low, high));
            must_cast(_mm_max_epu32(low, high))
        })
    }

    #[inline(always)]
    fn round(self, floats: __m512) -> __m512i {
        avx512!(self, _mm512_cvtps_epi32(floats))
    }

    #[inline(always)]
    fn sum_quads(self, ints: __m512i) -> [i32; 4] {
        let [low, high]: [__m256i; 2] = must_cast(ints);
        let [a, b]: [__m128i; 2] = must_cast(avx512!(self, _mm256_add_epi32(low, high)));
        must_cast(avx512!(self, _mm_add_epi32(a, b)))
    }

    #[inline(always)]
    fn to_bytes(self, ints: __m512i) -> [u32; 4] {
        must_cast(avx512!(self, _mm512_cvtepi32_epi8(ints)))
    }

    #[inline(always)]
    fn sum_four(self, [a, b, c, d]: [__m512; 4]) -> [f32; 4] {
        avx512!(self, {
            let ab = _mm512_add_ps(
                _mm512_shuffle_f32x4::<0x44>(a, b),
                _mm512_shuffle_f32x4::<0xee>(a, b),
            );
            let cd = _mm512_add_ps(
                _mm512_shuffle_f32x4::<0x44>(c, d),
                _mm512_shuffle_f32x4::<0xee>(c, d),
            );
            // Each quarter now has four sums of one vector.
            let all = _mm512_add_ps(
                _mm512_shuffle_f32x4::<0x88>(ab, cd),
                _mm512_shuffle_f32x4::<0xdd>(ab, cd),
            );
            let order = must_cast([0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]);
            let [low, high]: [__m256; 2] = must_cast(_mm512_permutexvar_ps(order, all));
            let [low, high]: [__m128; 2] = must_cast(_mm256_add_ps(low, high));
            must_cast(_mm_add_ps(low, high))
        })
    }

    #[inline(always)]
    fn equal_lanes(self, a: __m512, b: __m512) -> u16 {
        avx512!(self, _mm512_cmpeq_ps_mask(a, b))
    }

    #[inline(always)]
    fn select_equal(self, a: __m512, b: __m512, equal: __m512, other: __m512) -> __m512 {
        avx512!(self, _mm512_mask_blend_ps(self.equal_lanes(a, b), other, equal))
    }

    /// Each round interleaves line `i` with line `i + 8`, which turns the bits of a value's place by one.
    #[inline(always)]
    fn transpose(self, lines: &mut [Line; LANES]) {
        let low = must_cast([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]);
        let (high, mut all): (_, [__m512i; LANES]) =
            (self.add_ints(low, self.splat(8)), must_cast(*lines));
        unroll!(_round < 4 => {
            let before = all;
            unroll!(i < 8 => {
                all[2 * i] = avx512!(self, _mm512_permutex2var_epi32(before[i], low, before[i + 8]));
                all[2 * i + 1] = avx512!(self, _mm512_permutex2var_epi32(before[i], high, before[i + 8]));
            });
        });
        *lines = must_cast(all);
    }
}
