//! The arithmetic of tile products, from the pseudocode in Intel's Software Developer's Manual.

use std::arch::asm;
use std::hint::black_box;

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
            for byte in 0..4 {
                let mut wide = [[0; 16]; 16];
                for (wide, b) in wide.iter_mut().flatten().zip(b.iter().flatten()) {
                    *wide = extend(*b, byte, b_is_signed);
                }
                for (c, a) in c.iter_mut().zip(a) {
                    let mut sums = *c;
                    for (&a, b) in a.iter().zip(&wide[..b.len()]) {
                        let a = extend(a, byte, a_is_signed);
                        for n in 0..16 {
                            sums[n] = sums[n].wrapping_add(a.wrapping_mul(b[n]) as u32);
                        }
                    }
                    *c = sums;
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

#[inline(always)]
fn extend(element: u32, byte: u32, is_signed: bool) -> i32 {
    let value = (element >> (8 * byte) & 0xff) as i32;
    let sign = i32::from(is_signed) << 7;
    (value ^ sign).wrapping_sub(sign)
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
