//! The functions that a product can apply to its result.

/// An activation function.
///
/// Each has the same bits on every back end, and is within 2⁻²¹·|x| of the true value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Nonlinearity {
    /// `x / (1 + e⁻ˣ)`, also called swish.
    Silu,
    /// `x · Φ(x)`, with the normal distribution's Φ: PyTorch's `gelu`.
    Gelu,
    /// Its approximation with tanh: ggml's and candle's `gelu`, and PyTorch's `gelu_pytorch_tanh`.
    GeluTanh,
}
