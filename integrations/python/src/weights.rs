//! The class `Weights`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use qgemm::PackedWeights;

use crate::array::{Array, Shape};
use crate::dtype::{Dtype, with_float};
use crate::error::{Result, detached, value_error};
use crate::source;

/// A packed N × K matrix, or a stack of experts. It never changes.
#[pyclass(frozen, module = "qgemm")]
pub struct Weights {
    /// There is at least one, and all have one shape.
    pub matrices: Vec<Arc<PackedWeights>>,
    pub is_stack: bool,
}

impl Weights {
    pub fn new(
        matrices: impl IntoIterator<Item = impl Into<Arc<PackedWeights>>>,
        is_stack: bool,
    ) -> Result<Self> {
        let matrices: Vec<_> = matrices.into_iter().map(Into::into).collect();
        let mut shapes = matrices.iter().map(|matrix| [matrix.n(), matrix.k()]);
        let first = shapes.next().ok_or_else(|| value_error("a stack has no matrix"))?;
        match shapes.find(|&shape| shape != first) {
            Some(other) => {
                Err(value_error(format!("a stack has the shapes {first:?} and {other:?}")))
            }
            None => Ok(Self { matrices, is_stack }),
        }
    }

    pub fn n(&self) -> usize {
        self.matrices[0].n()
    }

    pub fn k(&self) -> usize {
        self.matrices[0].k()
    }

    pub fn sizes(&self) -> Shape {
        self.is_stack
            .then_some(self.matrices.len())
            .into_iter()
            .chain([self.n(), self.k()])
            .collect()
    }

    /// For the argument of this `name`, which must not be a stack.
    pub fn only(&self, name: &str) -> Result<&PackedWeights> {
        if self.is_stack {
            return Err(value_error(format!(
                "`{name}` has shape {:?}, but must be one matrix",
                self.sizes()
            )));
        }
        Ok(&self.matrices[0])
    }

    pub fn experts(&self) -> Vec<&PackedWeights> {
        self.matrices.iter().map(|matrix| &**matrix).collect()
    }
}

pub fn format_of(matrix: &PackedWeights) -> String {
    let scheme = || matrix.scheme().map(|scheme| scheme.to_string());
    matrix.format().map(|format| format.to_string()).or_else(scheme).unwrap_or_default()
}

#[pymethods]
impl Weights {
    /// `(n, k)`, or `(experts, n, k)`.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.sizes())
    }

    /// Such as `q4_k` or `int4-g128`. That of a stack is its first matrix's.
    #[getter]
    fn format(&self) -> String {
        format_of(&self.matrices[0])
    }

    /// The memory that they take.
    #[getter]
    fn nbytes(&self) -> usize {
        self.matrices.iter().map(|matrix| matrix.packed_bytes()).sum()
    }

    /// All the weights as float32, or only the `rows` that an array of integers names.
    #[pyo3(signature = (rows=None, *, out=None))]
    fn dequantize<'py>(
        &self,
        py: Python<'py>,
        rows: Option<&Bound<'py, PyAny>>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyAny>> {
        let (rows, n, k) = (Array::optional("rows", rows)?, self.n(), self.k());
        let mut shape = self.sizes();
        if let Some(rows) = &rows {
            self.only("weights")?;
            shape = rows.shape().iter().copied().chain([k]).collect();
        }
        let (object, mut y) = Array::output(py, out, (&shape, Dtype::F32), &[])?;
        detached(py, || {
            let picks = rows.as_ref().map(|rows| rows.indices(n)).transpose()?;
            with_float!(y, T => for (place, out) in y.flat_mut::<T>()?.chunks_mut(k.max(1)).enumerate() {
                let row = picks.as_ref().map_or(place, |picks| picks[place] as usize);
                self.matrices[row / n].read_row(row % n, out)?;
            });
            Ok(())
        })?;
        Ok(object)
    }

    /// Arrays that hold the weights in their source format, without loss. `from_source` packs them.
    fn source<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        source::write(py, self)
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> Result<(Bound<'py, PyAny>, (Bound<'py, PyDict>,))> {
        Ok((py.import("qgemm")?.getattr("from_source")?, (self.source(py)?,)))
    }

    fn __copy__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __deepcopy__(this: Py<Self>, _memo: &Bound<'_, PyAny>) -> Py<Self> {
        this
    }

    fn __repr__(&self) -> String {
        format!("<qgemm.Weights {} {:?}>", self.format(), self.sizes())
    }
}

/// Joins matrices of one shape as the experts of a mixture, without copying them.
#[pyfunction]
pub fn stack(matrices: Vec<PyRef<'_, Weights>>) -> Result<Weights> {
    Weights::new(matrices.iter().flat_map(|part| part.matrices.iter().cloned()), true)
}
