//! Sorts a checkpoint's tensors into layers, by their names and types alone.
//!
//! It must know a quantized layer even in a scheme that it has never seen, or the layer's scales
//! would pass for a matrix of weights.

use std::collections::{BTreeMap, HashMap};

use super::stacks::{self, Order};
use crate::layer::LayerInfo;
use crate::tensor::TensorInfo;

/// Any of these makes a module a quantized layer.
const MARKS: [&str; 7] = [
    "qweight",
    "qzeros",
    "weight_packed",
    "weight_scale",
    "weight_scale_inv",
    "weight.absmax",
    "SCB",
];

/// So does any of these beside a `weight`, and all that starts with `weight_` or `weight.`.
const COMPANIONS: [&str; 5] = ["scales", "zeros", "biases", "g_idx", "pre_quant_scale"];

/// Matrices that give a layer away even if it keeps its codes in floats, or in 64 bits.
const TABLES: [&str; 4] = ["scale", "scales", "codebooks", "Qidxs"];

/// How sure it is that a module is a quantized layer.
#[derive(Clone, Copy, PartialEq)]
enum Evidence {
    /// It has a tensor that only such a layer has. Whatever lies below the module is the layer's.
    Named,
    /// It has no `weight`, but a matrix of small integers or of scales.
    Likely,
}

/// A tensor's module, and the part of it that the tensor is. bitsandbytes and others hang more
/// names on `weight`.
pub fn split_name(name: &str) -> (&str, &str) {
    let dot = name.rfind(".weight.").or_else(|| name.rfind('.'));
    dot.map_or(("", name), |dot| (&name[..dot], &name[dot + 1..]))
}

/// `tensors` are in the order of their names, and so are the layers.
pub fn find(tensors: &[TensorInfo]) -> Vec<LayerInfo> {
    let mut modules = HashMap::<_, Vec<_>>::new();
    for tensor in tensors {
        let (module, part) = split_name(&tensor.name);
        modules.entry(module).or_default().push((part, tensor));
    }
    let quantized: HashMap<&str, Evidence> = (modules.iter())
        .filter(|(module, _)| !module.is_empty())
        .filter_map(|(&module, parts)| Some((module, evidence(parts)?)))
        .collect();

    let has_conv1d = has_conv1d(tensors);
    let mut layers = BTreeMap::<(&str, bool), Vec<usize>>::new();
    for (place, tensor) in tensors.iter().enumerate() {
        let key = match stacks::stem(tensors, &tensor.name).or(owner(&quantized, &tensor.name)) {
            Some(layer) => (layer, true),
            None if tensor.shape.len() < 2 => continue,
            None => (&*tensor.name, false),
        };
        layers.entry(key).or_default().push(place);
    }
    let info = |((name, has_parts), places): ((&str, bool), Vec<usize>)| {
        let stack = stacks::find(tensors, name, has_parts);
        let is_conv1d = has_conv1d && !has_parts && may_be_conv1d(&tensors[places[0]]);
        LayerInfo {
            name: name.into(),
            tensors: places,
            has_parts,
            stack: stack.map(|(count, _)| count),
            is_transposed: is_conv1d || matches!(stack, Some((_, Order::Transposed))),
            is_rotated: false,
        }
    };
    layers.into_iter().map(info).collect()
}

/// The names of GPT-2's `Conv1D` layers, which are K × N. Other models give them to plain layers.
fn may_be_conv1d(tensor: &TensorInfo) -> bool {
    let (module, part) = split_name(&tensor.name);
    let names = ["c_attn", "q_attn", "c_proj", "c_fc"];
    part == "weight" && tensor.shape.len() == 2 && names.contains(&split_name(module).1)
}

/// One that is not square gives them away, by a bias as long as its rows.
fn has_conv1d(tensors: &[TensorInfo]) -> bool {
    tensors.iter().filter(|tensor| may_be_conv1d(tensor)).any(
        |TensorInfo { name, shape, .. }| {
            let bias = named(tensors, &format!("{}.bias", split_name(name).0));
            shape[0] != shape[1] && bias.is_some_and(|bias| bias.shape == shape[1..])
        },
    )
}

pub fn named<'a>(tensors: &'a [TensorInfo], name: &str) -> Option<&'a TensorInfo> {
    Some(&tensors[tensors.binary_search_by(|tensor| tensor.name.as_str().cmp(name)).ok()?])
}

fn evidence(parts: &[(&str, &TensorInfo)]) -> Option<Evidence> {
    let weight = parts.iter().find(|(part, _)| *part == "weight").map(|(_, tensor)| tensor);
    let is_companion = |part: &str| {
        // ERNIE's routers have a second matrix, `weight_1`.
        let ending = part.strip_prefix("weight_").filter(|ending| ending.parse::<u8>().is_err());
        COMPANIONS.contains(&part) || ending.is_some() || part.starts_with("weight.")
    };
    let is_matrix = weight.is_some_and(|weight| weight.shape.len() >= 2);
    let is_mark = |part: &str| MARKS.contains(&part) || (is_matrix && is_companion(part));
    if parts.iter().any(|(part, _)| is_mark(part)) || weight.is_some_and(|weight| has_codes(weight))
    {
        return Some(Evidence::Named);
    }
    // GPT-2 and its kin keep their attention mask as `bias`.
    let is_sign = |&(part, tensor): &(&str, &TensorInfo)| {
        (part != "bias" && has_codes(tensor)) || (TABLES.contains(&part) && tensor.shape.len() >= 2)
    };
    (weight.is_none() && parts.iter().any(is_sign)).then_some(Evidence::Likely)
}

/// Tables of positions and masks have the wide and the narrow types.
pub fn has_codes(tensor: &TensorInfo) -> bool {
    let is_other = tensor.is_float() || matches!(tensor.dtype(), "I64" | "U64" | "BOOL" | "C64");
    tensor.shape.len() >= 2 && !is_other
}

/// The nearest quantized module that `name` is a part of.
fn owner<'a>(quantized: &HashMap<&str, Evidence>, name: &'a str) -> Option<&'a str> {
    /// A part's own name has no more dots. Without a limit, a long name would take long.
    const MOST_DOTS: usize = 8;
    let module = split_name(name).0;
    let outer = module.rmatch_indices('.').take(MOST_DOTS).map(|(dot, _)| &module[..dot]);
    let is_named = |module: &&str| quantized.get(module) == Some(&Evidence::Named);
    quantized.contains_key(module).then_some(module).or_else(|| outer.into_iter().find(is_named))
}
