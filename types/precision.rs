//! How exact the arithmetic of a product is.

use std::fmt;

/// The arithmetic of a product.
///
/// `F32` and `Int8` are recipes. `Bf16` and `Int8Fast` are allowances. They are used only on enough
/// rows, and on a CPU with AMX, or with AMD's AVX512-BF16 for `Bf16`, or VNNI for `Int8Fast`. Elsewhere `F32` and `Int8`
/// run in their place, so a row's result may depend on its batch. The [`Report`](crate::Report)
/// names the precision that ran.
///
/// Weights in BF16, F16, F32, FP8, NF4 or a table of your own floats run as `F32` unless `Bf16` is
/// asked for.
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
    /// avoid that, give those calls [a precision of their own](crate::MatmulOptions::precision).
    Bf16,
    /// Activations rounded to int8 in blocks of up to 256 along K, and exact weights. A few values of
    /// a block that are far larger than the rest are not rounded, and cost the rest nothing.
    ///
    /// A row of Y has the same bits on every back end, at every thread count and in every batch.
    #[default]
    Int8,
    /// Allows integer weights to be rounded to int8 too, in blocks of 256. Weights whose own blocks
    /// leave nothing to gain, and static quantization, run as `Int8`.
    Int8Fast,
}

impl Precision {
    /// Every precision, most accurate first.
    pub const ALL: &'static [Self] = &[Self::F32, Self::Bf16, Self::Int8, Self::Int8Fast];

    pub(crate) fn more_accurate(self, other: Self) -> Self {
        Self::ALL.iter().copied().find(|&one| one == self || one == other).unwrap_or(self)
    }

    pub(crate) const fn rounds_to_int8(self) -> bool {
        matches!(self, Self::Int8 | Self::Int8Fast)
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
