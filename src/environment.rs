//! The variables that set up a deployed program, and the back ends that they leave it.

use std::fmt::Display;

use crate::dispatch::plan::check_backend;
use crate::types::parse;
use crate::{Backend, Error, Precision, Result};

/// The environment variable that caps the back end of a deployed program.
pub(crate) const BACKEND_VARIABLE: &str = "QGEMM_BACKEND";

impl Backend {
    /// Checks that products can use this back end: the machine has it, and `QGEMM_BACKEND` allows it.
    ///
    /// For `Amx` that means asking the operating system, with the effect that
    /// [`GemmBuilder::backend`](crate::GemmBuilder::backend) describes.
    ///
    /// # Errors
    ///
    /// [`Error::BackendUnavailable`] with the reason, or if `QGEMM_BACKEND` names no back end.
    pub fn check(self) -> Result<()> {
        let cap = environment_cap()?;
        check_backend(self, cap)?;
        match cap {
            Some(cap) if cap < self => Err(Error::BackendUnavailable {
                backend: self,
                reason: format!("{BACKEND_VARIABLE} caps the back end at {cap}"),
            }),
            _ => Ok(()),
        }
    }
}

pub(crate) fn environment_cap() -> Result<Option<Backend>> {
    setting(BACKEND_VARIABLE, Backend::ALL)
}

pub(crate) fn environment_precision() -> Result<Option<Precision>> {
    setting("QGEMM_PRECISION", Precision::ALL)
}

fn setting<T: Copy + Display>(variable: &'static str, all: &[T]) -> Result<Option<T>> {
    let value = std::env::var_os(variable).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        name => parse(variable, name, all).map(Some),
    }
}
