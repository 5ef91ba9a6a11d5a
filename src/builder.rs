//! The settings of a [`Gemm`].

use std::fmt;
use std::sync::Arc;

use crate::dispatch::{self, Selector, host};
use crate::{Backend, Error, Executor, Gemm, Precision, RayonExecutor, Result, names};

/// The environment variable that caps the back end of a deployed program.
pub(crate) const BACKEND_VARIABLE: &str = "QGEMM_BACKEND";

/// Settings for a [`Gemm`], from [`Gemm::builder`].
///
/// ```
/// use qgemm::{Backend, Gemm, Precision, SerialExecutor};
///
/// let reference = Gemm::builder()
///     .backend(Backend::Scalar)
///     .precision(Precision::F32)
///     .executor(SerialExecutor)
///     .build()?;
/// # Ok::<(), qgemm::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct GemmBuilder {
    backend: Option<Backend>,
    precision: Precision,
    executor: Option<Arc<dyn Executor>>,
}

impl GemmBuilder {
    /// Uses no back end above this one. By default the fastest that the CPU has is used.
    ///
    /// The environment variable `QGEMM_BACKEND` sets the same cap. With both, the lower holds.
    ///
    /// A cap below [`Backend::Amx`] also keeps the library from asking the operating system for
    /// AMX. Linux grants it to the whole process, and refuses a small `sigaltstack` from then on.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Sets the arithmetic. The default is [`Precision::Int8`].
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = precision;
        self
    }

    /// Sets the threads that products run on. The default is [`RayonExecutor::new`].
    pub fn executor(mut self, executor: impl Executor + 'static) -> Self {
        self.executor = Some(Arc::new(executor));
        self
    }

    /// Makes the [`Gemm`].
    ///
    /// # Errors
    ///
    /// If the back end named here or in `QGEMM_BACKEND` is unknown or cannot run on this machine,
    /// or memory runs out.
    pub fn build(self) -> Result<Gemm> {
        host::check_room(host::SMALL_ALLOCATIONS)?;
        let selector = self.selector()?;
        Ok(self.assemble(Ok(selector)))
    }

    pub(crate) fn selector(&self) -> Result<Selector> {
        let deployed = environment_cap()?;
        let cap = self.backend.into_iter().chain(deployed).min();
        if let Some(backend) = self.backend {
            dispatch::check_backend(backend, cap)?;
        }
        if let Some(backend) = deployed {
            dispatch::check_backend(backend, cap).map_err(blame_variable)?;
        }
        Ok(Selector::new(dispatch::features_up_to(cap), cap, self.precision))
    }

    pub(crate) fn assemble(self, selector: Result<Selector>) -> Gemm {
        Gemm::from_parts(selector, self.executor.unwrap_or_else(|| Arc::new(RayonExecutor::new())))
    }
}

pub(crate) fn environment_cap() -> Result<Option<Backend>> {
    let value = std::env::var_os(BACKEND_VARIABLE).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        name => names::parse(BACKEND_VARIABLE, name, Backend::ALL).map(Some),
    }
}

fn blame_variable(mut error: Error) -> Error {
    if let Error::BackendUnavailable { reason, .. } = &mut error {
        *reason += &format!(", but {BACKEND_VARIABLE} names it");
    }
    error
}

impl fmt::Debug for GemmBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GemmBuilder")
            .field("backend", &self.backend)
            .field("precision", &self.precision)
            .finish_non_exhaustive()
    }
}
