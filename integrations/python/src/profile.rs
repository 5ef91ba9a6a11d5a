//! Ranges, and the recorder.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use qgemm::profile::{self, Attachment};

use crate::error::{Result, detached};

/// Opens a range on this thread, for a profile and for VTune.
#[pyfunction]
pub fn range_push(name: &str) {
    profile::push(name);
}

/// Closes this thread's innermost range, if it has one.
#[pyfunction]
pub fn range_pop() {
    profile::pop();
}

/// Marks this instant on this thread.
#[pyfunction]
pub fn mark(name: &str) {
    profile::mark(name);
}

/// Whether VTune, or another collector of ITT, is receiving the ranges.
#[pyfunction]
pub fn is_available() -> bool {
    profile::vtune::is_attached()
}

/// Records the ranges of the whole process until it is stopped.
#[pyclass(module = "qgemm._native")]
pub struct Recorder {
    recorder: Arc<profile::Recorder>,
    attachment: Option<Attachment>,
}

#[pyclass(frozen, module = "qgemm._native")]
pub struct Recording(profile::Recording);

#[pymethods]
impl Recorder {
    #[new]
    fn new() -> Result<Self> {
        let recorder = Arc::new(profile::Recorder::new()?);
        Ok(Self { attachment: Some(profile::attach(recorder.clone())), recorder })
    }

    fn stop(&mut self, py: Python<'_>) -> Result<Recording> {
        detached(py, || {
            self.attachment = None;
            Ok(Recording(self.recorder.take()))
        })
    }
}

#[pymethods]
impl Recording {
    fn summary(&self, py: Python<'_>, measure_ceilings: bool) -> Result<String> {
        detached(py, || {
            let mut summary = self.0.summary();
            if measure_ceilings {
                summary.measure_ceilings()?;
            }
            Ok(summary.to_string())
        })
    }

    fn write_trace(&self, path: PathBuf) -> PyResult<()> {
        Ok(self.0.write_chrome_trace(File::create(path)?)?)
    }
}
