//! The products.

use std::cell::OnceCell;
use std::fmt;
use std::sync::{Arc, Mutex};

use crate::dispatch::ops::{Call, HeadCall, Packing, sum_borrowed_rows};
use crate::dispatch::plan::{Plan, Problem, Selector};
use crate::dispatch::runtime::ScratchPool;
use crate::host::lock;
use crate::kernels::Destination;
use crate::profile::{self, Audience};
use crate::quant::Experts;
use crate::validate::{check_presence, check_targets};
use crate::{
    Activations, Backend, Element, Error, Executor, Expert, MatMut, MatmulOptions, PassedOver,
    Precision, Report, Result, Routing, SerialExecutor, Target, Weights, in_default_float_mode,
};

/// Computes `Y[M,N] = X[M,K] · W[N,K]ᵀ`.
///
/// It holds the choice of kernels, the executor and scratch memory. Make one and keep it: once
/// its scratch has grown to fit, products allocate nothing. Any number of threads may use it at
/// the same time.
pub struct Gemm {
    /// An error is a bad environment variable, which [`Gemm::new`] has no way to return.
    selector: Result<Selector>,
    executor: Arc<dyn Executor>,
    scratch: ScratchPool,
    /// For [`Gemm::plan`], which must not take the scratch of a product on another thread.
    trial_plan: Mutex<Plan>,
}

impl Gemm {
    pub(crate) fn from_parts(selector: Result<Selector>, executor: Arc<dyn Executor>) -> Self {
        Self { selector, executor, scratch: ScratchPool::default(), trial_plan: Mutex::default() }
    }

    pub(crate) fn map_selector(self, change: impl FnOnce(Selector) -> Selector) -> Self {
        Self { selector: self.selector.map(change), ..self }
    }

    /// Overwrites `y` with `x · weightsᵀ`. Any dimension may be zero.
    ///
    /// `x` is a [`MatRef`](crate::MatRef) of floats, or [`Activations`] for static quantization.
    ///
    /// # Errors
    ///
    /// If `x` is not M × K, `y` is not M × N, scratch cannot be allocated, or an environment
    /// variable is bad (see [`Gemm::new`]). `y` is then unchanged.
    pub fn matmul<'x, Y: Element>(
        &self,
        x: impl Into<Activations<'x>>,
        weights: &Weights<'_>,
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
    /// As [`matmul`](Self::matmul), and if a bias or a gate does not suit the weights.
    pub fn matmul_with<'x, Y: Element>(
        &self,
        x: impl Into<Activations<'x>>,
        weights: &Weights<'_>,
        y: MatMut<'_, Y>,
        options: MatmulOptions<'_>,
    ) -> Result<Report> {
        self.matmul_many(x, &mut [Target::new(weights, y).with(options)])
    }

    /// Multiplies one X by several matrices, such as those of Q, K and V.
    ///
    /// Each Y is as [`matmul_with`](Self::matmul_with) would make it. X is quantized once for all
    /// weights of one format, and all their tasks go into one queue, so that matrices which are too
    /// small to share between threads are shared together. The report and a profile
    /// have the first one's kernel and label.
    ///
    /// ```
    /// # use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, Target, f16};
    /// # let pack = |n| PackedWeights::from_blocks(Format::Q8_0, &vec![0; n * 34], n, 32);
    /// # let (wq, wk, wv, v_bias) = (pack(32)?, pack(8)?, pack(8)?, [0.5; 8]);
    /// let (x, mut q) = ([1.0_f32; 32], [0.0_f32; 32]);
    /// let (mut k, mut v) = ([f16::ZERO; 8], [f16::ZERO; 8]);
    /// Gemm::new().matmul_many(
    ///     MatRef::new(&x, 1, 32)?,
    ///     &mut [
    ///         Target::new(&wq, MatMut::new(&mut q, 1, 32)?),
    ///         Target::new(&wk, MatMut::new(&mut k, 1, 8)?),
    ///         Target::new(&wv, MatMut::new(&mut v, 1, 8)?).with(MatmulOptions::new().bias(&v_bias)),
    ///     ],
    /// )?;
    /// # assert_eq!(v.map(f32::from), v_bias);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no target, or [`matmul_with`](Self::matmul_with) would refuse one, as it does
    /// weights of another K. Every Y is then unchanged.
    pub fn matmul_many<'x>(
        &self,
        x: impl Into<Activations<'x>>,
        targets: &mut [Target<'_>],
    ) -> Result<Report> {
        self.run(x.into(), targets, None, Audience::current)
    }

    /// A mixture of experts: multiplies each token by the `experts` that `routing` names for it.
    ///
    /// The experts are all N × K, in any formats. They may lie anywhere, and [some may be
    /// absent](Expert): Y then gets the share of the others. X has a row for each token, or one for
    /// each slot, and [`Routing`] says what Y has. The options apply to each slot's product, except that
    /// [`add_to_y`](MatmulOptions::add_to_y) comes last. Busy experts are cut into more tasks than
    /// the others. The report has the kernel of a busy one. Scratch grows, and so allocates,
    /// whenever a routing needs more than any before it.
    ///
    /// This is a whole feed-forward layer:
    ///
    /// ```
    /// # use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity, PackedWeights, Routing};
    /// # let pack = |n, k| PackedWeights::from_blocks(Format::Q8_0, &vec![0; n * k / 32 * 34], n, k);
    /// # let four = |n, k| (0..4).map(|_| pack(n, k)).collect::<Result<Vec<_>, _>>();
    /// # let (gates, ups, downs, gemm) = (four(64, 32)?, four(64, 32)?, four(32, 64)?, Gemm::new());
    /// // Three tokens, each for two experts.
    /// let ids = MatRef::new(&[0, 3, 1, 3, 2, 0], 3, 2)?;
    /// let weights = MatRef::new(&[0.7, 0.3, 0.5, 0.5, 0.9, 0.1], 3, 2)?;
    /// let (x, mut y) = ([1.0_f32; 3 * 32], [0.0_f32; 3 * 32]);
    /// gemm.matmul_experts(
    ///     MatRef::new(&x, 3, 32)?,
    ///     &ups,
    ///     Routing::weighted(ids, weights),
    ///     MatMut::new(&mut y, 3, 32)?,
    ///     MatmulOptions::new().gates(&gates).apply(Nonlinearity::Silu).downs(&downs),
    /// )?;
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`matmul_with`](Self::matmul_with), and if no expert is present, an id is out of range,
    /// the experts differ in shape, or one lacks its gate or its down. `y` is then unchanged.
    pub fn matmul_experts<'x, Y: Element>(
        &self,
        x: impl Into<Activations<'x>>,
        experts: &[impl Expert],
        routing: Routing<'_>,
        y: MatMut<'_, Y>,
        options: MatmulOptions<'_>,
    ) -> Result<Report> {
        let (x, weights, y) = (x.into(), Experts::new(experts), Destination::new(y.erase()));
        let inner = check_presence(weights, &options)?.n();
        let Some(downs) = options.downs else {
            return self.run(
                x,
                &mut [Target { weights, y, options }],
                Some(routing),
                Audience::current,
            );
        };
        let MatmulOptions { down_bias: bias, adds, .. } = options;
        let targets = &mut [
            Target {
                weights,
                y: Destination::dense(&mut [], 0, inner),
                options: MatmulOptions { downs: None, down_bias: None, adds: false, ..options },
            },
            Target {
                weights: downs,
                y,
                options: MatmulOptions { bias, adds, ..MatmulOptions::new() },
            },
        ];
        self.run(x, targets, Some(routing), Audience::current)
    }

    /// What a product of `m` rows with `weights` would run on, without running it. It takes X to
    /// be plain floats: static quantization may run in a more exact [`Precision`](crate::Precision),
    /// and so on another back end.
    ///
    /// # Errors
    ///
    /// If an environment variable is bad (see [`Gemm::new`]), or memory runs out.
    pub fn plan(&self, m: usize, weights: &Weights<'_>) -> Result<Report> {
        let problem = Problem {
            x_rows: m,
            routing: None,
            selector: *self.selector()?,
            most_workers: &|| self.executor.workers(),
            known_workers: OnceCell::new(),
        };
        let targets = [Target::new::<f32>(weights, MatMut::new(&mut [], 0, 0)?)];
        let mut plan = lock(&self.trial_plan);
        plan.choose(&problem, &targets, 0)?;
        Ok(plan.report(&problem, &targets))
    }

    /// The back ends above the one that [`plan`](Self::plan) gives, each with the reason, fastest first.
    ///
    /// # Errors
    ///
    /// Only a bad environment variable: see [`Gemm::new`].
    pub fn passed_over(&self, m: usize, weights: &Weights<'_>) -> Result<Vec<PassedOver>> {
        Ok(self.selector()?.passed_over(weights.description.layout, m).collect())
    }

    fn selector(&self) -> Result<&Selector> {
        self.selector.as_ref().map_err(Error::clone)
    }

    /// Every product starts here. Only the baseline of a benchmark has another `audience`.
    pub(crate) fn run(
        &self,
        x: Activations<'_>,
        targets: &mut [Target<'_>],
        routing: Option<Routing<'_>>,
        audience: fn() -> Option<Audience>,
    ) -> Result<Report> {
        check_targets(targets, routing, x.shape)?;
        if x.calibration.is_some_and(|calibration| calibration.zero != 0) {
            // A mixture's second target does not meet X.
            let readers = targets.iter().take(routing.map_or(usize::MAX, |_| 1));
            let all = readers.flat_map(|target| [Some(target.weights), target.options.gates]);
            let packing = self.packing();
            all.flatten()
                .flat_map(Experts::present)
                .try_for_each(|w| sum_borrowed_rows(w, &packing))?;
        }
        let asked = targets.iter().filter_map(|target| target.options.precision);
        let precision = asked.reduce(Precision::more_accurate);
        in_default_float_mode(|| self.call(x, routing, precision)?.run(targets, audience()))
    }

    pub(crate) fn call<'a>(
        &'a self,
        x: Activations<'a>,
        routing: Option<Routing<'a>>,
        precision: Option<Precision>,
    ) -> Result<Call<'a>> {
        let selector = self.selector()?.asking(precision).for_activations(&x);
        Ok(Call { x, routing, selector, executor: self.usable_executor(), pool: &self.scratch })
    }

    pub(crate) fn head_call(&self, precision: Option<Precision>) -> Result<HeadCall<'_>> {
        let selector = self.selector()?.asking(precision);
        Ok(HeadCall { selector, executor: self.usable_executor(), pool: &self.scratch })
    }

    /// A bad `QGEMM_BACKEND` is for products to report.
    pub(crate) fn packing(&self) -> Packing<'_> {
        let cap = self.selector.as_ref().map_or(Some(Backend::Scalar), |selector| selector.cap);
        Packing::new(cap, self.usable_executor())
    }

    /// An observer may hold a lock that workers are waiting for, or be inside the executor.
    fn usable_executor(&self) -> &dyn Executor {
        if profile::is_in_observer() { &SerialExecutor } else { &*self.executor }
    }
}

impl fmt::Debug for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gemm").field("selector", &self.selector).finish_non_exhaustive()
    }
}
