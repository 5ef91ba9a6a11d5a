//! The float types of activations and outputs.

use std::array::from_fn;

use half::{bf16, f16};

use super::halves::{narrow_f16, widen_f16};

/// A float type that X and Y may have: `f32`, [`f16`](struct@f16) or [`bf16`].
///
/// Inputs are widened to f32 exactly. Outputs are rounded from f32 once, to nearest even.
#[expect(private_bounds, reason = "this seals the trait and hides its methods")]
pub trait Element: Sealed + Copy + Send + Sync + 'static {}

impl Element for f32 {}
impl Element for f16 {}
impl Element for bf16 {}

/// Erases the element type at the API's edge, so that kernels are compiled once, in this crate.
pub(crate) trait Sealed: Sized {
    fn erase(values: &[Self]) -> Floats<'_>;
    fn erase_mut(values: &mut [Self]) -> FloatsMut<'_>;
}

/// A slice of any [`Element`].
#[derive(Clone, Copy)]
pub(crate) enum Floats<'a> {
    F32(&'a [f32]),
    F16(&'a [f16]),
    Bf16(&'a [bf16]),
}

/// A mutable slice of any [`Element`].
pub(crate) enum FloatsMut<'a> {
    F32(&'a mut [f32]),
    F16(&'a mut [f16]),
    Bf16(&'a mut [bf16]),
}

impl Sealed for f32 {
    fn erase(values: &[Self]) -> Floats<'_> {
        Floats::F32(values)
    }

    fn erase_mut(values: &mut [Self]) -> FloatsMut<'_> {
        FloatsMut::F32(values)
    }
}

impl Sealed for f16 {
    fn erase(values: &[Self]) -> Floats<'_> {
        Floats::F16(values)
    }

    fn erase_mut(values: &mut [Self]) -> FloatsMut<'_> {
        FloatsMut::F16(values)
    }
}

impl Sealed for bf16 {
    fn erase(values: &[Self]) -> Floats<'_> {
        Floats::Bf16(values)
    }

    fn erase_mut(values: &mut [Self]) -> FloatsMut<'_> {
        FloatsMut::Bf16(values)
    }
}

impl Floats<'_> {
    pub(crate) fn slice(self, start: usize, len: usize) -> Self {
        match self {
            Self::F32(values) => Self::F32(&values[start..][..len]),
            Self::F16(values) => Self::F16(&values[start..][..len]),
            Self::Bf16(values) => Self::Bf16(&values[start..][..len]),
        }
    }

    pub(crate) fn get(self, index: usize) -> f32 {
        match self {
            Self::F32(values) => values[index],
            Self::F16(values) => widen_f16(values[index]),
            Self::Bf16(values) => values[index].into(),
        }
    }

    /// The `LEN` values from `start` on, as f32.
    pub(crate) fn widen<const LEN: usize>(self, start: usize) -> [f32; LEN] {
        match self.slice(start, LEN) {
            Self::F32(values) => from_fn(|i| values[i]),
            Self::F16(values) => from_fn(|i| widen_f16(values[i])),
            Self::Bf16(values) => from_fn(|i| values[i].into()),
        }
    }
}

impl FloatsMut<'_> {
    /// Rounds `values` into the elements from `start` on.
    pub(crate) fn narrow(&mut self, start: usize, values: &[f32]) {
        fn narrow<T>(out: &mut [T], values: &[f32], round: impl Fn(f32) -> T) {
            for (out, &value) in out[..values.len()].iter_mut().zip(values) {
                *out = round(value);
            }
        }
        match self {
            Self::F32(out) => narrow(&mut out[start..], values, |value| value),
            Self::F16(out) => narrow(&mut out[start..], values, narrow_f16),
            Self::Bf16(out) => narrow(&mut out[start..], values, bf16::from_f32),
        }
    }
}
