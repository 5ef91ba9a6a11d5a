//! The loops that every precision of the reference shares.

use crate::kernels::{Correction, Rows, Task};
use crate::quant::{Layout, Panels};

/// Fills `values` with block number `index` of a row, where `weights` say what the blocks are.
pub(super) fn read_block(
    rows: &Rows<'_>,
    weights: &Panels<'_>,
    [row, index]: [usize; 2],
    values: &mut [f32],
) {
    let row = rows.get(row);
    for (value, source) in values.iter_mut().zip(weights.sources(index)) {
        *value = source.map_or(0.0, |column| row.get(column));
    }
}

/// Each sum starts at zero, takes in its blocks in K order, then its outliers, and gets its bias last.
pub(super) fn multiply<Add: Fn(f32, &[u32]) -> f32>(
    task: Task<'_>,
    block_words: fn(Layout) -> usize,
    adder: impl Fn(&Panels<'_>, usize, usize) -> Add,
) {
    let Task { activations, weights, mut epilogue, scratch, .. } = task;
    let words = block_words(weights.layout);
    let blocks = activations.len() / epilogue.y.rows() / words;
    let sums: &mut [f32] = &mut bytemuck::must_cast_slice_mut(scratch)[..epilogue.y.rows()];
    for column in 0..weights.columns {
        sums.fill(0.0);
        for index in 0..blocks {
            let add = adder(&weights, column, index);
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = add(*sum, &activations[(row * blocks + index) * words..][..words]);
            }
        }
        if let Some(outliers) = &epilogue.outliers {
            super::outliers::add_outliers(outliers, column, sums);
        }
        for (row, &sum) in sums.iter().enumerate() {
            let mut value = sum;
            if let Some(Correction { weight_sums, calibration }) = epilogue.correction {
                let weight_sum = weight_sums.map_or(0.0, |sums| sums[column]);
                value = weight_sum.mul_add(-f32::from(calibration.zero), value) * calibration.scale;
            }
            if let Some(bias) = epilogue.bias {
                value += bias[column];
            }
            epilogue.y.row(row).narrow(column, &[value]);
        }
    }
}
