//! A stored array, and the checks that name it.

use std::fmt;

use crate::host::SMALL_ALLOCATIONS;
use crate::quant::ScaleType;
use crate::types::error::{check_length, invalid};
use crate::types::memory::check_room;
use crate::{Error, Result};

/// More dimensions than any layout has.
const MAX_RANK: usize = 4;

/// The type of a [`Tensor`]'s elements, which are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are those of the types")]
pub enum Dtype {
    U8,
    I8,
    I32,
    F16,
    Bf16,
    F32,
    F8E4m3,
    F8E8m0,
}

impl Dtype {
    pub(super) const FLOATS: [Self; 3] = [Self::F32, Self::F16, Self::Bf16];

    pub(super) fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::F8E4m3 | Self::F8E8m0 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
        }
    }

    pub(super) fn as_float(self) -> Option<ScaleType> {
        match self {
            Self::F16 => Some(ScaleType::F16),
            Self::Bf16 => Some(ScaleType::Bf16),
            Self::F32 => Some(ScaleType::F32),
            _ => None,
        }
    }
}

/// A row-major array as a safetensors or ONNX file holds it: a type, a shape and bytes.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub(super) dtype: Dtype,
    rank: usize,
    dimensions: [usize; MAX_RANK],
    pub(super) bytes: &'a [u8],
}

impl<'a> Tensor<'a> {
    /// Views `bytes`, which may have any alignment. The [`Layer`](super::Layer) constructor that
    /// takes the tensor checks it, so that an error can name it.
    pub fn new(dtype: Dtype, shape: &[usize], bytes: &'a [u8]) -> Self {
        let dimensions = std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(0));
        Self { dtype, rank: shape.len(), dimensions, bytes }
    }

    pub(super) fn shape(&self) -> &[usize] {
        &self.dimensions[..self.rank.min(MAX_RANK)]
    }

    /// The shape of a tensor that must have two dimensions.
    pub(super) fn matrix_shape(&self, name: &'static str) -> Result<[usize; 2]> {
        self.shape().try_into().map_err(|_| self.wrong_rank(name, 2))
    }

    fn wrong_rank(&self, name: &'static str, expected: usize) -> Error {
        invalid(name, format_args!("has {} dimensions, but needs {expected}", self.rank))
    }

    /// The bytes of a tensor that must have one of `dtypes`, and `shape`.
    ///
    /// Dimensions of one are ignored, and a flat tensor of the same size will do: neither leaves
    /// any doubt about the order.
    pub(super) fn check(
        &self,
        name: &'static str,
        dtypes: &[Dtype],
        shape: &[usize],
    ) -> Result<&'a [u8]> {
        fn significant(shape: &[usize]) -> impl Iterator<Item = &usize> {
            shape.iter().filter(|&&size| size != 1)
        }
        if !dtypes.contains(&self.dtype) {
            return Err(invalid(name, format_args!("is {:?}, not one of {dtypes:?}", self.dtype)));
        }
        if self.rank > MAX_RANK {
            return Err(self.wrong_rank(name, shape.len()));
        }
        let count = |shape: &[usize]| shape.iter().fold(1, |a: usize, &b| a.saturating_mul(b));
        let is_flat = significant(self.shape()).count() <= 1 && count(self.shape()) == count(shape);
        if !is_flat && !significant(self.shape()).eq(significant(shape)) {
            check_room(SMALL_ALLOCATIONS)?;
            let (expected, actual) = (shape.to_vec(), self.shape().to_vec());
            return Err(Error::TensorShape { argument: name, expected, actual });
        }
        check_length(name, count(shape).saturating_mul(self.dtype.bytes()), self.bytes.len())?;
        Ok(self.bytes)
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tensor").field(&self.dtype).field(&self.shape()).finish()
    }
}
