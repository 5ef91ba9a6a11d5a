//! FP8, NVFP4 and MXFP4. Their writers agree on the bytes, but not on the names.

use qgemm::woq::{Dtype, Layer, Tensor};
use qgemm::{Format, MatMut};
use serde_json::Value;

use super::parts::Array;
use super::settings::{METHOD, whole};
use super::{LayerSettings, Parts};
use crate::Result;
use crate::converted::Role;
use crate::error::{invalid, unsupported, zeros};

const CODES: [&str; 3] = ["weight_packed", "weight", "blocks"];
const SCALES: [&str; 5] = ["weight_scale", "weight_scale_inv", "scale_inv", "scales", "scale"];

/// Those whose tensors are known to mean what they do here. Others may shuffle them.
const METHODS: [&str; 7] =
    ["fp8", "fbgemm_fp8", "mxfp4", "mxfp8", "modelopt", "modelopt_fp4", "compressed-tensors"];

/// These say how an engine may round X, Y and its cache. They are no part of the weights.
const FOR_ACTIVATIONS: [&str; 8] = [
    "input_scale",
    "input_scale_ub",
    "input_global_scale",
    "input_zero_point",
    "activation_scale",
    "output_scale",
    "k_scale",
    "v_scale",
];

/// The first of `names` that the layer has, or else the first of all.
fn first(parts: &Parts<'_>, names: &[&'static str]) -> &'static str {
    names.iter().copied().find(|name| parts.has(name)).unwrap_or(names[0])
}

pub fn are_in(parts: &Parts<'_>) -> bool {
    let [codes, scales] = [&CODES[..], &SCALES].map(|names| parts.dtype(first(parts, names)));
    matches!((codes, scales), ("F8_E4M3", _) | ("U8", "F8_E4M3" | "U8") | ("U8" | "I8", "F8_E8M0"))
}

pub fn read<'a>(parts: &Parts<'a>, settings: &LayerSettings<'_>) -> Result<Layer<'a>> {
    if let Some(name) = settings.text(METHOD)?.filter(|name| !METHODS.contains(&name.as_str())) {
        return Err(unsupported(format_args!("the quant_method {name:?}")));
    }
    for name in FOR_ACTIVATIONS {
        parts.take(name);
    }
    if parts
        .optional("weight_zero_point")?
        .is_some_and(|zeros| zeros.bytes.iter().any(|&byte| byte != 0))
    {
        return Err(unsupported("a `weight_zero_point` for floats that is not zero"));
    }
    parts.take("weight_shape");
    let (codes, scales) = (parts.get(first(parts, &CODES))?, parts.get(first(parts, &SCALES))?);
    if codes.name != "blocks" {
        codes.matrix()?;
    }
    let (codes, scales) =
        (Turned::new(parts, Role::Codes, codes)?, Turned::new(parts, Role::Scales, scales)?);
    let as_bytes = codes.tensor(Dtype::U8);
    Ok(match (codes.dtype, scales.dtype) {
        _ if may_be_in_tiles(settings, &scales) => {
            return Err(unsupported("a file for ComfyUI, whose scales may be swizzled,"));
        }
        (Dtype::F8E4m3, dtype) => {
            let block = block(settings, &codes.shape, &scales.shape)?;
            let scales = match settings.text(&["weight_scale_semantics"])?.as_deref() {
                None | Some("multiplier") => {
                    scales.tensor(if dtype == Dtype::U8 { Dtype::F8E8m0 } else { dtype })
                }
                // GPTQModel's.
                Some("inverse") => scales.reciprocals(parts)?,
                Some(other) => {
                    return Err(unsupported(format_args!("the weight_scale_semantics {other:?}")));
                }
            };
            Layer::fp8(as_bytes, scales, block)
        }
        (_, Dtype::F8E4m3) => Layer::nvfp4(as_bytes, scales.tensor(Dtype::F8E4m3), factor(parts)?),
        (_, dtype) => Layer::mxfp4(as_bytes, scales.tensor(dtype)),
    }?)
}

/// A tensor whose rows are those of W, however they are stored.
struct Turned<'a> {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: &'a [u8],
}

impl<'a> Turned<'a> {
    fn new(parts: &Parts<'a>, role: Role, array: Array<'a>) -> Result<Self> {
        let (shape, bytes) = match *array.shape {
            [k, n] if parts.is_transposed => {
                (vec![n, k], parts.converted.transposed(role, array.bytes, [k, n])?)
            }
            _ => (array.shape.to_vec(), array.bytes),
        };
        Ok(Self { dtype: array.woq_dtype()?, shape, bytes })
    }

    fn tensor(&self, dtype: Dtype) -> Tensor<'a> {
        Tensor::new(dtype, &self.shape, self.bytes)
    }

    fn reciprocals(&self, parts: &Parts<'a>) -> Result<Tensor<'a>> {
        let format = match self.dtype {
            Dtype::F32 => Format::F32,
            Dtype::F16 => Format::F16,
            Dtype::Bf16 => Format::Bf16,
            other => return Err(unsupported(format_args!("an inverse scale in {other:?}"))),
        };
        let count = self.shape.iter().product();
        let mut values: Vec<f32> = zeros(count)?;
        format.dequantize(self.bytes, MatMut::new(&mut values, 1, count)?)?;
        for value in &mut values {
            if *value == 0.0 || !value.is_finite() {
                return Err(invalid(format_args!("it divides by a scale of {value}")));
            }
            *value = value.recip();
        }
        Ok(Tensor::new(
            Dtype::F32,
            &self.shape,
            parts.converted.floats(Role::Reciprocals, &values)?,
        ))
    }
}

/// Swizzling pads scales of one byte to tiles of 128 × 4, so any other shape rules it out.
fn may_be_in_tiles(settings: &LayerSettings<'_>, scales: &Turned<'_>) -> bool {
    let is_bytes = matches!(scales.dtype, Dtype::U8 | Dtype::F8E4m3 | Dtype::F8E8m0);
    let is_tiles =
        matches!(scales.shape[..], [rows, columns] if rows % 128 == 0 && columns % 4 == 0);
    settings.may_be_swizzled && is_bytes && is_tiles
}

/// The rows and the columns that share each of FP8's scales, unless whole rows do.
fn block(
    settings: &LayerSettings<'_>,
    codes: &[usize],
    scales: &[usize],
) -> Result<Option<[usize; 2]>> {
    let (&[n, k], count) = (codes, scales.iter().product::<usize>()) else { return Ok(None) };
    if count == 1 || (count == n && scales[0] == n) {
        return Ok(None);
    }
    let size = |value: &Value| usize::try_from(whole(value)?).ok().filter(|&size| size > 0);
    let pair = |value: &Value| Some([size(&value[0])?, size(&value[1])?]);
    let mut named = Vec::new();
    if let Some(setting) = settings.get(&["weight_block_size"])? {
        named.push(
            pair(setting.value).ok_or_else(|| invalid(format_args!("{setting}, not two sizes")))?,
        );
    } else if settings.get(&["config_groups"])?.is_some() {
        let weights = settings.config_groups()?.into_iter().map(|group| &group["weights"]);
        let floats = weights.filter(|weights| weights["num_bits"] == 8);
        named.extend(floats.filter_map(|weights| {
            pair(&weights["block_structure"]).or(size(&weights["group_size"]).map(|size| [1, size]))
        }));
    }
    // ModelOpt has only these two, and its side file names neither.
    let blocks = if named.is_empty() { &[[128, 128], [1, 32]][..] } else { &named };
    let fits = |&&[rows, columns]: &&[usize; 2]| {
        scales[0] == n.div_ceil(rows) && count == scales[0].saturating_mul(k.div_ceil(columns))
    };
    // fbgemm's stacks have a scale for each row, but as 1 × N.
    let is_row = named.is_empty() && scales == [1, n];
    Ok(blocks.iter().find(fits).or(blocks.first().filter(|_| !is_row)).copied())
}

/// What multiplies all of NVFP4's scales.
fn factor(parts: &Parts<'_>) -> Result<f64> {
    let name = first(parts, &["weight_scale_2", "weight_global_scale"]);
    let array = parts.get(name)?;
    let (Ok(bytes), "F32") = (array.bytes.try_into(), array.dtype) else {
        let Array { dtype, shape, .. } = array;
        return Err(invalid(format_args!(
            "`{name}` is {dtype} of shape {shape:?}, but needs F32 of shape [1]"
        )));
    };
    let value = f64::from(f32::from_le_bytes(bytes));
    Ok(if name == "weight_scale_2" { value } else { 1.0 / value })
}
