//! The activation functions, with no branches or calls, so that the compiler vectorizes them.
//!
//! Every operation is one that IEEE 754 defines exactly, so the bits are the same on any CPU.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

#[inline(always)]
pub(super) fn silu(x: f32) -> f32 {
    x / (1.0 + exp(-x))
}

/// `(1 + tanh u) / 2` is the logistic function of `2u`.
#[inline(always)]
pub(super) fn gelu_tanh(x: f32) -> f32 {
    const SLOPE: f32 = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    x / (1.0 + exp(x * (x * x).mul_add(0.044715 * SLOPE, SLOPE)))
}

/// `Φ(−a) = exp(−a²/2) · t · P(t)`, where `t = 1 / (1 + a/4)`.
#[inline(always)]
pub(super) fn gelu(x: f32) -> f32 {
    /// Least squares for the relative error at Chebyshev nodes, for `a` up to 14. It is 9 · 10⁻⁸.
    const P: [f32; 9] = [
        0.025965432,
        -0.15389736,
        0.29817724,
        -0.20790254,
        0.20305482,
        0.03244963,
        0.10384957,
        0.09850521,
        0.099798,
    ];
    let t = 1.0 / x.abs().mul_add(0.25, 1.0);
    let tail = exp(-0.5 * x * x) * t * polynomial(P, t);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// It overflows to infinity and underflows to zero. A NaN gives any value.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding it rounds to an integer, which lands in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;
    const TAYLOR: [f32; 8] =
        [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    // At these ends, the power's exponent field is all zeros and all ones.
    let x = x.clamp(-88.0, 89.0);
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let rest = n.mul_add(-LN_2_REST, n.mul_add(-LN_2, x));
    polynomial(TAYLOR, rest) * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

/// The highest power comes first.
#[inline(always)]
fn polynomial<const LEN: usize>(coefficients: [f32; LEN], x: f32) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}
