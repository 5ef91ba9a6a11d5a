//! The rows of X, which ggml may have scattered over three dimensions.

use std::ops::Range;

use anyhow::Result;
use bytemuck::Pod;
use qgemm::{Activations, Element, Format, MatRef, bf16, f16};

use crate::view::View;

/// Rows that are evenly spaced, and aligned for their type.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    bytes: &'a [u8],
    format: Format,
    k: usize,
    /// In bytes.
    stride: usize,
}

impl<'a> Rows<'a> {
    /// All the rows of `view`, whose `bytes` these are. They are copied only if they must be.
    pub fn all(view: &View, bytes: &'a [u8], scratch: &'a mut Vec<u32>) -> Result<Self> {
        let element = view.format.byte_len(1, 1)?;
        match view.row_stride() {
            Some(stride) if (stride | bytes.as_ptr().addr()).is_multiple_of(element) => {
                Ok(Self { bytes, format: view.format, k: view.k, stride })
            }
            _ => Self::gather(view, bytes, 0..view.rows(), scratch),
        }
    }

    /// Copies these `rows` of `view`.
    pub fn gather(
        view: &View,
        bytes: &[u8],
        rows: impl ExactSizeIterator<Item = usize>,
        scratch: &'a mut Vec<u32>,
    ) -> Result<Self> {
        let stride = view.format.byte_len(1, view.k)?;
        let copies =
            bytemuck::must_cast_slice_mut(zeroed(scratch, (rows.len() * stride).div_ceil(4))?);
        for (copy, row) in copies.chunks_exact_mut(stride.max(1)).zip(rows) {
            copy.copy_from_slice(view.row(bytes, row));
        }
        Ok(Self { bytes: copies, format: view.format, k: view.k, stride })
    }

    pub fn slice(self, rows: Range<usize>) -> Result<Activations<'a>> {
        match self.format {
            Format::F16 => self.typed::<f16>(rows),
            Format::Bf16 => self.typed::<bf16>(rows),
            _ => self.typed::<f32>(rows),
        }
    }

    fn typed<T: Element + Pod>(self, rows: Range<usize>) -> Result<Activations<'a>> {
        // Where K is zero there are no bytes, and so no alignment.
        let values = bytemuck::try_cast_slice::<u8, T>(self.bytes).unwrap_or_default();
        let stride = self.stride / size_of::<T>();
        let values = values.get(rows.start * stride..).unwrap_or_default();
        Ok(MatRef::with_stride(values, rows.len(), self.k, stride)?.into())
    }
}

/// `len` zeros in `scratch`, or an error if memory runs out.
pub fn zeroed<T: Pod>(scratch: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    scratch.clear();
    scratch.try_reserve(len)?;
    scratch.resize(len, T::zeroed());
    Ok(scratch)
}
