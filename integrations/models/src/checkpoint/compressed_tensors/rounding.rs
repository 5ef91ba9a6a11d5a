//! Weights that were calibrated but saved as floats. Their model rounds them on every pass.

use qgemm::{bf16, f16};

use super::Group;
use crate::Result;
use crate::checkpoint::Parts;
use crate::checkpoint::parts::Array;
use crate::converted::Role;
use crate::error::invalid;

/// Signed codes, one to a byte, as compressed-tensors' `quantize` gives them. `zeros` has a signed
/// byte for each scale.
pub fn round<'a>(
    parts: &Parts<'a>,
    group: &Group<'_>,
    weight: Array<'a>,
    scales: Array<'a>,
    zeros: Option<&[u8]>,
) -> Result<&'a [u8]> {
    let [n, k] = weight.matrix()?;
    let groups = group.count(k);
    let mut columns: Vec<_> =
        (0..k).map(|at| at / group.scheme.group_size().unwrap_or(k)).collect();
    if parts.group_index("weight_g_idx")?.is_some() {
        columns = parts.get("weight_g_idx")?.integers()?.map(|group| group as usize).collect();
    }
    let fits = scales.is_float()
        && scales.count() == n * groups
        && zeros.is_none_or(|zeros| zeros.len() == n * groups);
    if !fits || columns.len() != k || columns.iter().any(|&group| group >= groups) {
        let scheme = group.scheme;
        return Err(invalid(format_args!("its tensors do not suit {n} × {k} weights in {scheme}")));
    }
    // PyTorch keeps each step in the operands' type, or in f32 if they have two.
    let narrow: fn(f32) -> f32 = match (weight.dtype, scales.dtype) {
        ("BF16", "BF16") => |value| bf16::from_f32(value).to_f32(),
        ("F16", "F16") => |value| f16::from_f32_const(value).to_f32_const(),
        _ => |value| value,
    };
    let half = (1 << (group.scheme.bits() - 1)) as f32;
    parts.converted.keep(Role::RoundedWeights, n * k, |out| {
        for (row, out) in out.chunks_exact_mut(k).enumerate() {
            for (column, (code, group)) in out.iter_mut().zip(&columns).enumerate() {
                let (value, at) = (float(weight, row * k + column), row * groups + group);
                if !value.is_finite() {
                    return Err(invalid(format_args!("`weight` has {value} in row {row}")));
                }
                let zero = zeros.map_or(0.0, |zeros| zeros[at].cast_signed().into());
                let scaled = narrow(narrow(value / float(scales, at)) + zero);
                *code = (scaled.clamp(-half, half - 1.0).round_ties_even() as i8).cast_unsigned();
            }
        }
        Ok(())
    })
}

fn float(array: Array<'_>, index: usize) -> f32 {
    match array.dtype {
        "F32" => f32::from_le_bytes(array.bytes.as_chunks().0[index]),
        "F16" => f16::from_le_bytes(array.bytes.as_chunks().0[index]).to_f32_const(),
        _ => bf16::from_le_bytes(array.bytes.as_chunks().0[index]).to_f32(),
    }
}
