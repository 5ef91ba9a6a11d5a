//! [`Precision::Int8`](crate::Precision::Int8): the recipe that every back end follows bit for bit.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::kernels::{Cpu, Rows};
use crate::quant::{Layout, MAX_BLOCK_LEN, Panels, ScaleType, Shift};
use crate::types::Calibration;

/// 2⁹⁶. Times any dot product, it is finite.
pub(crate) const LARGEST_POWER: f32 = (1_u128 << 96) as f32;

/// One block of one row of X is its scale, then a byte for each code.
pub(super) fn block_words(layout: Layout) -> usize {
    1 + layout.block_len / 4
}

pub(super) fn prepare(_: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    super::loops::for_each_block(&rows, out, block_words, |values, record| {
        let scale = quantize(values, rows.x.calibration, cast_slice_mut(&mut record[1..]));
        record[0] = scale.to_bits();
    });
}

/// Fills `codes`, and returns their scale.
pub(super) fn quantize(values: &[f32], calibration: Option<Calibration>, codes: &mut [i8]) -> f32 {
    // The conversion to i8 saturates.
    let mut fill = |code: &dyn Fn(f32) -> f32| {
        codes.iter_mut().zip(values).for_each(|(out, &value)| *out = code(value) as i8);
    };
    if values.iter().any(|value| !value.is_finite()) {
        fill(&|_| 0.0);
        return f32::NAN;
    }
    if let Some(Calibration { scale, zero }) = calibration {
        fill(&|value| (value / scale).round_ties_even() + f32::from(zero));
        // The whole sum is scaled, once its zero point is out.
        return 1.0;
    }
    let largest = values.iter().fold(0.0, |a: f32, b| a.max(b.abs()));
    if largest == 0.0 {
        fill(&|_| 0.0);
        return 0.0;
    }
    let scale = largest / 127.0;
    if scale.is_normal() {
        let inverse = 1.0 / scale;
        fill(&|value| (value * inverse).round_ties_even());
        scale
    } else {
        // A subnormal scale may have been rounded far down, and its reciprocal may be infinite.
        let scale = scale.next_up();
        fill(&|value| (value / scale).round_ties_even());
        scale
    }
}

/// What adds one block's product with a row of X to that row's sum.
pub(super) fn adder(
    weights: &Panels<'_>,
    column: usize,
    index: usize,
) -> impl Fn(f32, &[u32]) -> f32 + use<> {
    let block = weights.read(column, index);
    let (layout, centre) = (weights.layout, weights.layout.centre());
    // Weights and offsets as multiples of the block's own scale and offset.
    let mut integers = [(0, 0); MAX_BLOCK_LEN];
    for (place, out) in integers[..layout.block_len].iter_mut().enumerate() {
        let (code, sub) = (block.codes[place] as i16, layout.sub_block_of(place));
        let weight = (code - centre as i16) * i16::from(block.sub_scales[sub]);
        *out = (weight, block.sub_offsets[sub]);
    }
    // A greater power of two could overflow where the product does not, so X's scale takes the rest.
    let (scale, gain) = match layout.scale {
        ScaleType::Power if block.scale > LARGEST_POWER => {
            (LARGEST_POWER, block.scale / LARGEST_POWER)
        }
        _ => (block.scale, 1.0),
    };
    let shift = block.shift;
    move |sum, record| {
        let (mut dot, mut code_sum) = (0, 0);
        for (&x, &(weight, offset)) in cast_slice::<_, i8>(&record[1..]).iter().zip(&integers) {
            dot += i32::from(x) * i32::from(weight);
            code_sum += i32::from(x) * i32::from(offset);
        }
        let (mut dot, code_sum) = (dot as f32, code_sum as f32);
        if let (Shift::Zero | Shift::FloatZero, Some(zero)) = (layout.shift, shift) {
            // Exact for a whole zero point: every integer here is below 2²⁴.
            dot = code_sum.mul_add(centre as f32 - zero, dot);
        }
        // `scale − scale` makes a zero product +0, and any product with an infinite scale NaN.
        #[expect(clippy::eq_op)]
        let mut term = dot.mul_add(scale, scale - scale);
        if let (Shift::Offset, Some(offset)) = (layout.shift, shift) {
            term = code_sum.mul_add(offset, term);
        }
        term.mul_add(f32::from_bits(record[0]) * gain, sum)
    }
}
