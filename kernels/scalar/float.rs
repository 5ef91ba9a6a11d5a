//! [`Precision::F32`](crate::Precision::F32): activations as given, times dequantized weights.

use crate::kernels::{Cpu, Rows};
use crate::quant::{Layout, Panels};

pub(super) fn block_words(layout: Layout) -> usize {
    layout.block_len
}

pub(super) fn prepare(_: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    super::loops::for_each_block(&rows, out, block_words, |values, record| {
        record.copy_from_slice(bytemuck::must_cast_slice(values));
    });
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
