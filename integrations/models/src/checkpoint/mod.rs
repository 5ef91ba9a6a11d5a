//! From a quantized layer's tensors and its checkpoint's settings to a [`woq::Layer`].
//!
//! The tensors' names, types and shapes say which layout it has. The settings say the rest.

mod bitsandbytes;
mod compressed_tensors;
mod gptq;
mod minifloats;
mod mlx;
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
    expert: usize,
    converted: &'a Converted,
) -> Result<woq::Layer<'a>> {
    let parts = &Parts::new(model, info, expert, converted);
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
            _ if parts.dtype("weight") == "U32" && parts.has("scales") => {
                mlx::read(parts, settings)?
            }
            _ if minifloats::are_in(parts) => minifloats::read(parts, settings)?,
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
    Some(match parts.dtype("weight") {
        "F8_E5M2" | "F8_E4M3FNUZ" | "F8_E5M2FNUZ" => "FP8 of another kind than E4M3",
        _ if parts.is_transposed && !minifloats::are_in(parts) => "a K × N stack of integers",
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
    let example = if dimensions == 3 {
        ", unless it is a stack of experts whose names and shapes show which one is K,"
    } else {
        ""
    };
    unsupported(format_args!("a tensor of {dimensions} dimensions{example}"))
}
