//! [`Precision::F32`](crate::Precision::F32): activations as given, times dequantized weights.

use super::loops::read_block;
use crate::kernels::outliers::Lists;
use crate::kernels::{Cpu, Rows};
use crate::quant::{Layout, Panels};

pub(super) fn block_words(layout: Layout) -> usize {
    layout.block_len
}

pub(super) fn prepare(_: Cpu, rows: Rows<'_>, out: &mut [u32], _: Lists<'_>) {
    let Panels { layout, blocks, .. } = rows.weights;
    for (index, record) in out.chunks_exact_mut(layout.block_len).enumerate() {
        let place = [index / blocks, index % blocks];
        read_block(&rows, &rows.weights, place, bytemuck::must_cast_slice_mut(record));
    }
}

/// What adds one block's products with a row of X to that row's sum.
pub(super) fn adder(
    weights: &Panels<'_>,
    column: usize,
    index: usize,
) -> impl Fn(f32, &[u32]) -> f32 + use<> {
    let block = weights.read(column, index);
    let values = weights.values(&block);
    move |sum, record| {
        let pairs = record.iter().zip(&values);
        pairs.fold(sum, |sum, (&x, &weight)| f32::from_bits(x).mul_add(weight, sum))
    }
}
