//! Which operations this back end takes. ggml gives all others to the CPU back end.

use std::ptr;

use qgemm::Format;

use crate::abi::{FLAG_INPUT, TYPE_F32, TYPE_I32, Tensor};
use crate::buffer::{PACKED, PLAIN, is_ours};
use crate::host::Ops;
use crate::view::View;

pub fn supports(ops: Ops, op: &Tensor) -> bool {
    if op.op == Ops::NONE || ops.views.contains(&op.op) {
        // Every tensor in our buffers must have a back end, and there is no other for it.
        return op.buffer().is_none_or(|buffer| is_ours(buffer.kind));
    }
    Product::of(ops, op).is_some_and(|product| is_weights(product.weights))
}

/// A `MUL_MAT` or a `MUL_MAT_ID` that qgemm can compute.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub weights: &'a Tensor,
    pub view: View,
    pub x: &'a Tensor,
    /// F32, F16 or BF16.
    pub x_view: View,
    pub ids: Option<&'a Tensor>,
    /// Dense f32.
    pub y: &'a Tensor,
}

impl<'a> Product<'a> {
    pub fn of(ops: Ops, y: &'a Tensor) -> Option<Self> {
        let ids = match y.op {
            op if op == ops.mul_mat => None,
            op if op == ops.mul_mat_id => Some(y.source(2).filter(|ids| ids.kind == TYPE_I32)?),
            _ => return None,
        };
        let (weights, x) = (y.source(0)?, y.source(1)?);
        let (view, x_view) = (View::of(weights)?, View::of(x)?);
        let is_float = matches!(x_view.format, Format::F32 | Format::F16 | Format::Bf16);
        // A hint names a matrix that the CPU back end has a faster algorithm for.
        let has_hint = ids.is_none() && y.op_params[1] != 0;
        (is_float && !has_hint && y.kind == TYPE_F32 && View::of(y)?.is_dense()).then_some(Self {
            weights,
            view,
            x,
            x_view,
            ids,
            y,
        })
    }

    /// Whether the graph forbids rounding X to eight bits.
    pub fn needs_floats(&self) -> bool {
        const F32_TO_F16: std::ops::RangeInclusive<i32> = 10..=20;
        F32_TO_F16.contains(&self.y.op_params[3])
    }
}

/// Packing pays only for what does not change. That leaves out attention's keys and values.
fn is_weights(tensor: &Tensor) -> bool {
    match tensor.buffer() {
        // llama.cpp asks where a weight may go by lending it an empty buffer.
        Some(buffer) => {
            ptr::eq(buffer.kind, &PACKED) || ptr::eq(buffer.kind, &PLAIN) && buffer.size == 0
        }
        None => tensor.root().op == Ops::NONE && tensor.root().flags & FLAG_INPUT == 0,
    }
}
