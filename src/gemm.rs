//! The product, and the validation of its arguments.

use std::fmt;
use std::sync::Arc;

use crate::dispatch::profile::{self, Audience, Unwatched};
use crate::dispatch::{self, Plan, Product, ScratchPool, Selector};
use crate::error::{check_dimension, check_length, try_filled};
use crate::kernels::{Correction, Kernel};
use crate::matrix::Output;
use crate::{
    Activations, Element, Error, Executor, GemmBuilder, MatMut, MatRef, PackedWeights, PassedOver,
    Precision, Report, Result, SerialExecutor,
};

/// Computes `Y[M,N] = X[M,K] · W[N,K]ᵀ`.
///
/// It holds the choice of kernels, the executor and scratch memory. Make one and keep it: once
/// its scratch has grown to fit, products allocate nothing (but see
/// [`RayonExecutor`](crate::RayonExecutor)). Any number of threads may use it at the same time.
pub struct Gemm {
    /// An error is a bad `QGEMM_BACKEND`, which [`Gemm::new`] has no way to return.
    selector: Result<Selector>,
    executor: Arc<dyn Executor>,
    scratch: ScratchPool,
}

/// What a product has beyond `X · Wᵀ`, for [`Gemm::matmul_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct MatmulOptions<'a> {
    bias: Option<&'a [f32]>,
    label: &'a str,
}

impl<'a> MatmulOptions<'a> {
    /// The plain product.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds these N values to every row, before it is rounded to Y's type.
    pub fn bias(mut self, bias: &'a [f32]) -> Self {
        self.bias = Some(bias);
        self
    }

    /// Names the product in a [`profile`](crate::profile), for instance after its tensor.
    pub fn label(mut self, label: &'a str) -> Self {
        self.label = label;
        self
    }
}

impl Gemm {
    /// The fastest kernels that this CPU has, [`Precision::Int8`], and every core that the process
    /// may use. On a CPU with AMX it asks the operating system for that: see [`GemmBuilder::backend`].
    ///
    /// If `QGEMM_BACKEND` names a back end that is unknown or unavailable, each call on this value
    /// returns that error. [`GemmBuilder::build`] returns it at once.
    pub fn new() -> Self {
        let builder = Self::builder();
        let selector = builder.selector();
        builder.assemble(selector)
    }

    /// Starts from the settings of [`Gemm::new`].
    pub fn builder() -> GemmBuilder {
        GemmBuilder::default()
    }

    pub(crate) fn from_parts(selector: Result<Selector>, executor: Arc<dyn Executor>) -> Self {
        Self { selector, executor, scratch: ScratchPool::default() }
    }

    pub(crate) fn map_selector(self, change: impl FnOnce(Selector) -> Selector) -> Self {
        Self { selector: self.selector.map(change), ..self }
    }

    /// Overwrites `y` with `x · weightsᵀ`. Any dimension may be zero.
    ///
    /// `x` is a [`MatRef`] of floats, or [`Activations`] for static quantization.
    ///
    /// # Errors
    ///
    /// If `x` is not M × K, `y` is not M × N, scratch cannot be allocated, or `QGEMM_BACKEND` is
    /// bad (see [`Gemm::new`]). `y` is then unchanged.
    pub fn matmul<'x, Y: Element>(
        &self,
        x: impl Into<Activations<'x>>,
        weights: &PackedWeights,
        y: MatMut<'_, Y>,
    ) -> Result<Report> {
        self.matmul_with(x, weights, y, MatmulOptions::new())
    }

    /// [`matmul`](Self::matmul) with options.
    ///
    /// ```
    /// # use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, bf16, f16};
    /// # let blocks = Format::Q8_0.quantize(MatRef::new(&[0.0; 64], 2, 32)?)?;
    /// # let weights = PackedWeights::from_blocks(Format::Q8_0, &blocks, 2, 32)?;
    /// let (x, mut y) = ([f16::ONE; 32], [bf16::ZERO; 2]);
    /// Gemm::new().matmul_with(
    ///     MatRef::new(&x, 1, 32)?,
    ///     &weights,
    ///     MatMut::new(&mut y, 1, 2)?,
    ///     MatmulOptions::new().bias(&[0.5, -2.0]),
    /// )?;
    /// # assert_eq!(y.map(f32::from), [0.5, -2.0]);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`matmul`](Self::matmul), and if the bias does not have N values.
    pub fn matmul_with<'x, Y: Element>(
        &self,
        x: impl Into<Activations<'x>>,
        weights: &PackedWeights,
        y: MatMut<'_, Y>,
        options: MatmulOptions<'_>,
    ) -> Result<Report> {
        self.run(x.into(), weights, y.erase(), options, true)
    }

    /// What a product of `m` rows with `weights` would run on, without running it. It takes X to
    /// be plain floats: static quantization may run in a more exact [`Precision`], and so on another
    /// back end.
    ///
    /// # Errors
    ///
    /// Only a bad `QGEMM_BACKEND`: see [`Gemm::new`].
    pub fn plan(&self, m: usize, weights: &PackedWeights) -> Result<Report> {
        let kernel = self.selector()?.select(weights.panels().layout, m);
        Ok(report(&Plan::new(kernel, m, weights.panels(), &*self.executor)))
    }

    /// The back ends above the one that [`plan`](Self::plan) gives, each with the reason, fastest first.
    ///
    /// # Errors
    ///
    /// Only a bad `QGEMM_BACKEND`: see [`Gemm::new`].
    pub fn passed_over(&self, m: usize, weights: &PackedWeights) -> Result<Vec<PassedOver>> {
        let obstacles = self.selector()?.obstacles(weights.panels().layout, m);
        Ok(obstacles.map(|(backend, obstacle)| PassedOver { backend, obstacle }).collect())
    }

    fn selector(&self) -> Result<&Selector> {
        self.selector.as_ref().map_err(Error::clone)
    }

    /// Only the baseline of a benchmark is not `observable`.
    pub(crate) fn run(
        &self,
        x: Activations<'_>,
        weights: &PackedWeights,
        y: Output<'_>,
        MatmulOptions { bias, label }: MatmulOptions<'_>,
        observable: bool,
    ) -> Result<Report> {
        let (m, n, panels) = (x.shape.rows, weights.n(), weights.panels());
        check_dimension("x", "columns", weights.k(), x.shape.cols)?;
        check_dimension("y", "rows", m, y.shape.rows)?;
        check_dimension("y", "columns", n, y.shape.cols)?;
        if let Some(bias) = bias {
            check_length("bias", n, bias.len())?;
        }
        let selector = self.selector()?.for_activations(&x);
        let kernel = selector.select(panels.layout, m);
        let is_rounded = kernel.precision == Precision::Int8 && m > 0 && !panels.lines.is_empty();
        let mut correction = None;
        if let Some(calibration) = x.calibration.filter(|_| is_rounded) {
            let weight_sums = (calibration.zero != 0)
                .then(|| self.weight_sums(weights, &selector))
                .transpose()?;
            correction = Some(Correction { weight_sums, calibration });
        }
        let product = Product { x, weights: panels, correction, bias, y };
        self.dispatch(kernel, product, observable.then_some((label, weights)))
    }

    fn dispatch(
        &self,
        kernel: &'static Kernel,
        product: Product<'_>,
        subject: Option<(&str, &PackedWeights)>,
    ) -> Result<Report> {
        // An observer may hold a lock that workers are waiting for, or be inside the executor.
        let is_nested = subject.is_some() && profile::is_in_observer();
        let executor = if is_nested { &SerialExecutor } else { &*self.executor };
        let m = product.x.shape.rows;
        let plan = Plan::new(kernel, m, product.weights, executor);
        match subject.and_then(|subject| Some((subject, Audience::current()?))) {
            None => dispatch::run(product, &plan, executor, &self.scratch, Unwatched),
            Some(((label, weights), audience)) => {
                profile::watch(&audience, label, report(&plan), (m, weights.matrix()), |probe| {
                    dispatch::run(product, &plan, executor, &self.scratch, probe)
                })
            }
        }?;
        Ok(report(&plan))
    }

    /// The sum along K of each row of W, padding included, which the weights then keep.
    fn weight_sums<'a>(
        &self,
        weights: &'a PackedWeights,
        selector: &Selector,
    ) -> Result<&'a [f32]> {
        if let Some(sums) = weights.sums.get() {
            return Ok(sums);
        }
        let (n, k, panels) = (weights.n(), weights.k(), weights.panels());
        let (ones, mut sums) = (try_filled(k, 1_i8)?, try_filled(n, 0.0_f32)?);
        // Codes that all equal their zero point, so that the padding gets ones too.
        let x = Activations::quantized(MatRef::new(&ones, 1, k)?, 1.0, 1)?;
        let y = MatMut::new(&mut sums, 1, n)?.erase();
        let product = Product { x, weights: panels, correction: None, bias: None, y };
        self.dispatch(selector.select(panels.layout, 1), product, Some(("weight sums", weights)))?;
        Ok(weights.sums.get_or_init(|| sums))
    }
}

fn report(plan: &Plan) -> Report {
    Report { kernel: plan.kernel, threads: plan.workers }
}

impl Default for Gemm {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gemm").field("selector", &self.selector).finish_non_exhaustive()
    }
}
