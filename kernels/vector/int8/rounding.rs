//! The activation quantizer.

use super::outliers::count_near;
use crate::kernels::outliers::most_in;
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
    pub const MOST: usize = 16;

    /// Takes up to [`MOST`](Self::MOST) blocks of `block_units` each, of which the last may be shorter.
    /// Returns a bit for each that may have outliers.
    #[inline(always)]
    pub fn measure<L: Lanes>(
        &mut self,
        lanes: L,
        units: &[[f32; LANES]],
        block_units: usize,
    ) -> u32 {
        let (mut blocks, mut suspects) = (units.chunks(block_units), 0);
        for first in (0..Self::MOST).step_by(4) {
            if first * block_units >= units.len() {
                break;
            }
            let mut magnitudes = [lanes.splat(0); 4];
            unroll!(block < 4 => {
                for unit in blocks.next().unwrap_or_default() {
                    magnitudes[block] = lanes.max_magnitudes(magnitudes[block], lanes.load_f32(unit));
                }
            });
            let largest = lanes.largest(magnitudes);
            for (block, largest) in largest.into_iter().enumerate() {
                self.set(first + block, largest);
            }
            unroll!(block < 4 => {
                // If enough lanes have a value near the largest, that is no outlier.
                let near = count_near(lanes, lanes.as_floats(magnitudes[block]), largest[block]);
                suspects |= u32::from(near <= most_in(block_units * LANES)) << (first + block);
            });
        }
        suspects
    }

    #[inline(always)]
    pub fn largest(&self, block: usize) -> f32 {
        self.largest[block]
    }

    #[inline(always)]
    pub fn set(&mut self, block: usize, largest: f32) {
        let scale = largest / 127.0;
        (self.largest[block], self.scales[block], self.inverses[block]) =
            (largest, scale, 1.0 / scale);
    }

    /// The rounding and the scale of a block.
    #[inline(always)]
    pub fn get(&self, block: usize, calibration: Option<Calibration>) -> (Rounding, f32) {
        let (largest, scale) = (self.largest[block], self.scales[block]);
        match calibration {
            None if scale.is_normal() => (Rounding::Multiply(self.inverses[block]), scale),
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
