//! Rounding to a block whose scales are searched for, by least squares.

use std::ops::RangeInclusive;

use half::f16;

use super::block::Block;
use super::round::{extreme, range, reciprocal};
use super::{Layout, MAX_SUB_BLOCKS, Shift};
use crate::types::halves::{narrow_f16, widen_f16};

/// How far past the end of the codes the extreme is tried, in steps between the first two codes.
const OVERSHOOTS: [f32; 9] = [0.0, -0.2, 0.2, -0.4, 0.4, -0.6, 0.6, -0.9, 0.9];

/// The integers that codes stand for, less the centre. They must rise.
struct Grid {
    layout: Layout,
    top: u8,
}

/// A value is about `integer · scale + offset`.
#[derive(Clone, Copy, Default)]
struct Fit {
    scale: f32,
    offset: f32,
}

/// `multipliers` is the range of a sub-scale, and of a sub-offset. Without sub-blocks it is `1..=1`.
#[inline(never)]
pub(super) fn quantize<const LEN: usize>(
    values: &[f32; LEN],
    layout: Layout,
    multipliers: RangeInclusive<i8>,
) -> Block<LEN> {
    let grid = Grid { layout, top: u8::MAX >> (8 - layout.codes.bits()) };
    let sub_len = layout.sub_len.map_or(LEN, usize::from);
    let mut fits = [Fit::default(); MAX_SUB_BLOCKS];
    for (fit, values) in fits.iter_mut().zip(values.chunks(sub_len)) {
        *fit = grid.best_fit(values);
    }
    let (scale, sub_scales) = factor(fits.map(|fit| fit.scale), &multipliers);
    let (offset, sub_offsets) = factor(fits.map(|fit| fit.offset), &multipliers);
    let codes = std::array::from_fn(|place| {
        let sub = place / sub_len;
        let rest = values[place] - widen_f16(offset) * f32::from(sub_offsets[sub]);
        grid.nearest(rest * reciprocal(widen_f16(scale) * f32::from(sub_scales[sub])))
    });
    let sub_offsets = sub_offsets.map(i8::cast_unsigned);
    Block { offset, sub_scales, sub_offsets, ..Block::new(codes, scale.to_bits()) }
}

/// An f16 and integers whose products are near `numbers`.
fn factor(
    numbers: [f32; MAX_SUB_BLOCKS],
    multipliers: &RangeInclusive<i8>,
) -> (f16, [i8; MAX_SUB_BLOCKS]) {
    let ends = [*multipliers.start(), *multipliers.end()];
    let common = narrow_f16(extreme(&numbers) / extreme(&ends.map(f32::from)));
    let inverse = reciprocal(widen_f16(common));
    (common, numbers.map(|number| ((number * inverse).round() as i8).clamp(ends[0], ends[1])))
}

impl Grid {
    fn integer(&self, code: u8) -> f32 {
        (i32::from(self.layout.integer(code)) - self.layout.centre()) as f32
    }

    fn nearest(&self, integer: f32) -> u8 {
        if self.layout.codes.are_levels() {
            let is_past = |&code: &u8| 2.0 * integer > self.integer(code) + self.integer(code + 1);
            (0..self.top).filter(is_past).count() as u8
        } else {
            ((integer - self.integer(0) + 0.5) as u8).min(self.top)
        }
    }

    fn best_fit(&self, values: &[f32]) -> Fit {
        let (lowest, highest) = range(values);
        let step = self.integer(1) - self.integer(0);
        let guess = |overshoot: f32| match self.layout.shift {
            // Sub-offsets have no sign, so no offset may be above zero.
            Shift::Offset => {
                let offset = lowest.min(0.0);
                Fit { scale: (highest - offset) / (f32::from(self.top) + overshoot), offset }
            }
            _ => Fit { scale: extreme(values) / (self.integer(0) - overshoot * step), offset: 0.0 },
        };
        let fits = OVERSHOOTS.into_iter().map(|overshoot| self.improve(values, guess(overshoot)));
        fits.reduce(|best, next| if next.1 < best.1 { next } else { best }).unwrap_or_default().0
    }

    /// The best fit to the codes that `guess` gives, and its squared error.
    fn improve(&self, values: &[f32], guess: Fit) -> (Fit, f64) {
        let (count, inverse) = (values.len() as f64, reciprocal(guess.scale));
        let [mut q, mut qq, mut x, mut xq, mut xx] = [0.0; 5];
        for &value in values {
            let integer = f64::from(self.integer(self.nearest((value - guess.offset) * inverse)));
            let value = f64::from(value);
            (q, qq) = (q + integer, qq + integer * integer);
            (x, xq, xx) = (x + value, xq + value * integer, xx + value * value);
        }
        let offset = match count * qq - q * q {
            _ if self.layout.shift != Shift::Offset => 0.0,
            0.0 => guess.offset.into(),
            determinant => ((qq * x - q * xq) / determinant).min(0.0),
        };
        let scale = if qq == 0.0 { guess.scale.into() } else { (xq - offset * q) / qq };
        let error = xx
            + scale * (scale * qq - 2.0 * xq)
            + offset * (offset * count + 2.0 * (scale * q - x));
        (Fit { scale: scale as f32, offset: offset as f32 }, error)
    }
}
