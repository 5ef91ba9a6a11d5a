//! Experts that share one tensor. Some models store each N × K, and others K × N.

use super::layers::{has_codes, named};
use crate::tensor::TensorInfo;

/// What follows the name of a quantized stack that is a parameter, and no module of its own.
const ENDINGS: [&str; 9] = [
    "",
    "_blocks",
    "_scales",
    "_bias",
    "_scale_inv",
    "_weight_scale",
    "_weight_scale_2",
    "_input_scale",
    "_activation_scale",
];

/// The names of a gated mixture's two stacks: gate and up together, then down.
const PAIRS: [[&str; 2]; 4] = [
    ["gate_up_proj", "down_proj"],
    ["gate_up_proj.weight", "down_proj.weight"],
    ["input_linear.weight", "output_linear.weight"],
    ["fc1.weight", "fc2.weight"],
];

#[derive(Clone, Copy)]
pub enum Order {
    Plain,
    Transposed,
}

/// The name of such a stack, if the tensor of this `name` is a part of one.
pub fn stem<'a>(tensors: &[TensorInfo], name: &'a str) -> Option<&'a str> {
    let is_stem = |stem: &&str| {
        let is_stack = |tensor: &TensorInfo| tensor.shape.len() == 3 && has_codes(tensor);
        named(tensors, &format!("{stem}_blocks")).is_some_and(has_codes)
            || (stem.ends_with("_proj") && named(tensors, stem).is_some_and(is_stack))
    };
    ENDINGS.iter().filter_map(|ending| name.strip_suffix(ending)).find(is_stem)
}

/// How many matrices the layer of this `name` has, if it is a stack whose order can be told.
pub fn find(tensors: &[TensorInfo], name: &str, has_parts: bool) -> Option<(usize, Order)> {
    let Some(tensor) = named(tensors, name) else {
        // These layouts have one order.
        let codes = [("_blocks", 4), (".weight", 3), (".weight_packed", 3), (".qweight", 3)];
        let count = |(ending, rank): (&str, usize)| {
            named(tensors, &format!("{name}{ending}")).filter(|codes| codes.shape.len() == rank)
        };
        return codes.into_iter().find_map(count).map(|codes| (codes.shape[0], Order::Plain));
    };
    let &[count, _, _] = &tensor.shape[..] else { return None };
    let per_element = if has_parts && tensor.dtype() == "U8" { 2 } else { 1 };
    // MLX's own stacks.
    let is_plain = name.contains(".switch_mlp.");
    Some((count, if is_plain { Order::Plain } else { order_of_pair(tensors, name, per_element)? }))
}

/// Gate and up are 2·I × H, and down is H × I. No shapes fit that both ways round.
fn order_of_pair(tensors: &[TensorInfo], name: &str, per_element: usize) -> Option<Order> {
    let shapes = PAIRS.iter().find_map(|pair| {
        let start = pair.iter().find_map(|ending| name.strip_suffix(ending))?;
        let [up, down] = pair.map(|ending| named(tensors, &format!("{start}{ending}")));
        Some([&up?.shape[..], &down?.shape[..]])
    })?;
    let [&[_, a, b], &[_, c, d]] = shapes else { return None };
    let fits = |[up_n, up_k]: [usize; 2], [down_n, down_k]: [usize; 2]| {
        up_k.checked_mul(per_element) == Some(down_n)
            && down_k.checked_mul(2 * per_element) == Some(up_n)
    };
    fits([a, b], [c, d])
        .then_some(Order::Plain)
        .or(fits([b, a], [d, c]).then_some(Order::Transposed))
}
