//! E4M3, the eight-bit float of FP8 weights and of NVFP4's scales. It has no infinities, and its
//! NaNs are the bytes whose seven low bits are all ones.

use half::f16;

use crate::types::halves::widen_f16;

pub(crate) const LARGEST: f32 = 448.0;

const LEAST_NORMAL: f32 = 1.0 / 64.0;
const NAN: u8 = 0x7f;
const SIGN: u8 = 0x80;

/// With its bits at the same places in an f16, a value is smaller by this factor.
pub(crate) const IN_F16: f32 = 256.0;

/// What the seven low bits stand for, if NaN is taken for the number after the largest.
fn magnitude(byte: u8) -> f32 {
    widen_f16(f16::from_bits(u16::from(byte & !SIGN) << 7)) * IN_F16
}

pub(crate) fn widen(byte: u8) -> f32 {
    let magnitude = if byte & !SIGN == NAN { f32::NAN } else { magnitude(byte) };
    if byte & SIGN == 0 { magnitude } else { -magnitude }
}

/// Rounds to nearest even. What is too large becomes NaN.
pub(crate) fn narrow(value: f32) -> u8 {
    let (bits, sign) = (value.abs().to_bits(), SIGN * u8::from(value.is_sign_negative()));
    let code = if value.abs() < LEAST_NORMAL {
        (value.abs() * 512.0).round_ties_even() as u32
    } else {
        ((bits + 0x7_ffff + (bits >> 20 & 1)) >> 20) - (120 << 3)
    };
    sign | code.min(NAN.into()) as u8
}

/// What multiplies all the E4M3 scales of a matrix, as the bits of two floats that add up to it.
/// With the second, a product rounds as a division by the reciprocal does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Factor([u32; 2]);

impl Factor {
    pub const ONE: Self = Self::new(1.0);

    pub const fn new(value: f64) -> Self {
        let high = value as f32;
        Self([high.to_bits(), ((value - high as f64) as f32).to_bits()])
    }

    #[inline(always)]
    pub fn terms(self) -> [f32; 2] {
        [f32::from_bits(self.0[0]), f32::from_bits(self.0[1])]
    }

    /// The scale that `byte` stands for. As in ggml its sign is ignored, and 0x7f alone is zero.
    pub fn scale(self, byte: u8) -> f32 {
        let (value, [high, low]) = (if byte == NAN { 0.0 } else { magnitude(byte) }, self.terms());
        value.mul_add(high, value * low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_finds_the_nearest_and_ties_go_to_even() {
        for byte in 0..NAN - 1 {
            let middle = (widen(byte) + widen(byte + 1)) / 2.0;
            let values = [widen(byte), middle.next_down(), middle, middle.next_up(), -widen(byte)];
            assert_eq!(values.map(narrow), [byte, byte, byte + byte % 2, byte + 1, byte | SIGN]);
        }
        assert_eq!(
            [LARGEST, 464.0, 465.0, f32::INFINITY, f32::NAN].map(narrow),
            [0x7e, 0x7e, NAN, NAN, NAN]
        );
    }

    #[test]
    fn a_reciprocal_factor_rounds_as_division_does() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let divisor = 1.0 + rng.f32() * 1e4;
            let factor = Factor::new(1.0 / f64::from(divisor));
            assert!((0..NAN).all(|byte| factor.scale(byte) == widen(byte) / divisor), "{divisor}");
        }
    }
}
