//! Weights as a dictionary of arrays in their source format, which is all that is ever saved.
//!
//! A key is `FORMAT.PART`, after `INDEX.` in a stack. So arrays cannot be taken for another format's.
//! Every matrix has the part `shape`. GGUF's formats have `blocks`, and the others those of `read_woq`.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use qgemm::woq::{self, Layer, Tensor};
use qgemm::{Format, PackedWeights};

use crate::array::Array;
use crate::dtype::Dtype;
use crate::error::{Result, detached, value_error};
use crate::weights::{Weights, format_of};

const DTYPES: [(woq::Dtype, Dtype); 4] = [
    (woq::Dtype::U8, Dtype::U8),
    (woq::Dtype::I32, Dtype::I32),
    (woq::Dtype::F16, Dtype::F16),
    (woq::Dtype::F32, Dtype::F32),
];

pub fn write<'py>(py: Python<'py>, weights: &Weights) -> Result<Bound<'py, PyDict>> {
    let all = PyDict::new(py);
    for (index, matrix) in weights.matrices.iter().enumerate() {
        let start =
            if weights.is_stack { format!("{index}.") } else { String::new() } + &format_of(matrix);
        let add = |part: &str, shape: &[usize], dtype| -> Result<Array> {
            let (object, array) = Array::empty(py, shape, dtype)?;
            all.set_item(format!("{start}.{part}"), object)?;
            Ok(array)
        };
        let (n, k) = (matrix.n(), matrix.k());
        let sizes = [n, k].map(|size| i32::try_from(size).unwrap_or(-1));
        add("shape", &[2], Dtype::I32)?.flat_mut()?.copy_from_slice(&sizes);
        if let Some(format) = matrix.format() {
            let mut blocks = add("blocks", &[n, format.byte_len(1, k)?], Dtype::U8)?;
            detached(py, || Ok(matrix.read_blocks(blocks.flat_mut()?)?))?;
            continue;
        }
        for tensor in detached(py, || Ok(matrix.read_woq()?))? {
            let dtype =
                DTYPES.iter().find(|pair| pair.0 == tensor.dtype).map_or(Dtype::U8, |pair| pair.1);
            add(tensor.name, &tensor.shape, dtype)?.flat_mut()?.copy_from_slice(&tensor.bytes);
        }
    }
    Ok(all)
}

pub fn read(gemm: &qgemm::Gemm, source: &Bound<'_, PyMapping>) -> Result<Weights> {
    // By index and format, and then by part.
    let mut matrices = BTreeMap::<(Option<usize>, String), BTreeMap<String, Array>>::new();
    for item in source.items()? {
        let (key, array): (String, Bound<'_, PyAny>) = item.extract()?;
        let (index, format, part) = match key.split('.').collect::<Vec<_>>()[..] {
            [format, part] => (None, format, part),
            [index, format, part] if index.parse::<usize>().is_ok() => {
                (index.parse().ok(), format, part)
            }
            _ => {
                return Err(value_error(format!(
                    "the key {key:?} is not FORMAT.PART or INDEX.FORMAT.PART"
                )));
            }
        };
        matrices
            .entry((index, format.into()))
            .or_default()
            .insert(part.into(), Array::new("source", &array)?);
    }
    let indices: Vec<_> = matrices.keys().map(|(index, _)| *index).collect();
    let is_stack = indices != [None];
    if is_stack && !indices.iter().copied().eq((0..indices.len()).map(Some)) {
        return Err(value_error("`source` must have one matrix, or each of a stack's once"));
    }
    detached(source.py(), || {
        let all = matrices.iter().map(|((_, format), parts)| pack(gemm, format, parts));
        Weights::new(all.collect::<Result<Vec<_>>>()?, is_stack)
    })
}

fn pack(
    gemm: &qgemm::Gemm,
    format: &str,
    parts: &BTreeMap<String, Array>,
) -> Result<PackedWeights> {
    let need = |part: &str| {
        parts.get(part).ok_or_else(|| value_error(format!("`source` lacks {format}.{part}")))
    };
    need("shape")?.check_shape(&[2])?;
    let sizes = need("shape")?.indices(usize::MAX)?;
    let [n, k] = [sizes[0] as usize, sizes[1] as usize];
    if let Ok(format) = format.parse::<Format>() {
        return Ok(gemm.pack_blocks(format, &need("blocks")?.bytes()?, n, k, None)?);
    }
    let mut tensors = BTreeMap::new();
    for (part, array) in parts.iter().filter(|(part, _)| *part != "shape") {
        let known = DTYPES.iter().find(|pair| pair.1 == array.dtype());
        let dtype = known.ok_or_else(|| array.wrong_type("uint8, int32, float16 or float32"))?.0;
        tensors.insert(part.as_str(), (dtype, array.shape(), array.bytes()?));
    }
    let find = |part: &str| {
        tensors.get(part).map(|(dtype, shape, bytes)| Tensor::new(*dtype, shape, bytes))
    };
    Ok(gemm.pack_woq(&Layer::from_named(format, [n, k], find)?, None)?)
}
