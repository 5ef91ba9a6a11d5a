//! bitsandbytes' NF4 and FP4, whose settings are JSON in a tensor of the layer.

use qgemm::woq::{Layer, NestedAbsmax};
use serde::Deserialize;

use super::{Parts, not_a_matrix};
use crate::error::invalid;
use crate::{Result, files};

#[derive(Deserialize)]
struct State {
    shape: Vec<usize>,
    blocksize: usize,
    nested_blocksize: Option<usize>,
    nested_offset: Option<f32>,
}

pub fn read<'a>(parts: &Parts<'a>) -> Result<Layer<'a>> {
    let state = match parts.optional("weight.quant_state.bitsandbytes__fp4")? {
        Some(state) => state,
        None => parts.get("weight.quant_state.bitsandbytes__nf4")?,
    };
    let state: State = files::parse_json(state.bytes)
        .map_err(|error| invalid(format_args!("`quant_state`: {error}")))?;
    let &[n, k] = &state.shape[..] else { return Err(not_a_matrix(state.shape.len())) };

    let tensor = |name| parts.get(name)?.tensor();
    let nested = match (state.nested_blocksize, state.nested_offset) {
        (Some(size), Some(offset)) => {
            let (absmax, map) =
                (tensor("weight.nested_absmax")?, tensor("weight.nested_quant_map")?);
            Some(NestedAbsmax::new(absmax, map, size, offset))
        }
        _ => None,
    };
    let (absmax, map) = (tensor("weight.absmax")?, tensor("weight.quant_map")?);
    Ok(Layer::bitsandbytes(n, k, state.blocksize, tensor("weight")?, absmax, map, nested)?)
}
