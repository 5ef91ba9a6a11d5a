//! The tensors of one quantized layer, by the ends of their names. Each must be put to use.

use std::cell::Cell;

use qgemm::woq::{self, Dtype};

use super::not_a_matrix;
use crate::converted::{Converted, Role};
use crate::error::{invalid, unsupported};
use crate::layer::LayerInfo;
use crate::{Error, ErrorKind, Model, Result, Tensor};

pub struct Parts<'a> {
    /// Each with the end of its name, and whether it has been asked for.
    all: Vec<(&'a str, Tensor<'a>, Cell<bool>)>,
    /// The place of the matrix in its stack, and how many that has.
    stack: Option<[usize; 2]>,
    pub is_transposed: bool,
    pub converted: &'a Converted,
}

/// A tensor of a known type, whose bytes suit its shape.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    pub name: &'static str,
    pub dtype: &'a str,
    /// Of one element.
    pub size: usize,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl<'a> Parts<'a> {
    pub fn new(
        model: &'a Model,
        info: &'a LayerInfo,
        expert: usize,
        converted: &'a Converted,
    ) -> Self {
        let part = |&place: &usize| {
            let tensor = model.tensor_at(place);
            (tensor.name().get(info.name.len() + 1..).unwrap_or("weight"), tensor, Cell::new(false))
        };
        let parts = Self {
            all: info.tensors.iter().map(part).collect(),
            stack: info.stack.map(|count| [expert, count]),
            is_transposed: info.is_transposed,
            converted,
        };
        // It is the caller's to add.
        parts.take("bias");
        parts
    }

    /// For a message.
    pub fn names(&self) -> String {
        let names: Vec<_> = self.all.iter().take(8).map(|part| format!("`{}`", part.0)).collect();
        names.join(", ")
    }

    /// Looks at a tensor, which does not count as using it.
    pub fn peek(&self, name: &str) -> Option<Tensor<'a>> {
        self.all.iter().find(|part| part.0 == name).map(|part| part.1)
    }

    /// The type of a tensor, or nothing.
    pub fn dtype(&self, name: &str) -> &'a str {
        self.peek(name).map_or("", |tensor| tensor.dtype())
    }

    /// The elements that a tensor has for this matrix.
    pub fn count(&self, name: &str) -> Option<usize> {
        let tensor = self.peek(name)?;
        Some(tensor.count() / self.share(name, tensor.shape()).map_or(1, |[_, count]| count))
    }

    /// [`Self::stack`], unless all the matrices have a tensor of this `shape` in common.
    fn share(&self, name: &str, shape: &[usize]) -> Option<[usize; 2]> {
        let is_common = shape.len() == 1 && name.ends_with("shape");
        self.stack.filter(|&[_, count]| shape.first() == Some(&count) && !is_common)
    }

    pub fn has(&self, name: &str) -> bool {
        self.peek(name).is_some()
    }

    /// The caller answers for what the tensor means.
    pub fn take(&self, name: &str) -> Option<Tensor<'a>> {
        let (_, tensor, is_used) = self.all.iter().find(|part| part.0 == name)?;
        is_used.set(true);
        Some(*tensor)
    }

    /// Takes a tensor that is not empty, or this matrix's share of it.
    pub fn get(&self, name: &'static str) -> Result<Array<'a>> {
        let tensor = self.take(name).ok_or_else(|| invalid(format_args!("it has no `{name}`")))?;
        let (dtype, shape, bytes) = (tensor.dtype(), tensor.shape(), tensor.bytes());
        let size = match dtype {
            "U8" | "I8" | "F8_E4M3" | "F8_E8M0" => 1,
            "I16" | "F16" | "BF16" => 2,
            "I32" | "U32" | "F32" => 4,
            "I64" => 8,
            _ => return Err(unsupported(format_args!("`{name}` in {dtype}"))),
        };
        if tensor.count().checked_mul(size) != Some(bytes.len()) {
            let size = bytes.len();
            return Err(invalid(format_args!("`{name}` has {size} bytes for the shape {shape:?}")));
        } else if bytes.is_empty() {
            return Err(unsupported(format_args!("an empty `{name}`")));
        }
        let (shape, bytes) = self.share(name, shape).map_or((shape, bytes), |[place, count]| {
            (&shape[1..], &bytes[place * (bytes.len() / count)..][..bytes.len() / count])
        });
        Ok(Array { name, dtype, size, shape, bytes })
    }

    /// An empty tensor is a placeholder, and counts as absent.
    pub fn optional(&self, name: &'static str) -> Result<Option<Array<'a>>> {
        self.take(name).filter(|tensor| tensor.count() > 0).map(|_| self.get(name)).transpose()
    }

    /// Each column's group as i32, unless the tensor is absent or only a placeholder.
    pub fn group_index(&self, name: &'static str) -> Result<Option<woq::Tensor<'a>>> {
        let Some(index) = self.optional(name)? else { return Ok(None) };
        if [0, -1]
            .iter()
            .any(|&unset| index.integers().is_ok_and(|mut all| all.all(|g| g == unset)))
        {
            return Ok(None);
        }
        let bytes = self.converted.keep(Role::GroupIndex, 4 * index.count(), |out| {
            for (out, group) in out.as_chunks_mut().0.iter_mut().zip(index.integers()?) {
                *out = i32::try_from(group).unwrap_or(i32::MAX).to_le_bytes();
            }
            Ok(())
        })?;
        Ok(Some(woq::Tensor::new(Dtype::I32, index.shape, bytes)))
    }

    /// A tensor that nothing has used might change every weight.
    pub fn check_all_are_used(&self) -> Result<()> {
        match self.all.iter().find(|part| !part.2.get()) {
            None => Ok(()),
            Some((name, ..)) => Err(Error::new(
                ErrorKind::Unsupported,
                format_args!("its tensor `{name}` is not one that its settings explain"),
            )),
        }
    }
}

impl<'a> Array<'a> {
    pub fn count(&self) -> usize {
        self.bytes.len() / self.size
    }

    pub fn is_float(&self) -> bool {
        matches!(self.dtype, "F32" | "F16" | "BF16")
    }

    /// Its rows and columns.
    pub fn matrix(&self) -> Result<[usize; 2]> {
        self.shape.try_into().map_err(|_| not_a_matrix(self.shape.len()))
    }

    pub fn woq_dtype(&self) -> Result<Dtype> {
        Ok(match self.dtype {
            "U8" => Dtype::U8,
            "I8" => Dtype::I8,
            "I32" | "U32" => Dtype::I32,
            "F16" => Dtype::F16,
            "BF16" => Dtype::Bf16,
            "F32" => Dtype::F32,
            "F8_E4M3" => Dtype::F8E4m3,
            "F8_E8M0" => Dtype::F8E8m0,
            other => return Err(unsupported(format_args!("`{}` in {other}", self.name))),
        })
    }

    pub fn tensor(&self) -> Result<woq::Tensor<'a>> {
        Ok(woq::Tensor::new(self.woq_dtype()?, self.shape, self.bytes))
    }

    /// The same, where bytes stand for floats of this type.
    pub fn tensor_as(&self, dtype: Dtype) -> Result<woq::Tensor<'a>> {
        let dtype = if self.dtype == "U8" { dtype } else { self.woq_dtype()? };
        Ok(woq::Tensor::new(dtype, self.shape, self.bytes))
    }

    /// The values of a tensor of signed integers.
    pub fn integers(&self) -> Result<impl Iterator<Item = i64> + use<'a>> {
        if !self.dtype.starts_with('I') {
            return Err(invalid(format_args!("`{}` is {}, not integers", self.name, self.dtype)));
        }
        let unused_bits = 64 - 8 * self.size;
        let values = self.bytes.chunks_exact(self.size);
        Ok(values.map(move |bytes| (word(bytes) << unused_bits).cast_signed() >> unused_bits))
    }
}

/// Up to eight little-endian bytes.
pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}
