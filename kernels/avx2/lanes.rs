//! Sixteen lanes as two AVX2 registers.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;
use half::{bf16, f16};

use crate::kernels::vector::expand::{OneByOne, expand};
use crate::kernels::vector::{LANES, Lanes};
use crate::kernels::{Cpu, Expand, entry_points};
use crate::quant::{Levels, Line, Table};
use crate::types::{Backend, Features};

/// Proof that the CPU has AVX2, FMA and F16C, and with `VNNI` AVX-VNNI too.
#[derive(Clone, Copy)]
pub(crate) struct Avx2<const VNNI: bool = false>(());

pub(crate) type AvxVnni = Avx2<true>;

/// Evaluates intrinsics that work on registers alone, given the proof that they exist.
macro_rules! avx2 {
    ($proof:expr, $body:expr) => {{
        let _: $crate::kernels::avx2::Avx2<_> = $proof;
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

impl<const VNNI: bool> Lanes for Avx2<VNNI> {
    type Ints = [__m256i; 2];
    type Floats = [__m256; 2];
    /// Byte 0, 1, 2 and 3 of every entry, in both halves of a register.
    type Table = [__m256i; 4];

    const EXPAND: Expand = expand::<Avx2, OneByOne>;
    const BACKEND: Backend = Backend::Avx2;
    const NEEDS: Features =
        Features::AVX2_BACKEND.with(if VNNI { Features::AVX_VNNI } else { Features::NONE });
    const REGISTERS: usize = 8;

    fn new(cpu: Cpu) -> Self {
        assert!(cpu.features().contains(Self::NEEDS));
        Self(())
    }

    #[inline(always)]
    fn enter(self, body: impl FnOnce()) {
        // SAFETY: `self` proves that the CPU has these features.
        unsafe {
            if const { VNNI } {
                entry_points::avx_vnni::enter(body)
            } else {
                entry_points::avx2::enter(body)
            }
        }
    }

    #[inline(always)]
    fn prefetch_l1(self, address: *const Line) {
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_l2(self, address: *const Line) {
        // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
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
    fn bits(self, ints: Self::Ints, shift: u32, mask: u32) -> Self::Ints {
        let (shift, mask) = (self.splat(shift), self.splat(mask));
        both!(self, |i| _mm256_and_si256(_mm256_srlv_epi32(ints[i], shift[i]), mask[i]))
    }

    #[inline(always)]
    fn bits_up(self, ints: Self::Ints, shift: u32, mask: u32) -> Self::Ints {
        let (shift, mask) = (self.splat(shift), self.splat(mask));
        both!(self, |i| _mm256_and_si256(_mm256_sllv_epi32(ints[i], shift[i]), mask[i]))
    }

    #[inline(always)]
    fn xor_rotated(self, sum: Self::Ints, ints: Self::Ints, by: u32, mask: u32) -> Self::Ints {
        let (up, down) = (self.bits_up(ints, by, u32::MAX), self.bits(ints, 32 - by, u32::MAX));
        let mask = self.splat(mask);
        both!(self, |i| _mm256_xor_si256(
            sum[i],
            _mm256_and_si256(_mm256_or_si256(up[i], down[i]), mask[i])
        ))
    }

    #[inline(always)]
    fn look_up_bytes(self, levels: Levels, indices: Self::Ints) -> Self::Ints {
        both!(self, |i| _mm256_shuffle_epi8(
            _mm256_broadcastsi128_si256(must_cast(levels)),
            indices[i]
        ))
    }

    #[inline(always)]
    fn load_i8(self, values: &[i8; LANES]) -> Self::Ints {
        let halves: [i64; 2] = must_cast(*values);
        both!(self, |i| _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(halves[i])))
    }

    #[inline(always)]
    fn load_pairs(self, values: &[[u8; 2]; LANES]) -> Self::Ints {
        let halves: [__m128i; 2] = must_cast(*values);
        both!(self, |i| _mm256_cvtepu8_epi16(halves[i]))
    }

    #[inline(always)]
    fn as_floats(self, ints: Self::Ints) -> Self::Floats {
        must_cast(ints)
    }

    #[inline(always)]
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        both!(self, |i| _mm256_add_epi32(a[i], b[i]))
    }

    #[inline(always)]
    fn mul_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        both!(self, |i| _mm256_mullo_epi32(a[i], b[i]))
    }

    #[inline(always)]
    fn convert(self, ints: Self::Ints) -> Self::Floats {
        both!(self, |i| _mm256_cvtepi32_ps(ints[i]))
    }

    #[inline(always)]
    fn nibble_as_float(self, line: Self::Ints, position: usize) -> Self::Floats {
        let bytes = self.bits(line, position as u32 / 4 * 4, 0x0f0f_0f0f);
        // Left visible, the mask is applied again after each of the four shuffles.
        self.byte_as_float(both!(self, |i| opaque(bytes[i])), position % 4)
    }

    #[inline(always)]
    fn byte_as_float(self, line: Self::Ints, position: usize) -> Self::Floats {
        // An index with its top bit set selects zero.
        let select = |lane: u32| 0x8080_8000 + lane * 4 + position as u32;
        let indices = must_cast([[select(0), select(1), select(2), select(3)]; 2]);
        self.convert(both!(self, |i| match position {
            0 => _mm256_and_si256(line[i], _mm256_set1_epi32(0xff)),
            3 => _mm256_srli_epi32::<24>(line[i]),
            _ => _mm256_shuffle_epi8(line[i], indices),
        }))
    }

    #[inline(always)]
    fn bf16_as_float(self, line: Self::Ints, position: usize) -> Self::Floats {
        must_cast(both!(self, |i| match position {
            0 => _mm256_slli_epi32::<16>(line[i]),
            _ => _mm256_and_si256(line[i], _mm256_set1_epi32(-1 << 16)),
        }))
    }

    /// As on AVX-512.
    #[inline(always)]
    fn e4m3_as_float(self, line: Self::Ints, position: usize) -> Self::Floats {
        let halves: [__m128i; 2] = must_cast(avx2!(self, {
            let high = match position % 2 {
                0 => _mm256_slli_epi16::<8>(line[position / 2]),
                _ => _mm256_and_si256(line[position / 2], _mm256_set1_epi16(-0x100)),
            };
            let moved = _mm256_srai_epi16::<1>(high);
            let flipped = _mm256_add_epi16(moved, _mm256_set1_epi16(0x80));
            _mm256_xor_si256(moved, _mm256_and_si256(flipped, _mm256_set1_epi16(0x4000)))
        }));
        both!(self, |i| _mm256_cvtph_ps(halves[i]))
    }

    #[inline(always)]
    fn table(self, values: &Table) -> Self::Table {
        let entries: [[u8; 4]; 16] = must_cast(*values);
        let mut planes = [[[0; 16]; 2]; 4];
        for (byte, plane) in planes.iter_mut().enumerate() {
            *plane = [std::array::from_fn(|entry| entries[entry][byte]); 2];
        }
        must_cast(planes)
    }

    /// `vpermps` has eight entries here, and two of them and a blend are slower than this: look up
    /// each byte of 32 entries with `vpshufb`, then interleave the bytes. The eight positions of a
    /// line share all but the last instruction.
    #[inline(always)]
    fn look_up(self, table: &Self::Table, line: Self::Ints, position: usize) -> Self::Floats {
        // Interleaving transposes each 4 × 4 bytes, so they are transposed beforehand too.
        let transpose = must_cast([[0_u8, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]; 2]);
        let line = both!(self, |i| _mm256_shuffle_epi8(line[i], transpose));
        let indices = self.bits(line, position as u32 / 4 * 4, 0x0f0f_0f0f);
        must_cast(both!(self, |i| {
            let a = _mm256_shuffle_epi8(table[0], indices[i]);
            let b = _mm256_shuffle_epi8(table[1], indices[i]);
            let c = _mm256_shuffle_epi8(table[2], indices[i]);
            let d = _mm256_shuffle_epi8(table[3], indices[i]);
            let (low, high) = match position % 4 / 2 {
                0 => (_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d)),
                _ => (_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d)),
            };
            match position % 2 {
                0 => _mm256_unpacklo_epi16(low, high),
                _ => _mm256_unpackhi_epi16(low, high),
            }
        }))
    }

    #[inline(always)]
    fn load_u8(self, values: &[u8; LANES]) -> Self::Floats {
        let halves: [i64; 2] = must_cast(*values);
        self.convert(both!(self, |i| _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(halves[i]))))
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
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        both!(self, |i| _mm256_sub_ps(a[i], b[i]))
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
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        both!(self, |i| _mm256_min_ps(a[i], b[i]))
    }

    #[inline(always)]
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        both!(self, |i| _mm256_max_ps(a[i], b[i]))
    }

    #[inline(always)]
    fn pin(self, floats: Self::Floats) -> Self::Floats {
        must_cast(both!(self, |i| pin(must_cast(floats[i]))))
    }

    #[inline(always)]
    fn max_magnitudes(self, bits: Self::Ints, floats: Self::Floats) -> Self::Ints {
        let (floats, magnitude): (Self::Ints, _) = (must_cast(floats), self.splat(u32::MAX >> 1));
        both!(self, |i| _mm256_max_epu32(bits[i], _mm256_and_si256(floats[i], magnitude[i])))
    }

    #[inline(always)]
    fn largest(self, [a, b, c, d]: [Self::Ints; 4]) -> [f32; 4] {
        avx2!(self, {
            let (a, b) = (_mm256_max_epu32(a[0], a[1]), _mm256_max_epu32(b[0], b[1]));
            let (c, d) = (_mm256_max_epu32(c[0], c[1]), _mm256_max_epu32(d[0], d[1]));
            let ab = _mm256_max_epu32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let cd = _mm256_max_epu32(_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            let all =
                _mm256_max_epu32(_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd));
            let [low, high]: [__m128i; 2] = must_cast(all);
            must_cast(_mm_max_epu32(low, high))
        })
    }

    #[inline(always)]
    fn round(self, floats: Self::Floats) -> Self::Ints {
        both!(self, |i| _mm256_cvtps_epi32(floats[i]))
    }

    #[inline(always)]
    fn sum_quads(self, [low, high]: Self::Ints) -> [i32; 4] {
        must_cast(avx2!(self, {
            let [a, b]: [__m128i; 2] = must_cast(_mm256_add_epi32(low, high));
            _mm_add_epi32(a, b)
        }))
    }

    #[inline(always)]
    fn to_bytes(self, [low, high]: Self::Ints) -> [u32; 4] {
        // Packing works within each 128-bit half; the shuffle restores the order.
        must_cast(avx2!(self, {
            let [a, b]: [__m128i; 2] = must_cast(_mm256_packs_epi32(low, high));
            _mm_shuffle_epi32::<0b11_01_10_00>(_mm_packs_epi16(a, b))
        }))
    }

    #[inline(always)]
    fn sum_four(self, [a, b, c, d]: [Self::Floats; 4]) -> [f32; 4] {
        avx2!(self, {
            let (a, b) = (_mm256_add_ps(a[0], a[1]), _mm256_add_ps(b[0], b[1]));
            let (c, d) = (_mm256_add_ps(c[0], c[1]), _mm256_add_ps(d[0], d[1]));
            let ac =
                _mm256_add_ps(_mm256_blend_ps::<0xf0>(a, c), _mm256_permute2f128_ps::<0x21>(a, c));
            let bd =
                _mm256_add_ps(_mm256_blend_ps::<0xf0>(b, d), _mm256_permute2f128_ps::<0x21>(b, d));
            let all =
                _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ac, bd), _mm256_shuffle_ps::<0xee>(ac, bd));
            let [low, high]: [__m128; 2] = must_cast(all);
            must_cast(_mm_hadd_ps(low, high))
        })
    }

    #[inline(always)]
    fn equal_lanes(self, a: Self::Floats, b: Self::Floats) -> u16 {
        let [low, high] =
            both!(self, |i| _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_EQ_OQ>(a[i], b[i])));
        (low | high << 8) as u16
    }

    #[inline(always)]
    fn select_equal(
        self,
        a: Self::Floats,
        b: Self::Floats,
        equal: Self::Floats,
        other: Self::Floats,
    ) -> Self::Floats {
        both!(self, |i| _mm256_blendv_ps(
            other[i],
            equal[i],
            _mm256_cmp_ps::<_CMP_EQ_OQ>(a[i], b[i])
        ))
    }

    /// Four by four values at a time, in each half of a register.
    #[inline(always)]
    fn transpose(self, lines: &mut [Line; LANES]) {
        let (from, to): ([[__m128; 4]; LANES], &mut [[__m256; 2]; LANES]) =
            (must_cast(*lines), bytemuck::must_cast_mut(lines));
        for (quarter, to) in to.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            for (half, from) in from.as_chunks::<8>().0.iter().enumerate() {
                let row = |i: usize| must_cast([from[i][quarter], from[i + 4][quarter]]);
                avx2!(self, {
                    let (a, b) =
                        (_mm256_unpacklo_ps(row(0), row(1)), _mm256_unpacklo_ps(row(2), row(3)));
                    let (c, d) =
                        (_mm256_unpackhi_ps(row(0), row(1)), _mm256_unpackhi_ps(row(2), row(3)));
                    (to[0][half], to[1][half]) =
                        (_mm256_shuffle_ps::<0x44>(a, b), _mm256_shuffle_ps::<0xee>(a, b));
                    (to[2][half], to[3][half]) =
                        (_mm256_shuffle_ps::<0x44>(c, d), _mm256_shuffle_ps::<0xee>(c, d));
                });
            }
        }
    }
}

/// Hides a running sum from LLVM, which otherwise regroups the additions and spills their terms.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn pin(mut sum: __m256i) -> __m256i {
    // SAFETY: the template is only a comment, so the register and all else are left as they are.
    unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

/// Hides how a value was made. Unlike [`pin`], calls may be merged and moved.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn opaque(mut value: __m256i) -> __m256i {
    // SAFETY: the template is only a comment, so the register and all else are left as they are.
    unsafe {
        asm!("/* {} */", inout(ymm_reg) value, options(pure, nomem, nostack, preserves_flags))
    };
    value
}
