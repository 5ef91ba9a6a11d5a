//! What a product does with its sums.

use crate::quant::{Expert, Experts, Weights};
use crate::types::{Nonlinearity, Precision};

/// What a product has beyond `X · Wᵀ`. All of it happens in f32, while a task's sums are in cache,
/// and in this order:
///
/// | Option | Value |
/// |---|---|
/// | [`bias`](Self::bias) | `v = X · Wᵀ + bias` |
/// | [`apply`](Self::apply) alone | `v = f(v)` |
/// | [`gate`](Self::gate) | `v = f(X · gateᵀ + gate_bias) · v` |
/// | [`downs`](Self::downs), in a mixture | `v = v · downᵀ + down_bias` |
/// | [`add_to_y`](Self::add_to_y) | `v = Y + v` |
///
/// `v` is then rounded to Y's type. The feed-forward layer of a Llama is two calls:
///
/// ```
/// # use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity, PackedWeights};
/// # let pack = |n, k| PackedWeights::from_blocks(Format::Q8_0, &vec![0; n * k / 32 * 34], n, k);
/// # let (gate, up, down, gemm) = (pack(96, 32)?, pack(96, 32)?, pack(32, 96)?, Gemm::new());
/// # let (x, mut inner, mut residual) = ([0.5_f32; 32], [0.0_f32; 96], [1.0_f32; 32]);
/// let swiglu = MatmulOptions::new().gate(&gate).apply(Nonlinearity::Silu);
/// gemm.matmul_with(MatRef::new(&x, 1, 32)?, &up, MatMut::new(&mut inner, 1, 96)?, swiglu)?;
/// let (inner, residual) = (MatRef::new(&inner, 1, 96)?, MatMut::new(&mut residual, 1, 32)?);
/// gemm.matmul_with(inner, &down, residual, MatmulOptions::new().add_to_y())?;
/// # Ok::<(), qgemm::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct MatmulOptions<'a> {
    pub(crate) bias: Option<&'a [f32]>,
    pub(crate) nonlinearity: Option<Nonlinearity>,
    pub(crate) gates: Option<Experts<'a>>,
    pub(crate) gate_bias: Option<&'a [f32]>,
    pub(crate) downs: Option<Experts<'a>>,
    pub(crate) down_bias: Option<&'a [f32]>,
    pub(crate) adds: bool,
    pub(crate) precision: Option<Precision>,
    pub(crate) label: &'a str,
}

impl<'a> MatmulOptions<'a> {
    /// The plain product.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds these N values to every row. A mixture has N for each expert, one after another.
    pub fn bias(mut self, bias: &'a [f32]) -> Self {
        self.bias = Some(bias);
        self
    }

    /// Applies `function` to the gate's product if there is a gate, and otherwise to the product.
    pub fn apply(mut self, function: Nonlinearity) -> Self {
        self.nonlinearity = Some(function);
        self
    }

    /// Multiplies each value by that of `X · gateᵀ`. The gate has the shape of the weights, and any
    /// format. X is quantized once if the two read it alike. SwiGLU and GeGLU also need
    /// [`apply`](Self::apply).
    pub fn gate(self, gate: &'a Weights<'_>) -> Self {
        self.gates(std::slice::from_ref(gate))
    }

    /// A [`gate`](Self::gate) for each expert of a mixture.
    pub fn gates(mut self, gates: &'a [impl Expert]) -> Self {
        self.gates = Some(Experts::new(gates));
        self
    }

    /// As [`bias`](Self::bias), for the gate's product.
    pub fn gate_bias(mut self, bias: &'a [f32]) -> Self {
        self.gate_bias = Some(bias);
        self
    }

    /// Multiplies each result of a mixture by its expert's matrix here, so that one call runs a whole
    /// feed-forward layer. Their K is the experts' N, and Y has their N.
    ///
    /// The bits are those of two calls with f32 between them, both in the precision that X gets. But no
    /// expert waits for another, and its results are still in the cache.
    pub fn downs(mut self, downs: &'a [impl Expert]) -> Self {
        self.downs = Some(Experts::new(downs));
        self
    }

    /// As [`bias`](Self::bias), for the products with [`downs`](Self::downs).
    pub fn down_bias(mut self, bias: &'a [f32]) -> Self {
        self.down_bias = Some(bias);
        self
    }

    /// Adds the result to what Y holds, such as a residual, instead of overwriting it.
    pub fn add_to_y(mut self) -> Self {
        self.adds = true;
        self
    }

    /// Sets the arithmetic of this call, in place of the [`Gemm`](crate::Gemm)'s. If several targets of
    /// one call set it, the most accurate holds for all.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = Some(precision);
        self
    }

    /// Names the product in a [`profile`](crate::profile), for instance after its tensor.
    pub fn label(mut self, label: &'a str) -> Self {
        self.label = label;
        self
    }

    /// Whether it asks for more than a kernel does by itself.
    pub(crate) fn has_post_ops(&self) -> bool {
        self.adds || self.gates.is_some() || self.nonlinearity.is_some()
    }
}
