//! The activation quantizer.

use crate::activations::Calibration;
use crate::kernels::vector::{LANES, Lanes};

/// How a block's values become codes.
#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    Multiply(f32),
    /// Divide, add the zero point and clamp.
    Divide(Calibration),
    Zeros,
}

impl Rounding {
    /// The rounding and the scale of a block.
    #[inline(always)]
    pub fn of<L: Lanes>(
        lanes: L,
        units: &[[f32; LANES]],
        calibration: Option<Calibration>,
    ) -> (Self, f32) {
        let mut magnitudes = lanes.splat(0);
        for unit in units {
            magnitudes = lanes.max_magnitudes(magnitudes, lanes.load_f32(unit));
        }
        let largest = lanes.largest(magnitudes);
        let scale = largest / 127.0;
        match calibration {
            None if scale.is_normal() => (Self::Multiply(1.0 / scale), scale),
            _ if !largest.is_finite() => (Self::Zeros, f32::NAN),
            Some(calibration) => (Self::Divide(calibration), 1.0),
            None if largest == 0.0 => (Self::Zeros, 0.0),
            None => {
                (Self::Divide(Calibration { scale: scale.next_up(), zero: 0 }), scale.next_up())
            }
        }
    }

    #[inline(always)]
    pub fn apply<L: Lanes>(self, lanes: L, values: L::Floats) -> L::Ints {
        match self {
            Self::Multiply(inverse) => lanes.round(lanes.mul(values, lanes.splat_f32(inverse))),
            Self::Divide(Calibration { scale, zero }) => {
                let steps = lanes.div(values, lanes.splat_f32(scale));
                let steps = lanes.clamp(steps, -128.0 - f32::from(zero), 127.0 - f32::from(zero));
                lanes.add_ints(lanes.round(steps), lanes.splat(zero as u32))
            }
            Self::Zeros => lanes.splat(0),
        }
    }
}
