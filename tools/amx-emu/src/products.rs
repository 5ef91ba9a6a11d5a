//! The arithmetic of tile products, from the pseudocode in Intel's Software Developer's Manual.

use std::arch::asm;
use std::arch::x86_64::{__m128i, _mm_add_epi32, _mm_madd_epi16};
use std::hint::black_box;

use bytemuck::must_cast;

/// Sixteen rows of sixteen 32-bit elements.
pub(crate) type Tile = [[u32; 16]; 16];

/// What the four bytes of an element are.
#[derive(Clone, Copy)]
pub(crate) enum Elements {
    Bytes { a_is_signed: bool, b_is_signed: bool },
    Bf16,
}

/// Adds `a · b` to `c`. `a` has a row for each of `c`'s, and an element for each row of `b`.
pub(crate) fn multiply(elements: Elements, c: &mut [[u32; 16]], a: &Tile, b: &[[u32; 16]]) {
    #[target_feature(enable = "avx2,fma")]
    fn quickly(elements: Elements, c: &mut [[u32; 16]], a: &Tile, b: &[[u32; 16]]) {
        anywhere(elements, c, a, b);
    }
    ignoring_mxcsr(&mut || {
        if crate::runs_avx512() {
            // SAFETY: the features have just been detected.
            unsafe { quickly(elements, c, a, b) }
        } else {
            anywhere(elements, c, a, b);
        }
    });
}

/// Runs `body` as bf16 instructions run: it rounds to nearest, has no subnormals, raises no
/// exception, and leaves the thread's MXCSR as it was.
pub(crate) fn ignoring_mxcsr(body: &mut dyn FnMut()) {
    const FIXED: u32 = 0x9fc0;
    let mut found = 0_u32;
    // SAFETY: each operand has four bytes. Only `body`, whose operands are not known at compile
    // time, runs with the other setting.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut found, in(reg) &FIXED);
        black_box(body)();
        asm!("ldmxcsr [{}]", in(reg) &found);
    }
}

#[inline(always)]
fn anywhere(elements: Elements, c: &mut [[u32; 16]], a: &Tile, b: &[[u32; 16]]) {
    match elements {
        Elements::Bytes { a_is_signed, b_is_signed } => {
            // Two bytes at a time, as 16-bit halves, which every x86-64 CPU multiplies quickly.
            for first in [0, 8] {
                let mut wide = [[0; 16]; 16];
                for (wide, b) in wide.as_flattened_mut().iter_mut().zip(b.as_flattened()) {
                    *wide = extend(*b >> first, b_is_signed);
                }
                for (c, a) in c.iter_mut().zip(a) {
                    let mut sums: [__m128i; 4] = must_cast(*c);
                    for (&a, b) in a.iter().zip(&wide[..b.len()]) {
                        let a = must_cast([extend(a >> first, a_is_signed); 4]);
                        let b: [__m128i; 4] = must_cast(*b);
                        for n in 0..4 {
                            // SAFETY: every x86-64 CPU has SSE2.
                            sums[n] = unsafe { _mm_add_epi32(sums[n], _mm_madd_epi16(a, b[n])) };
                        }
                    }
                    *c = must_cast(sums);
                }
            }
        }
        Elements::Bf16 => {
            for (c, a) in c.iter_mut().zip(a) {
                let (mut even, mut odd) = ([0.0; 16], [0.0; 16]);
                for (&a, b) in a.iter().zip(b) {
                    for n in 0..16 {
                        even[n] = flush(float(a << 16).mul_add(float(b[n] << 16), even[n]));
                        odd[n] = flush(float(a & HIGH).mul_add(float(b[n] & HIGH), odd[n]));
                    }
                }
                for n in 0..16 {
                    c[n] = flush(float(c[n]) + flush(even[n] + odd[n])).to_bits();
                }
            }
        }
    }
}

const HIGH: u32 = 0xffff_0000;

/// Bytes 0 and 2, each in 16 bits.
#[inline(always)]
fn extend(element: u32, is_signed: bool) -> u32 {
    let signs = if is_signed { element & 0x0080_0080 } else { 0 };
    element & 0x00ff_00ff | signs.wrapping_mul(0x1fe)
}

#[inline(always)]
fn float(bits: u32) -> f32 {
    flush(f32::from_bits(bits))
}

/// A subnormal becomes a zero of its sign.
#[inline(always)]
pub(crate) fn flush(value: f32) -> f32 {
    let bits = value.to_bits();
    f32::from_bits(if bits & 0x7f80_0000 == 0 { bits & 0x8000_0000 } else { bits })
}
