//! [`Precision::Int8`](crate::Precision::Int8): the recipe that every back end follows bit for bit.

use bytemuck::{Pod, Zeroable};

use crate::kernels::{Cpu, Rows};
use crate::quant::{BLOCK_LEN, Block, Layout};

pub(super) const BLOCK_WORDS: usize = size_of::<Activations>() / size_of::<u32>();

/// One block of one row of X. Value `i` is about `codes[i] · scale`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Activations {
    codes: [i8; BLOCK_LEN],
    scale: f32,
}

pub(super) fn prepare(_: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    let blocks = rows.x.shape.cols / BLOCK_LEN;
    for (index, block) in bytemuck::cast_slice_mut(out).iter_mut().enumerate() {
        *block = quantize(rows.get(index / blocks).widen(index % blocks * BLOCK_LEN));
    }
}

fn quantize(values: [f32; BLOCK_LEN]) -> Activations {
    if values.iter().any(|value| !value.is_finite()) {
        return Activations { codes: [0; BLOCK_LEN], scale: f32::NAN };
    }
    let largest = values.iter().fold(0.0, |a: f32, b| a.max(b.abs()));
    if largest == 0.0 {
        return Activations::zeroed();
    }
    let scale = largest / 127.0;
    if scale.is_normal() {
        let inverse = 1.0 / scale;
        Activations { codes: values.map(|value| (value * inverse).round_ties_even() as i8), scale }
    } else {
        // A subnormal scale may have been rounded far down, and its reciprocal may be infinite.
        let scale = scale.next_up();
        Activations { codes: values.map(|value| (value / scale).round_ties_even() as i8), scale }
    }
}

pub(super) fn add_block(sum: f32, x: &Activations, weights: &Block, layout: Layout) -> f32 {
    let (mut dot, mut code_sum) = (0, 0);
    for (&x, &code) in x.codes.iter().zip(&weights.codes) {
        dot += i32::from(x) * (i32::from(code) - layout.zero);
        code_sum += i32::from(x);
    }
    let scale = weights.scale.to_f32();
    // `scale − scale` makes a zero product +0, and any product with an infinite scale NaN.
    #[expect(clippy::eq_op)]
    let mut term = (dot as f32).mul_add(scale, scale - scale);
    if layout.has_offset {
        term = (code_sum as f32).mul_add(weights.offset.to_f32(), term);
    }
    term.mul_add(x.scale, sum)
}
