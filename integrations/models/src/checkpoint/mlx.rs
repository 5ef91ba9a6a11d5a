//! MLX's layers, whose codes fill 32-bit words in all its modes.

use qgemm::woq::{Dtype, Layer, Tensor};

use super::settings::{BITS, GROUP_SIZE};
use super::{LayerSettings, Parts, integer_scheme};
use crate::Result;
use crate::error::unsupported;

pub fn read<'a>(parts: &Parts<'a>, settings: &LayerSettings<'_>) -> Result<Layer<'a>> {
    let (weight, scales) = (parts.get("weight")?, parts.get("scales")?);
    let [n, words] = weight.matrix()?;
    let bytes = Tensor::new(Dtype::U8, &[n, 4 * words], weight.bytes);
    // A layer with settings of its own is affine unless they say otherwise, whatever the model's mode is.
    let mode = settings.text(&["mode"])?.filter(|_| !scales.is_float());
    Ok(match mode.as_deref() {
        None | Some("affine") => {
            let scheme =
                integer_scheme(settings.integer(BITS)?, Some(settings.integer(GROUP_SIZE)?))?;
            Layer::mlx(scheme, weight.tensor()?, scales.tensor()?, parts.get("biases")?.tensor()?)
        }
        Some("mxfp4") => Layer::mxfp4(bytes, scales.tensor()?),
        Some("nvfp4") => Layer::nvfp4(bytes, scales.tensor()?, 1.0),
        Some("mxfp8") => Layer::fp8(bytes, scales.tensor_as(Dtype::F8E8m0)?, Some([1, 32])),
        Some(other) => return Err(unsupported(format_args!("MLX's mode {other:?}"))),
    }?)
}
