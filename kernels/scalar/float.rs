//! [`Precision::F32`](crate::Precision::F32): activations as given, times dequantized weights.

use crate::kernels::{Cpu, Rows};
use crate::quant::{BLOCK_LEN, Block, Layout};

pub(super) const BLOCK_WORDS: usize = BLOCK_LEN;

pub(super) fn prepare(_: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    let blocks = rows.x.shape.cols / BLOCK_LEN;
    for (index, block) in
        bytemuck::cast_slice_mut::<_, [f32; BLOCK_LEN]>(out).iter_mut().enumerate()
    {
        *block = rows.get(index / blocks).widen(index % blocks * BLOCK_LEN);
    }
}

pub(super) fn add_block(sum: f32, x: &[f32; BLOCK_LEN], weights: &Block, layout: Layout) -> f32 {
    // Summing a block on its own first keeps rounding errors from growing with every element of K.
    let products = x.iter().zip(weights.values(layout)).map(|(x, weight)| x * weight);
    sum + products.sum::<f32>()
}
