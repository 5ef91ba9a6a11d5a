//! Layers that have a `qweight`: GPTQ's layout and AWQ's two, whichever method made them.

use qgemm::woq::{Dtype, GptqZeros, Layer, Scheme, Tensor};

use super::parts::Array;
use super::settings::{BITS, GROUP_SIZE};
use super::{LayerSettings, Method, Parts, integer_scheme, zero_points};
use crate::Result;
use crate::converted::Role;
use crate::error::{invalid, unsupported};

/// What a `checkpoint_format` or a `version` may be. The last two name only a kernel.
const FORMATS: [&str; 6] = ["gptq", "gptq_v2", "gemm", "gemv", "exllama", "ipex"];

pub fn read<'a>(
    parts: &Parts<'a>,
    settings: &LayerSettings<'_>,
    method: &Method,
    chosen: Option<GptqZeros>,
) -> Result<Layer<'a>> {
    let format = check_format(settings, method)?;
    let scheme = integer_scheme(settings.integer(BITS)?, Some(settings.integer(GROUP_SIZE)?))?;
    let (qweight, scales) = (parts.get("qweight")?, parts.get("scales")?);
    let ([rows, columns], n) = (qweight.matrix()?, scales.shape.last().copied());
    let is_neural_compressor = is_neural_compressor(parts, settings, method)?;

    let is_awq = *method == Method::Awq && !is_neural_compressor;
    let awq = |construct: fn(_, _, _, _) -> qgemm::Result<Layer<'a>>| -> Result<_> {
        Ok(construct(scheme, qweight.tensor()?, scales.tensor()?, parts.get("qzeros")?.tensor()?)?)
    };
    let layer = if is_awq && scales.shape.first() == Some(&rows) {
        awq(Layer::awq_gemv)?
    } else if n == Some(8 * columns) || (is_awq && n != Some(columns)) {
        awq(Layer::awq)?
    } else {
        let marks = zero_points::Marks::of(settings, method, format, is_neural_compressor)?;
        zero_points::read(
            parts,
            scheme,
            [in_words(parts, qweight)?, scales.tensor()?],
            marks,
            chosen,
        )?
    };
    with_order(layer, parts, settings, scheme)
}

/// Refuses the formats that have the same names for other things, and returns this one's.
fn check_format(settings: &LayerSettings<'_>, method: &Method) -> Result<Option<String>> {
    if settings.flag("is_marlin_format")? == Some(true) {
        return Err(unsupported("the format \"marlin\""));
    }
    // AutoRound's and Neural Compressor's tables of floats.
    for key in ["data_type", "weight_dtype"] {
        if let Some(name) = settings.text(&[key])?.filter(|name| !name.starts_with("int")) {
            return Err(unsupported(format_args!("the {key} {name:?}")));
        }
    }
    let format = match method {
        Method::Awq => settings.text(&["version", "checkpoint_format", "format"])?,
        _ => settings.text(&["checkpoint_format", "format"])?,
    };
    match format {
        Some(name) if !FORMATS.contains(&name.as_str()) => {
            Err(unsupported(format_args!("the format {name:?}")))
        }
        format => Ok(format),
    }
}

/// It writes GPTQ's layout under any method's name, but leaves marks of its own.
fn is_neural_compressor(
    parts: &Parts<'_>,
    settings: &LayerSettings<'_>,
    method: &Method,
) -> Result<bool> {
    // It is for kernels that go through FP8, and is no part of the weights.
    let has_fp8_scale = parts.take("scale_bf16_to_fp8").is_some();
    let has_weight_dtype = settings.get(&["weight_dtype"])?.is_some();
    Ok(*method == Method::NeuralCompressor || has_weight_dtype || has_fp8_scale)
}

/// GPTQModel can pack into integers of any width. Each column is the same stream of bits in all.
fn in_words<'a>(parts: &Parts<'a>, qweight: Array<'a>) -> Result<Tensor<'a>> {
    let ([rows, n], size) = (qweight.matrix()?, qweight.size);
    if size == 4 || qweight.is_float() {
        return qweight.tensor();
    } else if !(rows * size).is_multiple_of(4) {
        return Err(unsupported("a `qweight` whose columns are not whole 32-bit words"));
    }
    let bytes = parts.converted.keep(Role::Codes, qweight.bytes.len(), |out| {
        for (row, elements) in qweight.bytes.chunks_exact(n * size).enumerate() {
            for (column, element) in elements.chunks_exact(size).enumerate() {
                for (place, &byte) in (row * size..).zip(element) {
                    out[(place / 4 * n + column) * 4 + place % 4] = byte;
                }
            }
        }
        Ok(())
    })?;
    Ok(Tensor::new(Dtype::I32, &[rows * size / 4, n], bytes))
}

fn with_order<'a>(
    layer: Layer<'a>,
    parts: &Parts<'a>,
    settings: &LayerSettings<'_>,
    scheme: Scheme,
) -> Result<Layer<'a>> {
    let has_groups = scheme.group_size().is_some_and(|size| size < layer.k());
    let is_set = |key| settings.flag(key).map(|flag| flag == Some(true));
    match parts.group_index("g_idx")? {
        Some(g_idx) => Ok(layer.with_g_idx(g_idx)?),
        // Static groups are cut before the columns are put in order.
        None if has_groups && is_set("desc_act")? && !is_set("static_groups")? => {
            Err(invalid("`desc_act` is true, but `g_idx` is missing or only a placeholder"))
        }
        None => Ok(layer),
    }
}
