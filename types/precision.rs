//! How exact the arithmetic of a product is.

use std::fmt;

/// The arithmetic of a product.
///
/// `F32` and `Int8` are recipes. `Bf16` and `Int8Fast` are allowances. They are used only on enough
/// rows, and on a CPU with AMX, or for `Bf16` with AMD's AVX512-BF16. Elsewhere `F32` and `Int8`
/// run in their place, so a row's result may depend on its batch. The [`Report`](crate::Report)
/// names the precision that ran.
///
/// Weights that are not integers (BF16, F16, F32, NF4 and other tables of floats) run as `F32`
/// unless `Bf16` is asked for.
///
/// It prints and parses as `f32`, `bf16`, `int8` or `int8-fast`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Activations as given and exact weights, summed in f32.
    F32,
    /// Allows activations and weights to be rounded to bf16, and subnormals to count as zero. Sums
    /// are f32. X and Y can be bf16 in any precision.
    ///
    /// Decoding runs as `F32`, which on 4-bit integers can have a third of `Int8`'s speed. To
    /// avoid that, keep a second [`Gemm`](crate::Gemm) for decoding.
    Bf16,
    /// Activations rounded to int8 in blocks along K, and exact weights. A block is that of the
    /// [`Format`](crate::Format): 32 values, or 256 in the K-quants and IQ4_XS. For
    /// [`woq`](crate::woq) weights it is a group, or a part of one, of at most 128.
    ///
    /// A row of Y has the same bits on every back end, at every thread count and in every batch.
    #[default]
    Int8,
    /// Allows int8 activations in blocks of 128, and 4- or 8-bit weights in blocks of 16, 32 or 64
    /// to be rounded to int8 in those too. Other weights, and static quantization, run as `Int8`.
    Int8Fast,
}

impl Precision {
    /// Every precision, most accurate first.
    pub const ALL: &'static [Self] = &[Self::F32, Self::Bf16, Self::Int8, Self::Int8Fast];

    pub(crate) fn more_accurate(self, other: Self) -> Self {
        Self::ALL.iter().copied().find(|&one| one == self || one == other).unwrap_or(self)
    }

    /// Whether a kernel of precision `actual` may serve a caller who asked for `self`.
    pub(crate) fn admits(self, actual: Self) -> bool {
        self == actual
            || matches!((self, actual), (Self::Bf16, Self::F32) | (Self::Int8Fast, Self::Int8))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Int8 => "int8",
            Self::Int8Fast => "int8-fast",
        })
    }
}
