//! The loops that every precision of the reference shares.

use crate::kernels::{Correction, Rows, Task};
use crate::quant::{Layout, MAX_BLOCK_LEN, Panels};

/// Gives `write` the values of each block of each row, and that block's part of `out`.
pub(super) fn for_each_block(
    rows: &Rows<'_>,
    out: &mut [u32],
    block_words: fn(Layout) -> usize,
    write: impl Fn(&[f32], &mut [u32]),
) {
    let Panels { layout, blocks, .. } = rows.weights;
    for (index, record) in out.chunks_exact_mut(block_words(layout)).enumerate() {
        let (row, mut values) = (rows.get(index / blocks), [0.0; MAX_BLOCK_LEN]);
        for (value, source) in values.iter_mut().zip(rows.weights.sources(index % blocks)) {
            *value = source.map_or(0.0, |column| row.get(column));
        }
        write(&values[..layout.block_len], record);
    }
}

/// Each sum starts at zero, takes in its blocks in K order, and gets its bias last.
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
