//! Making a [`Gemm`].

use std::fmt;
use std::sync::Arc;

use crate::dispatch::plan::{Selector, check_backend, features_up_to};
use crate::environment::{BACKEND_VARIABLE, environment_cap, environment_precision};
use crate::host::SMALL_ALLOCATIONS;
use crate::types::memory::check_room;
use crate::{Backend, Error, Executor, Gemm, Precision, RayonExecutor, Result};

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
    precision: Option<Precision>,
    executor: Option<Arc<dyn Executor>>,
}

impl Gemm {
    /// The fastest kernels that this CPU has, [`Precision::Int8`], and every core that the process
    /// may use. On a CPU with AMX it asks the operating system for that: see [`GemmBuilder::backend`].
    ///
    /// If `QGEMM_BACKEND` names a back end that is unknown or unavailable, or `QGEMM_PRECISION` an
    /// unknown precision, each call on this value returns that error.
    /// [`GemmBuilder::build`] returns it at once.
    pub fn new() -> Self {
        let builder = Self::builder();
        let selector = builder.selector();
        builder.assemble(selector)
    }

    /// Starts from the settings of [`Gemm::new`].
    pub fn builder() -> GemmBuilder {
        GemmBuilder::default()
    }
}

impl Default for Gemm {
    fn default() -> Self {
        Self::new()
    }
}

impl GemmBuilder {
    /// Uses no back end above this one. By default the fastest that the CPU has is used.
    ///
    /// The environment variable `QGEMM_BACKEND` sets the same cap. With both, the lower holds.
    /// Only the variable also binds packing that is not given a `Gemm`.
    ///
    /// A cap below [`Backend::Amx`] also keeps the library from asking the operating system for
    /// AMX. Linux grants it to the whole process, and refuses a small `sigaltstack` from then on.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Sets the arithmetic. The default is [`Precision::Int8`].
    ///
    /// The environment variable `QGEMM_PRECISION` sets it too. With both, the more accurate holds.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = Some(precision);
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
    /// `QGEMM_PRECISION` names no precision, or memory runs out.
    pub fn build(self) -> Result<Gemm> {
        check_room(SMALL_ALLOCATIONS)?;
        let selector = self.selector()?;
        Ok(self.assemble(Ok(selector)))
    }

    fn selector(&self) -> Result<Selector> {
        let deployed = environment_cap()?;
        let cap = self.backend.into_iter().chain(deployed).min();
        if let Some(backend) = self.backend {
            check_backend(backend, cap)?;
        }
        if let Some(backend) = deployed {
            check_backend(backend, cap).map_err(blame_variable)?;
        }
        let deployed = environment_precision()?;
        let mut selector = Selector::new(features_up_to(cap), cap, deployed.unwrap_or_default());
        selector.deployed_precision = deployed;
        Ok(selector.asking(self.precision))
    }

    fn assemble(self, selector: Result<Selector>) -> Gemm {
        Gemm::from_parts(selector, self.executor.unwrap_or_else(|| Arc::new(RayonExecutor::new())))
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
