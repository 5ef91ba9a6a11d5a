//! From a quantized layer's tensors and its checkpoint's settings to a [`woq::Layer`].
//!
//! The tensors' names, types and shapes say which layout it has. The settings say the rest.

mod bitsandbytes;
mod compressed_tensors;
mod gptq;
mod overrides;
mod parts;
mod pattern;
mod settings;
mod zero_points;

use qgemm::woq;

use parts::Parts;
pub use settings::Settings;
use settings::{LayerSettings, Method};

use crate::converted::Converted;
use crate::error::{invalid, unsupported};
use crate::layer::LayerInfo;
use crate::{Error, Model, Result};

pub fn read<'a>(
    model: &'a Model,
    info: &'a LayerInfo,
    converted: &'a Converted,
) -> Result<woq::Layer<'a>> {
    let parts = &Parts::new(model, info, converted);
    if let Some(name) = lacking_format(parts) {
        return Err(unsupported(name));
    }
    let layer = if parts.has("weight.absmax") {
        bitsandbytes::read(parts)?
    } else {
        let settings = &model.contents.settings.of(&info.name)?;
        if let Some(key) = settings.rotation()? {
            return Err(unsupported(format_args!("a rotation of X or Y, by `{key}`,")));
        }
        let is_compressed = parts.has("weight_packed") || parts.has("weight_scale");
        match settings.method()? {
            Method::Other(name) => return Err(unsupported(name)),
            Method::CompressedTensors if is_compressed => {
                compressed_tensors::read(parts, settings)?
            }
            Method::Unknown if is_compressed || parts.has("qweight") => {
                return Err(invalid(
                    "it is quantized, but no config.json beside it has a quantization_config",
                ));
            }
            method if parts.has("qweight") && method != Method::CompressedTensors => {
                gptq::read(parts, settings, &method, model.options.gptq_zeros)?
            }
            _ => return Err(unsupported(format_args!("a layer of the tensors {}", parts.names()))),
        }
    };
    parts.check_all_are_used()?;
    Ok(layer)
}

/// Formats that the tensors alone give away.
fn lacking_format(parts: &Parts<'_>) -> Option<&'static str> {
    let dtype = |part: &str| parts.peek(part).map_or("", |tensor| tensor.dtype());
    let codes = if parts.has("weight_packed") { dtype("weight_packed") } else { dtype("weight") };
    let is_packed_float = matches!(codes, "U8" | "F4");
    Some(match dtype("weight_scale") {
        "F8_E4M3" if is_packed_float => "NVFP4",
        "U8" | "F8_E8M0" if is_packed_float => "MXFP4",
        _ if dtype("blocks") == "U8" => "MXFP4",
        _ if parts.tensors().any(|tensor| tensor.dtype().starts_with("F8_E4")) => "FP8",
        _ if codes.starts_with("F8") => "FP8",
        _ if codes == "U32" && parts.has("scales") => "MLX's quantization",
        _ if parts.has("SCB") => "8-bit bitsandbytes",
        _ if parts.has("bitmask") => "compressed-tensors' sparse `bitmask` format",
        _ => return None,
    })
}

/// A size of −1, or none, makes all of K one group.
fn integer_scheme(bits: i64, group_size: Option<i64>) -> Result<woq::Scheme> {
    let size = |value: i64| {
        usize::try_from(value)
            .map_err(|_| invalid(format_args!("its settings have a size of {value}")))
    };
    let scheme = woq::Scheme::int(size(bits)?)?;
    Ok(match group_size {
        None | Some(-1) => scheme,
        Some(value) => scheme.with_group_size(size(value)?)?,
    })
}

pub fn not_a_matrix(dimensions: usize) -> Error {
    let example = if dimensions == 3 { ", such as a stack of experts," } else { "" };
    unsupported(format_args!("a tensor of {dimensions} dimensions{example}"))
}
