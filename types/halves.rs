//! f16 to f32 and back, outside the kernels.
//!
//! `half`'s own conversions run F16C wherever CPUID names it, even if the operating system has not
//! enabled it, and its `_const` ones branch. These have no branches, so loops of them are vectorized.

use half::f16;

/// What turns an f16's exponent into an f32's, at its place in an f32.
const REBIAS: u32 = (127 - 15) << 23;

/// 2⁻¹⁴.
const LEAST_NORMAL: u32 = REBIAS + (1 << 23);

/// The bits that an f32's fraction has beyond an f16's.
const EXTRA_BITS: u32 = 13;

#[inline(always)]
pub(crate) fn widen_f16(half: f16) -> f32 {
    let bits = u32::from(half.to_bits());
    let magnitude = bits & 0x7fff;
    let moved = (magnitude << EXTRA_BITS) + REBIAS;
    // With the least exponent it has a leading one, which is taken away again.
    let subnormal = f32::from_bits(moved + (1 << 23)) - f32::from_bits(LEAST_NORMAL);
    let finite = if magnitude < 0x400 { subnormal.to_bits() } else { moved };
    let quiet = u32::from(magnitude > 0x7c00) << 22;
    let wide = if magnitude >= 0x7c00 { (moved + REBIAS) | quiet } else { finite };
    f32::from_bits((bits & 0x8000) << 16 | wide)
}

/// Rounds to nearest even.
#[inline(always)]
pub(crate) fn narrow_f16(value: f32) -> f16 {
    let magnitude = value.abs().to_bits();
    let below_half = (1 << (EXTRA_BITS - 1)) - 1;
    let rounded = magnitude + below_half + (magnitude >> EXTRA_BITS & 1);
    let normal = (rounded.wrapping_sub(REBIAS) >> EXTRA_BITS).min(0x7c00);
    // The last bit of 0.5 is worth as much as that of a subnormal f16.
    let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
    let number = if magnitude < LEAST_NORMAL { subnormal } else { normal };
    let narrow = if value.is_nan() { 0x7e00 | magnitude >> EXTRA_BITS & 0x3ff } else { number };
    f16::from_bits((value.to_bits() >> 16 & 0x8000 | narrow) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_give_the_bits_of_half() {
        for half in (0..=u16::MAX).map(f16::from_bits) {
            assert_eq!(widen_f16(half).to_bits(), half.to_f32_const().to_bits(), "{half:?}");
        }
        // Every exponent and kept fraction, with what lies at and beside each tie.
        for high in (0..=u32::MAX).step_by(1 << 12) {
            for value in [high, high + 1, high + 0xfff].map(f32::from_bits) {
                let expected = f16::from_f32_const(value).to_bits();
                assert_eq!(narrow_f16(value).to_bits(), expected, "{value:e}");
            }
        }
    }
}
