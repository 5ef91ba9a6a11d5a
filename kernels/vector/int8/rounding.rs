//! The activation quantizer.

use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::{LANES, Lanes};
use crate::types::Calibration;

/// The largest magnitudes of consecutive blocks, and their scales. Each takes much longer to arrive
/// than to compute, so they are found four at a time, and well before they are used.
#[derive(Default)]
pub(crate) struct Scales {
    largest: [f32; Self::MOST],
    scales: [f32; Self::MOST],
    inverses: [f32; Self::MOST],
}

impl Scales {
    pub const MOST: usize = 32;

    /// Takes up to [`MOST`](Self::MOST) blocks of `block_units` each. Returns whether all of their
    /// scales are normal numbers.
    #[inline(always)]
    pub fn measure<L: Lanes>(
        &mut self,
        lanes: L,
        units: &[[f32; LANES]],
        block_units: usize,
    ) -> bool {
        // `is_normal` would not be vectorized. Smaller bits than these wrap around, to above infinity's.
        let above_least = |scale: f32| scale.to_bits().wrapping_sub(f32::MIN_POSITIVE.to_bits());
        let (last, mut highest) = (units.len() - block_units, [0; 4]);
        for first in (0..Self::MOST).step_by(4) {
            if first * block_units > last {
                break;
            }
            let mut magnitudes = [lanes.splat(0); 4];
            unroll!(block < 4 => {
                // Blocks past the end repeat the last.
                for unit in &units[last.min((first + block) * block_units)..][..block_units] {
                    magnitudes[block] = lanes.max_magnitudes(magnitudes[block], lanes.load_f32(unit));
                }
            });
            for (block, largest) in lanes.largest(magnitudes).into_iter().enumerate() {
                let scale = largest / 127.0;
                self.largest[first + block] = largest;
                self.scales[first + block] = scale;
                self.inverses[first + block] = 1.0 / scale;
                highest[block] = highest[block].max(above_least(scale));
            }
        }
        highest.into_iter().fold(0, u32::max) <= above_least(f32::MAX)
    }

    /// The rounding and the scale of a block that has a normal scale and no calibration.
    #[inline(always)]
    pub fn usual(&self, block: usize) -> (Rounding, f32) {
        (Rounding::Multiply(self.inverses[block]), self.scales[block])
    }

    /// The same for any block.
    #[inline(always)]
    pub fn any(&self, block: usize, calibration: Option<Calibration>) -> (Rounding, f32) {
        let (largest, scale) = (self.largest[block], self.scales[block]);
        match calibration {
            None if scale.is_normal() => self.usual(block),
            _ if !largest.is_finite() => (Rounding::Zeros, f32::NAN),
            Some(calibration) => (Rounding::Divide(calibration), 1.0),
            None if largest == 0.0 => (Rounding::Zeros, 0.0),
            None => {
                (Rounding::Divide(Calibration { scale: scale.next_up(), zero: 0 }), scale.next_up())
            }
        }
    }
}

/// How a block's values become codes.
#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    Multiply(f32),
    /// Divide, add the zero point and clamp.
    Divide(Calibration),
    Zeros,
}

impl Rounding {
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
