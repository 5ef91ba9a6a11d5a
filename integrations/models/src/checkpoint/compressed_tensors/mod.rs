//! compressed-tensors' integer weights: packed into words, one to a byte, or still floats.

mod group;
mod rounding;

use qgemm::woq::{Dtype, Layer, Tensor};

use group::Group;

use super::parts::Array;
use super::{LayerSettings, Parts};
use crate::Result;
use crate::converted::Role;
use crate::error::{invalid, unsupported};

const ZEROS: &str = "weight_zero_point";

pub fn read<'a>(parts: &Parts<'a>, settings: &LayerSettings<'_>) -> Result<Layer<'a>> {
    let is_packed = parts.has("weight_packed");
    let codes = parts.get(if is_packed { "weight_packed" } else { "weight" })?;
    let [n, k] = shape(parts, codes, is_packed)?;
    let group = &Group::find(parts, settings, [n, k])?;
    let scales = for_each_row(parts, Role::Scales, parts.get("weight_scale")?, group, n)?;
    let zeros = if group.is_symmetric { parts.optional(ZEROS)? } else { Some(parts.get(ZEROS)?) };
    let zeros =
        zeros.map(|zeros| for_each_row(parts, Role::OtherZeros, zeros, group, n)).transpose()?;

    let layer = if is_packed {
        let zeros = zeros.map(|zeros| packed_zeros(parts, zeros, group, [n, k])).transpose()?;
        Layer::compressed_tensors(group.scheme, n, k, codes.tensor()?, scales.tensor, zeros, None)?
    } else {
        if codes.is_float()
            && settings.text(&["quantization_status"])?.as_deref() == Some("initialized")
        {
            return Err(invalid("its `quantization_status` says that it has not been calibrated"));
        }
        unpacked(parts, group, codes, scales, zeros)?
    };
    if group.is_symmetric && !layer.is_symmetric() {
        return Err(invalid(format_args!(
            "its settings say `symmetric`, but `{ZEROS}` is not zero"
        )));
    }
    take_activation_scales(parts, settings, group)?;
    match parts.group_index("weight_g_idx")? {
        Some(g_idx) => Ok(layer.with_g_idx(g_idx)?),
        None if group.has_order && group.count(k) > 1 => Err(invalid(
            "its `actorder` needs `weight_g_idx`, which is missing or only a placeholder",
        )),
        None => Ok(layer),
    }
}

/// N and K, of which N is no more than the codes have bytes.
fn shape(parts: &Parts<'_>, codes: Array<'_>, is_packed: bool) -> Result<[usize; 2]> {
    let stored = codes.matrix()?;
    if !is_packed && !parts.has("weight_shape") {
        return Ok(stored);
    }
    let sizes: Vec<_> = parts.get("weight_shape")?.integers()?.take(8).collect();
    match sizes.iter().map(|&size| usize::try_from(size)).collect::<Vec<_>>()[..] {
        [Ok(n), Ok(k)] | [_, Ok(n), Ok(k)] if n == stored[0] && (is_packed || k == stored[1]) => {
            Ok([n, k])
        }
        _ => Err(invalid(format_args!(
            "`weight_shape` is {sizes:?}, but `{}` is {stored:?}",
            codes.name
        ))),
    }
}

/// Scales or zero points, with at least one for each row.
#[derive(Clone, Copy)]
struct Numbers<'a> {
    array: Array<'a>,
    tensor: Tensor<'a>,
}

/// Repeats one number that serves a whole matrix.
fn for_each_row<'a>(
    parts: &Parts<'a>,
    role: Role,
    array: Array<'a>,
    group: &Group<'_>,
    n: usize,
) -> Result<Numbers<'a>> {
    if !group.is_per_tensor || array.count() != 1 {
        return Ok(Numbers { array, tensor: array.tensor()? });
    }
    let bytes = parts.converted.keep(role, n * array.size, |out| {
        out.chunks_exact_mut(array.size).for_each(|out| out.copy_from_slice(array.bytes));
        Ok(())
    })?;
    let tensor = Tensor::new(array.woq_dtype()?, &[n], bytes);
    Ok(Numbers { array: Array { bytes, ..array }, tensor })
}

/// Until its version 0.9.4 it packed the codes, but left each zero point in a byte.
fn packed_zeros<'a>(
    parts: &Parts<'a>,
    zeros: Numbers<'a>,
    group: &Group<'_>,
    [n, k]: [usize; 2],
) -> Result<Tensor<'a>> {
    let (Numbers { array, tensor }, bits, groups) = (zeros, group.scheme.bits(), group.count(k));
    if array.dtype != "I8" || Some(array.count()) != n.checked_mul(groups) {
        return Ok(tensor);
    }
    let (per_word, shape) = (32 / bits, [n.div_ceil(32 / bits), groups]);
    let bytes = parts.converted.keep(Role::Zeros, shape[0] * groups * 4, |out| {
        for (index, &zero) in array.bytes.iter().enumerate() {
            let (row, group) = (index / groups, index % groups);
            let bit = (row / per_word * groups + group) * 32 + row % per_word * bits;
            out[bit / 8] |= unsigned(zero, bits, ZEROS)? << (bit % 8);
        }
        Ok(())
    })?;
    Ok(Tensor::new(Dtype::I32, &shape, bytes))
}

fn unpacked<'a>(
    parts: &Parts<'a>,
    group: &Group<'_>,
    weight: Array<'a>,
    scales: Numbers<'a>,
    zeros: Option<Numbers<'a>>,
) -> Result<Layer<'a>> {
    let ([n, k], scheme) = (weight.matrix()?, group.scheme);
    if let Some(zeros) = zeros.filter(|zeros| zeros.array.dtype != "I8") {
        return Err(unsupported(format_args!("`{ZEROS}` in {}", zeros.array.dtype)));
    }
    let zero_bytes = zeros.map(|zeros| zeros.array.bytes);
    let signed = match weight.dtype {
        "I8" => weight.bytes,
        _ if weight.is_float() => rounding::round(parts, group, weight, scales.array, zero_bytes)?,
        other => return Err(unsupported(format_args!("`weight` in {other}"))),
    };
    if scheme.bits() == 8 {
        let (codes, zeros) =
            (Tensor::new(Dtype::I8, &[n, k], signed), zeros.map(|zeros| zeros.tensor));
        return Ok(Layer::new(scheme, n, k, codes, scales.tensor, zeros)?);
    }

    // Run as bytes, four-bit codes would take twice the memory and the time.
    let row_bytes = k.div_ceil(2);
    let codes = parts.converted.keep(Role::Codes, n * row_bytes, |out| {
        for (out, row) in out.chunks_exact_mut(row_bytes).zip(signed.chunks_exact(k)) {
            for (column, &code) in row.iter().enumerate() {
                out[column / 2] |= unsigned(code, 4, "weight")? << (column % 2 * 4);
            }
        }
        Ok(())
    })?;
    let zeros = zeros.map(|Numbers { array, .. }| -> Result<_> {
        let bytes = parts.converted.keep(Role::Zeros, array.count(), |out| {
            let mut pairs = out.iter_mut().zip(array.bytes);
            pairs.try_for_each(|(out, &zero)| unsigned(zero, 4, ZEROS).map(|zero| *out = zero))
        })?;
        let shape = if group.is_per_tensor { &[bytes.len()] } else { array.shape };
        Ok(Tensor::new(Dtype::U8, shape, bytes))
    });
    let codes = Tensor::new(Dtype::U8, &[n, row_bytes], codes);
    Ok(Layer::new(scheme, n, k, codes, scales.tensor, zeros.transpose()?)?)
}

/// A signed byte as a code of so many bits, whose middle stands for zero.
fn unsigned(signed: u8, bits: usize, name: &str) -> Result<u8> {
    let code = signed.wrapping_add(1 << (bits - 1));
    if u32::from(code) >> bits != 0 {
        let value = signed.cast_signed();
        return Err(invalid(format_args!(
            "`{name}` has {value}, which does not fit in {bits} bits"
        )));
    }
    Ok(code)
}

/// These say how an engine may round X and Y. They are no part of the weights.
fn take_activation_scales(
    parts: &Parts<'_>,
    settings: &LayerSettings<'_>,
    group: &Group<'_>,
) -> Result<()> {
    let has_cache_scheme = settings.get(&["kv_cache_scheme"])?.is_some();
    let explained = [
        ("input", !group.values["input_activations"].is_null()),
        ("output", !group.values["output_activations"].is_null() || has_cache_scheme),
        ("k", has_cache_scheme),
        ("v", has_cache_scheme),
    ];
    for (start, _) in explained.into_iter().filter(|&(_, is_explained)| is_explained) {
        parts.take(&format!("{start}_scale"));
        parts.take(&format!("{start}_zero_point"));
    }
    Ok(())
}
