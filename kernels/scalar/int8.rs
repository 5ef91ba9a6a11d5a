//! [`Precision::Int8`](crate::Precision::Int8): the recipe that every back end follows bit for bit.

use bytemuck::{cast_slice, cast_slice_mut};

use super::loops::read_block;
use super::outliers::outlier_limit;
use super::powers::read;
use crate::kernels::Rows;
use crate::kernels::outliers::Lists;
use crate::quant::{Layout, MAX_BLOCK_LEN, Panels, ScaleType, Shift};
use crate::types::Calibration;

/// One block of one row of X is its scale, then a byte for each code.
pub(super) const fn record_words(block_len: usize) -> usize {
    1 + block_len / 4
}

/// For so many blocks of weights, and blocks of X of this length.
pub(super) fn row_words(layout: Layout, blocks: usize, block_len: usize) -> usize {
    (blocks * layout.block_len).div_ceil(block_len) * record_words(block_len)
}

pub(super) fn prepare(rows: Rows<'_>, block_len: usize, out: &mut [u32], mut lists: Lists<'_>) {
    let (cut, words) = (rows.weights.in_blocks_of(block_len), record_words(block_len));
    for (row, records) in out.chunks_exact_mut(cut.blocks * words).enumerate() {
        let mut list = lists.start(row).filter(|_| rows.x.calibration.is_none());
        for (index, record) in records.chunks_exact_mut(words).enumerate() {
            let values = &mut [0.0; MAX_BLOCK_LEN][..block_len];
            read_block(&rows, &cut, [row, index], values);
            if let Some(list) = &mut list {
                let limit = outlier_limit(values);
                for (place, value) in
                    values.iter_mut().enumerate().filter(|(_, value)| value.abs() > limit)
                {
                    list.push(
                        &rows.weights.layout,
                        index * block_len + place,
                        std::mem::take(value),
                    );
                }
            }
            let scale = quantize(values, rows.x.calibration, cast_slice_mut(&mut record[1..]));
            record[0] = scale.to_bits();
        }
    }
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

/// What adds the product of a column and block number `index` of a row of X to that row's sum.
pub(super) fn adder(
    weights: &Panels<'_>,
    column: usize,
    index: usize,
) -> impl Fn(f32, &[u32]) -> f32 + use<> {
    let (layout, centre) = (weights.layout, weights.layout.centre());
    let first = index * layout.x_block_len() / layout.block_len;
    let count = (layout.x_block_len() / layout.block_len).min(weights.blocks - first);
    // Weights and offsets as multiples of their block's own scale and offset.
    let (mut integers, mut headers) = ([(0, 0); MAX_BLOCK_LEN], [(0.0, None, 0.0); 8]);
    for (within, integers) in integers.chunks_mut(layout.block_len).take(count).enumerate() {
        let (block, gain) = read(weights, column, first + within);
        for (place, out) in integers.iter_mut().enumerate() {
            let (code, sub) = (block.codes[place] as i16, layout.sub_block_of(place));
            let weight = (code - centre as i16) * i16::from(block.sub_scales[sub]);
            *out = (weight, block.sub_offsets[sub]);
        }
        headers[within] = (block.scale, block.shift, gain);
    }
    move |mut sum, record| {
        let (codes, mut term) = (cast_slice::<_, i8>(&record[1..]), 0.0);
        for (within, &(scale, shift, gain)) in headers[..count].iter().enumerate() {
            let (start, mut dot, mut code_sum) = (within * layout.block_len, 0, 0);
            for (&x, &(weight, offset)) in
                codes[start..][..layout.block_len].iter().zip(&integers[start..])
            {
                dot += i32::from(x) * i32::from(weight);
                code_sum += i32::from(x) * i32::from(offset);
            }
            let (mut dot, code_sum) = (dot as f32, code_sum as f32);
            if let Some(stored) = shift.filter(|_| layout.shift.gives_zero()) {
                let zero = if layout.shift == Shift::Bias { -stored / scale } else { stored };
                // Exact for a whole zero point: every integer here is below 2²⁴.
                dot = code_sum.mul_add(centre as f32 - zero, dot);
            }
            term = dot.mul_add(scale, term);
            if let (Shift::Offset, Some(offset)) = (layout.shift, shift) {
                term = code_sum.mul_add(offset, term);
            }
            if layout.scale == ScaleType::Power || within + 1 == count {
                sum = std::mem::take(&mut term).mul_add(f32::from_bits(record[0]) * gain, sum);
            }
        }
        sum
    }
}
