//! The class `Model`, which `qgemm.Checkpoint` wraps.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use qgemm_models::{Layer, Options, Tensor};

use crate::array::Array;
use crate::dtype::Dtype;
use crate::error::{Result, detached};
use crate::gemm::Gemm;
use crate::weights::Weights;

/// A GGUF model or a safetensors checkpoint, mapped into memory.
#[pyclass(frozen, module = "qgemm._native")]
pub struct Model(qgemm_models::Model);

impl Model {
    fn layer(&self, name: &str) -> Result<Layer<'_>> {
        Ok(self.0.layer(name).map_err(|error| PyKeyError::new_err(error.to_string()))?)
    }

    fn stored(&self, name: &str) -> Result<Tensor<'_>> {
        Ok(self.0.tensor(name).ok_or_else(|| PyKeyError::new_err(name.to_owned()))?)
    }
}

fn to_array<'py>(py: Python<'py>, values: &[f32], shape: &[usize]) -> Result<Bound<'py, PyAny>> {
    let (object, mut array) = Array::empty(py, shape, Dtype::F32)?;
    array.flat_mut()?.copy_from_slice(values);
    Ok(object)
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, gptq_zeros: Option<&str>) -> Result<Self> {
        let options = gptq_zeros
            .map(str::parse)
            .transpose()?
            .into_iter()
            .fold(Options::new(), Options::gptq_zeros);
        detached(py, || Ok(Self(options.open(path)?)))
    }

    fn paths(&self) -> Vec<PathBuf> {
        self.0.paths().map(Into::into).collect()
    }

    /// Each one's name, and its bytes in the file.
    fn layers(&self) -> Vec<(String, usize)> {
        self.0.layers().map(|layer| (layer.name().into(), layer.stored_bytes())).collect()
    }

    fn has_layer(&self, name: &str) -> bool {
        self.0.layer(name).is_ok()
    }

    fn has_tensor(&self, name: &str) -> bool {
        self.0.tensor(name).is_some()
    }

    fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(self.stored(name)?.shape())
    }

    fn vectors(&self) -> Vec<&str> {
        self.0.vectors().map(|tensor| tensor.name()).collect()
    }

    fn metadata(&self) -> HashMap<&str, &str> {
        self.0.metadata().collect()
    }

    fn pack(&self, py: Python<'_>, name: &str, gemm: &Gemm) -> Result<Weights> {
        let (layer, engine) = (self.layer(name)?, gemm.engine());
        let is_stack = layer.experts().is_some();
        detached(py, move || Weights::new(layer.pack_experts(&engine.gemm)?, is_stack))
    }

    fn bias<'py>(&self, py: Python<'py>, name: &str) -> Result<Option<Bound<'py, PyAny>>> {
        let values = self.layer(name)?.bias()?;
        values.map(|values| to_array(py, &values, &[values.len()])).transpose()
    }

    fn tensor<'py>(&self, py: Python<'py>, name: &str) -> Result<Bound<'py, PyAny>> {
        let tensor = self.stored(name)?;
        to_array(py, &detached(py, || Ok(tensor.to_f32()?))?, tensor.shape())
    }
}
