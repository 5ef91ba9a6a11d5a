//! The class `Gemm`, whose methods are the package's functions.

#![expect(clippy::too_many_arguments, reason = "they are Python's keywords")]

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyMapping;
use qgemm::{
    Activations, Executor, Format, MatRef, MatmulOptions, Nonlinearity, Precision, RayonExecutor,
    Routing, Target,
};

use crate::array::{Array, Shape};
use crate::dtype::{Dtype, with_float};
use crate::error::{Result, detached, value_error};
use crate::quantize::Recipe;
use crate::threads::TorchThreads;
use crate::weights::Weights;
use crate::{attention, source};

pub type Object<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

pub struct Engine {
    pub gemm: qgemm::Gemm,
    executor: Arc<dyn Executor>,
}

/// Kernels, threads and scratch memory.
#[pyclass(frozen, module = "qgemm._native")]
pub struct Gemm(Mutex<Arc<Engine>>);

impl Engine {
    fn on(executor: impl Executor + 'static) -> Result<Arc<Self>> {
        let executor: Arc<dyn Executor> = Arc::new(executor);
        Ok(Arc::new(Self {
            gemm: qgemm::Gemm::builder().executor(executor.clone()).build()?,
            executor,
        }))
    }
}

impl Gemm {
    pub fn engine(&self) -> Arc<Engine> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// If both operands are bfloat16, to round them to that loses nothing.
pub fn precision_of(name: Option<&str>, is_bf16: bool) -> Result<Option<Precision>> {
    Ok(name.map(str::parse).transpose()?.or(is_bf16.then_some(Precision::Bf16)))
}

fn options<'a>(
    x: &Array,
    weights: &Weights,
    [activation, precision]: [Option<&str>; 2],
    label: &'a str,
) -> Result<MatmulOptions<'a>> {
    if x.shape().last() != Some(&weights.k()) {
        return Err(x.wrong_shape(format_args!("a last dimension of {}", weights.k())));
    }
    let mut options = MatmulOptions::new().label(label);
    if let Some(name) = activation {
        options = options.apply(match name {
            "silu" => Nonlinearity::Silu,
            "gelu" => Nonlinearity::Gelu,
            "gelu_tanh" => Nonlinearity::GeluTanh,
            _ => {
                return Err(value_error(format!(
                    "`activation` is {name:?}, not silu, gelu or gelu_tanh"
                )));
            }
        });
    }
    let is_bf16 = x.dtype() == Dtype::BF16 && weights.matrices[0].format() == Some(Format::Bf16);
    Ok(precision_of(precision, is_bf16)?.into_iter().fold(options, MatmulOptions::precision))
}

/// The shape of `x`, with `n` last.
fn results_of(x: &Array, n: usize) -> Shape {
    x.shape().iter().rev().skip(1).rev().copied().chain([n]).collect()
}

/// The values of a bias, which must have one for each row of its `weights`.
fn bias_of<'a>(
    bias: &'a Option<Array>,
    weights: Option<&Weights>,
) -> Result<Option<Cow<'a, [f32]>>> {
    let Some(bias) = bias else { return Ok(None) };
    weights
        .map(Weights::sizes)
        .map_or(Ok(()), |sizes| bias.check_shape(&sizes[..sizes.len() - 1]))?;
    bias.floats().map(Some)
}

fn with_x<R>(x: &Array, work: impl FnOnce(Activations<'_>) -> Result<R>) -> Result<R> {
    with_float!(x, T => x.with_rows::<T, _>(|x| work(x.into())))
}

/// Copies any `residual` to `y`, for the product to add to.
fn start_from<'a>(
    residual: &Option<Array>,
    y: &mut Array,
    options: MatmulOptions<'a>,
) -> Result<MatmulOptions<'a>> {
    let Some(residual) = residual else { return Ok(options) };
    residual.check_shape(y.shape())?;
    match y.dtype() {
        Dtype::F32 => y.flat_mut()?.copy_from_slice(&residual.floats()?),
        dtype if dtype == residual.dtype() => y.flat_mut()?.copy_from_slice(&residual.bytes()?),
        dtype => return Err(residual.wrong_type(&dtype.to_string())),
    }
    Ok(options.add_to_y())
}

#[pymethods]
impl Gemm {
    /// `torch` has the addresses of `torch_parallel_for` and `torch_get_num_threads`.
    #[new]
    #[pyo3(signature = (torch=None))]
    fn new(torch: Option<[usize; 2]>) -> Result<Self> {
        let engine = match torch {
            // SAFETY: the class is private, and `qgemm.torch` passes those.
            Some(addresses) => Engine::on(unsafe { TorchThreads::new(addresses) }),
            None => Engine::on(RayonExecutor::new()),
        };
        Ok(Self(Mutex::new(engine?)))
    }

    /// Sets the threads of this module's functions. `qgemm.torch` has PyTorch's.
    fn set_num_threads(&self, threads: usize) -> Result<()> {
        let engine = Engine::on(RayonExecutor::with_threads(threads)?)?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = engine;
        Ok(())
    }

    /// By default, it is the CPUs that the process may use.
    fn get_num_threads(&self) -> usize {
        self.engine().executor.workers()
    }

    /// Rounds an N × K array of floats, or a stack of them, and packs it.
    ///
    /// `format` is one of GGUF's, such as `q4_0`, or `int2` to `int6`, `int8`, `nf4` or `fp8`. Those have
    /// a scale for each 128 weights, or 64 in `nf4`. A `group_size` of -1 gives each row one.
    #[pyo3(signature = (array, format, *, group_size=None, asymmetric=false))]
    fn quantize(
        &self,
        array: &Bound<'_, PyAny>,
        format: &str,
        group_size: Option<isize>,
        asymmetric: bool,
    ) -> Result<Weights> {
        let (values, recipe) =
            (Array::new("array", array)?, Recipe::new(format, group_size, asymmetric)?);
        let (count, n, k) = match *values.shape() {
            [n, k] => (1, n, k),
            [count, n, k] => (count, n, k),
            _ => return Err(values.wrong_shape("2 or 3 dimensions")),
        };
        let Engine { gemm, executor } = &*self.engine();
        detached(array.py(), || {
            with_float!(values, T => {
                let all = values.flat::<T>()?;
                let pack = |index| recipe.pack(gemm, &**executor, &all[index * n * k..][..n * k], [n, k]);
                Weights::new((0..count).map(pack).collect::<Result<Vec<_>>>()?, values.shape().len() == 3)
            })
        })
    }

    /// Packs what `Weights.source` has given.
    #[pyo3(name = "from_source")]
    fn pack_source(&self, source: &Bound<'_, PyMapping>) -> Result<Weights> {
        source::read(&self.engine().gemm, source)
    }

    /// `x @ weights.T`, for an `x` of any leading dimensions.
    ///
    /// It then adds the `bias`, applies the `activation`, and adds the `residual`. With a `gate`, it
    /// multiplies by `activation(x @ gate.T + gate_bias)` in place of the second step.
    #[pyo3(signature = (x, weights, *, bias=None, gate=None, gate_bias=None, activation=None, residual=None,
                        precision=None, label="", out=None))]
    fn matmul<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        weights: &Weights,
        bias: Object<'_, 'py>,
        gate: Option<&Weights>,
        gate_bias: Object<'_, 'py>,
        activation: Option<&str>,
        residual: Object<'_, 'py>,
        precision: Option<&str>,
        label: &str,
        out: Object<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, x, matrix) = (x.py(), Array::new("x", x)?, weights.only("weights")?);
        let (bias, gate_bias) =
            (Array::optional("bias", bias)?, Array::optional("gate_bias", gate_bias)?);
        let residual = Array::optional("residual", residual)?;
        let options = options(&x, weights, [activation, precision], label)?;
        let inputs = [Some(&x), bias.as_ref(), gate_bias.as_ref(), residual.as_ref()];
        let (object, mut y) =
            Array::output(py, out, (&results_of(&x, weights.n()), x.dtype()), &inputs)?;
        let (engine, [m, _]) = (self.engine(), x.rows_and_columns());
        detached(py, || {
            let (bias, gate_bias) = (bias_of(&bias, Some(weights))?, bias_of(&gate_bias, gate)?);
            let options = bias.as_deref().into_iter().fold(options, MatmulOptions::bias);
            let options = gate_bias.as_deref().into_iter().fold(options, MatmulOptions::gate_bias);
            let gate = gate.map(|gate| gate.only("gate")).transpose()?;
            let options = gate.into_iter().fold(options, MatmulOptions::gate);
            let options = start_from(&residual, &mut y, options)?;
            with_x(&x, |x| {
                with_float!(y, T => {
                    Ok(engine.gemm.matmul_with(x, matrix, y.matrix_mut::<T>(m, matrix.n())?, options)?)
                })
            })
        })?;
        Ok(object)
    }

    /// Multiplies one `x` by several matrices, such as those of Q, K and V, and quantizes it only once.
    #[pyo3(signature = (x, weights, *, biases=None, precision=None, label=""))]
    fn matmul_many<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        weights: Vec<Py<Weights>>,
        biases: Option<Vec<Option<Bound<'py, PyAny>>>>,
        precision: Option<&str>,
        label: &str,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let (py, x) = (x.py(), Array::new("x", x)?);
        let biases = biases.unwrap_or_else(|| vec![None; weights.len()]);
        if biases.len() != weights.len() {
            return Err(value_error(format!(
                "there are {} biases for {} weights",
                biases.len(),
                weights.len()
            )));
        }
        let biases = biases
            .iter()
            .map(|bias| Array::optional("bias", bias.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let outputs = weights
            .iter()
            .map(|weights| Array::empty(py, &results_of(&x, weights.get().n()), x.dtype()));
        let (objects, mut ys): (Vec<_>, Vec<_>) = outputs.collect::<Result<_>>()?;
        let (engine, [m, _]) = (self.engine(), x.rows_and_columns());
        detached(py, || {
            let pairs = biases.iter().zip(&weights);
            let biases = pairs
                .map(|(bias, weights)| bias_of(bias, Some(weights.get())))
                .collect::<Result<Vec<_>>>()?;
            let mut targets = Vec::new();
            for ((weights, bias), y) in weights.iter().map(Py::get).zip(&biases).zip(&mut ys) {
                let (matrix, options) =
                    (weights.only("weights")?, options(&x, weights, [None, precision], label)?);
                let target =
                    with_float!(y, T => Target::new(matrix, y.matrix_mut::<T>(m, matrix.n())?));
                targets.push(
                    target.with(bias.as_deref().into_iter().fold(options, MatmulOptions::bias)),
                );
            }
            with_x(&x, |x| Ok(engine.gemm.matmul_many(x, &mut targets)?))
        })?;
        Ok(objects)
    }

    /// A mixture: multiplies each token by the `experts` that its `ids`, of shape `(..., slots)`, name.
    ///
    /// `x` is `(..., k)`, or `(..., slots, k)` with a row for each slot. The result is `(..., slots, n)`, or
    /// `(..., n)` if `weights` for the slots sum them. The other arguments are as in `matmul`, with a
    /// matrix or a row for each expert. `down` multiplies each slot's result, so that one call is a
    /// whole feed-forward layer.
    #[pyo3(signature = (x, experts, ids, weights=None, *, bias=None, gate=None, gate_bias=None, activation=None,
                        down=None, down_bias=None, residual=None, precision=None, label="", out=None))]
    fn matmul_experts<'py>(
        &self,
        x: &Bound<'py, PyAny>,
        experts: &Weights,
        ids: &Bound<'py, PyAny>,
        weights: Object<'_, 'py>,
        bias: Object<'_, 'py>,
        gate: Option<&Weights>,
        gate_bias: Object<'_, 'py>,
        activation: Option<&str>,
        down: Option<&Weights>,
        down_bias: Object<'_, 'py>,
        residual: Object<'_, 'py>,
        precision: Option<&str>,
        label: &str,
        out: Object<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, x, ids) = (x.py(), Array::new("x", x)?, Array::new("ids", ids)?);
        let others = [
            ("weights", weights),
            ("bias", bias),
            ("gate_bias", gate_bias),
            ("down_bias", down_bias),
            ("residual", residual),
        ];
        let [weights, bias, gate_bias, down_bias, residual] =
            others.map(|(name, object)| Array::optional(name, object));
        let others = [weights?, bias?, gate_bias?, down_bias?, residual?];
        let [weights, bias, gate_bias, down_bias, residual] = &others;
        let options = options(&x, experts, [activation, precision], label)?;
        let for_slots = |last| ids.shape().iter().copied().chain([last]).collect::<Shape>();
        let (by_token, by_slot) = (results_of(&ids, experts.k()), for_slots(experts.k()));
        if x.shape() != &by_token[..] && x.shape() != &by_slot[..] {
            return Err(x.wrong_shape(format_args!("{by_token:?} or {by_slot:?}")));
        }
        weights.iter().try_for_each(|weights| weights.check_shape(ids.shape()))?;
        let n = down.unwrap_or(experts).n();
        let shape = if weights.is_some() { results_of(&ids, n) } else { for_slots(n) };
        let inputs: Vec<_> = others.iter().map(Option::as_ref).chain([Some(&x)]).collect();
        let (object, mut y) = Array::output(py, out, (&shape, x.dtype()), &inputs)?;
        let (engine, [tokens, slots], [rows, _]) =
            (self.engine(), ids.rows_and_columns(), y.rows_and_columns());
        detached(py, || {
            let (ids, weights) = (
                ids.indices(experts.matrices.len())?,
                weights.as_ref().map(Array::floats).transpose()?,
            );
            let ids = MatRef::new(&ids, tokens, slots)?;
            let routing = match &weights {
                Some(weights) => Routing::weighted(ids, MatRef::new(weights, tokens, slots)?),
                None => Routing::new(ids),
            };
            let (gates, downs) = (gate.map(Weights::experts), down.map(Weights::experts));
            let (bias, gate_bias) = (bias_of(bias, Some(experts))?, bias_of(gate_bias, gate)?);
            let down_bias = bias_of(down_bias, down)?;
            let options = gates.as_deref().into_iter().fold(options, MatmulOptions::gates);
            let options = downs.as_deref().into_iter().fold(options, MatmulOptions::downs);
            let options = bias.as_deref().into_iter().fold(options, MatmulOptions::bias);
            let options = gate_bias.as_deref().into_iter().fold(options, MatmulOptions::gate_bias);
            let options = down_bias.as_deref().into_iter().fold(options, MatmulOptions::down_bias);
            let options = start_from(residual, &mut y, options)?;
            with_x(&x, |x| {
                with_float!(y, T => {
                    Ok(engine.gemm.matmul_experts(x, &experts.experts(), routing, y.matrix_mut::<T>(rows, n)?, options)?)
                })
            })
        })?;
        Ok(object)
    }

    /// `softmax(scale · q @ k.T + mask) @ v`, for arrays of `(tokens, heads, size)` or `(batch, tokens, heads, size)`.
    ///
    /// `k` and `v` may have fewer heads. If `causal`, the last query sees the last key, and a `window`
    /// limits how many keys each sees. `mask` is `(queries, keys)` or `(batch, queries, heads, keys)`, where
    /// the batch and the heads may be 1. `slopes` and `sinks` have a value for each head.
    #[pyo3(signature = (q, k, v, *, causal=false, window=None, mask=None, scale=None, soft_cap=None, slopes=None,
                        sinks=None, precision=None, label="", out=None))]
    fn attention<'py>(
        &self,
        q: &Bound<'py, PyAny>,
        k: &Bound<'py, PyAny>,
        v: &Bound<'py, PyAny>,
        causal: bool,
        window: Option<usize>,
        mask: Object<'_, 'py>,
        scale: Option<f32>,
        soft_cap: Option<f32>,
        slopes: Object<'_, 'py>,
        sinks: Object<'_, 'py>,
        precision: Option<&str>,
        label: &str,
        out: Object<'_, 'py>,
    ) -> Result<Bound<'py, PyAny>> {
        use qgemm::AttentionOptions as Options;
        let arrays = attention::Arrays {
            heads: [Array::new("q", q)?, Array::new("k", k)?, Array::new("v", v)?],
            mask: Array::optional("mask", mask)?,
            slopes: Array::optional("slopes", slopes)?,
            sinks: Array::optional("sinks", sinks)?,
        };
        let is_bf16 = arrays.heads.iter().all(|array| array.dtype() == Dtype::BF16);
        let options = window
            .or(causal.then_some(usize::MAX))
            .into_iter()
            .fold(Options::new(), Options::window);
        let options = scale.into_iter().fold(options.label(label), Options::scale);
        let options = soft_cap.into_iter().fold(options, Options::soft_cap);
        let options =
            precision_of(precision, is_bf16)?.into_iter().fold(options, Options::precision);
        arrays.attend(q.py(), &self.engine().gemm, options, out)
    }

    /// Panics on each thread, for the test that this becomes an exception.
    fn _panic(&self, py: Python<'_>) -> Result<()> {
        let engine = self.engine();
        detached(py, || {
            engine.executor.run(2, &|worker| panic!("worker {worker} was asked to"));
            Ok(())
        })
    }
}
