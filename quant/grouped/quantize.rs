//! Rounds one group of floats to the nearest codes.

use half::{bf16, f16};

use crate::quant::{Codes, ScaleType, Table, e4m3};
use crate::types::halves::widen_f16;

/// NormalFloat4, from Dettmers et al., "QLoRA" (2023), with the bits that bitsandbytes uses.
pub(crate) const NF4: Table = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

pub(crate) struct GroupQuantizer {
    pub kind: Codes,
    pub table: Table,
    pub is_asymmetric: bool,
    pub scale_type: ScaleType,
}

impl GroupQuantizer {
    /// The group's scale and zero point, or `None` if a value or its weight would not be finite.
    pub fn fit(&self, values: impl Iterator<Item = f32>) -> Option<(f32, u8)> {
        let (mut lowest, mut highest) = (0.0_f64, 0.0_f64);
        for value in values {
            let value = f64::from(value.is_finite().then_some(value)?);
            (lowest, highest) = (lowest.min(value), highest.max(value));
        }
        let extreme = if -lowest > highest { lowest } else { highest };
        let (centre, top) = (self.top_code() / 2 + 1, f64::from(self.top_code()));
        let scale = self.round_outward(match self.kind {
            Codes::Indices => {
                let reach = self.table.iter().fold(0.0, |a: f32, b| a.max(b.abs()));
                if reach == 0.0 { 0.0 } else { extreme.abs() / f64::from(reach) }
            }
            Codes::E4m3 => extreme.abs() / f64::from(e4m3::LARGEST),
            _ if self.is_asymmetric => (highest - lowest) / top,
            // The value furthest from zero gets code 0, the longer end of the range.
            _ => -extreme / f64::from(centre),
        });
        let has_zero = self.is_asymmetric && scale != 0.0;
        let zero =
            if has_zero { (-lowest / f64::from(scale)).round().min(top) as u8 } else { centre };
        let is_finite =
            |end: f64| (self.value(self.code(end as f32, scale, zero), zero) * scale).is_finite();
        (is_finite(lowest) && is_finite(highest)).then_some((scale, zero))
    }

    pub fn code(&self, value: f32, scale: f32, zero: u8) -> u8 {
        let scaled = if scale == 0.0 { 0.0 } else { value / scale };
        if self.kind == Codes::E4m3 {
            return e4m3::narrow(scaled);
        } else if self.kind == Codes::Indices {
            let distance = |&code: &u8| (self.value(code, zero) - scaled).abs().to_bits();
            return (0..16).min_by_key(distance).unwrap_or(0);
        }
        ((scaled.round_ties_even() + f32::from(zero)) as u8).min(self.top_code())
    }

    fn value(&self, code: u8, zero: u8) -> f32 {
        match self.kind {
            Codes::Indices => self.table[usize::from(code)],
            Codes::E4m3 => e4m3::widen(code),
            _ => f32::from(code) - f32::from(zero),
        }
    }

    fn top_code(&self) -> u8 {
        u8::MAX >> (8 - self.kind.bits())
    }

    /// Rounds away from zero, so that the codes still reach the ends of the group.
    fn round_outward(&self, scale: f64) -> f32 {
        let magnitude = scale.abs();
        let [nearest, next]: [f32; 2] = match self.scale_type {
            ScaleType::F16 => [0, 1]
                .map(|up| widen_f16(f16::from_bits(f16::from_f64_const(magnitude).to_bits() + up))),
            ScaleType::Bf16 => {
                [0, 1].map(|up| bf16::from_bits(bf16::from_f64(magnitude).to_bits() + up).into())
            }
            _ => [magnitude as f32, (magnitude as f32).next_up()],
        };
        (if f64::from(nearest) < magnitude { next } else { nearest }).copysign(scale as f32)
    }
}
