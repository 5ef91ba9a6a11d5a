//! From Rust's errors and panics to Python's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{
    PyFileNotFoundError, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use qgemm_models::ErrorKind;

pub struct Error(PyErr);

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        error.0
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<qgemm::Error> for Error {
    fn from(error: qgemm::Error) -> Self {
        let message = error.to_string();
        Self(match error {
            qgemm::Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            qgemm::Error::Threads { .. } => PyRuntimeError::new_err(message),
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<qgemm_models::Error> for Error {
    fn from(error: qgemm_models::Error) -> Self {
        let message = error.to_string();
        Self(match error.kind() {
            ErrorKind::NotFound => PyFileNotFoundError::new_err(message),
            ErrorKind::Io => PyOSError::new_err(message),
            ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
            _ => PyValueError::new_err(message),
        })
    }
}

pub fn value_error(message: impl Into<String>) -> Error {
    Error(PyValueError::new_err(message.into()))
}

pub fn type_error(message: impl Into<String>) -> Error {
    Error(PyTypeError::new_err(message.into()))
}

/// An empty list with room for `len` items, or a `MemoryError`.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|error| PyMemoryError::new_err(error.to_string()))?;
    Ok(items)
}

/// Runs `work` without the GIL. A panic becomes a `RuntimeError`, where PyO3's own exception would
/// pass through `except Exception`.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    py.detach(|| catch_unwind(AssertUnwindSafe(work))).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
        Err(PyRuntimeError::new_err(format!("qgemm has a bug: {text}")).into())
    })
}
