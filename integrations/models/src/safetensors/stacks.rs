//! Experts that share one tensor. Some models store each N × K, and others K × N.

use super::layers::{has_codes, named};
use crate::tensor::TensorInfo;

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

/// A quantized stack may be a parameter, and no module of its own. Its other tensors then add `_`
/// and an ending to its name. This is that name, if the tensor of this `name` is a part of one.
pub fn stem<'a>(tensors: &[TensorInfo], name: &'a str) -> Option<&'a str> {
    let is_stem = |stem: &&str| {
        let is_stack = |tensor: &TensorInfo| tensor.shape.len() == 3 && has_codes(tensor);
        named(tensors, &format!("{stem}_blocks")).is_some_and(has_codes)
            || (stem.ends_with("_proj") && named(tensors, stem).is_some_and(is_stack))
    };
    /// Without a limit, a long name would take long.
    const MOST_WORDS: usize = 8;
    let stems = name.rmatch_indices(['_', '.']).take(MOST_WORDS);
    let stems = stems.take_while(|&(_, mark)| mark == "_").map(|(end, _)| &name[..end]);
    [name].into_iter().chain(stems).find(is_stem)
}

/// How many matrices the layer of this `name` has, if it is a stack whose order can be told.
pub fn find(tensors: &[TensorInfo], name: &str, has_parts: bool) -> Option<(usize, Order)> {
    let per_element = |tensor: &TensorInfo| if has_parts && tensor.dtype() == "U8" { 2 } else { 1 };
    let Some(tensor) = named(tensors, name) else {
        let codes = [("_blocks", 4), (".weight", 3), (".weight_packed", 3), (".qweight", 3)];
        let find = |(ending, rank): (&str, usize)| {
            named(tensors, &format!("{name}{ending}")).filter(|codes| codes.shape.len() == rank)
        };
        let codes = codes.into_iter().find_map(find)?;
        // A module's is N × K, unless the shapes show otherwise.
        let order = order_of_pair(tensors, &codes.name, per_element(codes));
        return Some((codes.shape[0], order.unwrap_or(Order::Plain)));
    };
    let &[count, _, _] = &tensor.shape[..] else { return None };
    // MLX's own stacks.
    let is_plain = name.contains(".switch_mlp.");
    Some((
        count,
        if is_plain { Order::Plain } else { order_of_pair(tensors, name, per_element(tensor))? },
    ))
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
