//! Copies of a layer's tensors, in the layouts that the library takes.

use std::iter::zip;
use std::sync::OnceLock;

use crate::Result;
use crate::error::zeros;

/// A tensor that a layer may need in another form than the file's.
#[derive(Clone, Copy)]
pub enum Role {
    /// Floats that have been rounded to codes.
    RoundedWeights,
    Codes,
    Scales,
    /// One over each scale.
    Reciprocals,
    /// Zero points, laid out as the layer's constructor takes them.
    Zeros,
    /// A step on the way to those, or from them.
    OtherZeros,
    GroupIndex,
}

/// Keeps such tensors, each made once.
#[derive(Clone, Default)]
pub struct Converted([OnceLock<Vec<u8>>; Role::GroupIndex as usize + 1]);

impl Converted {
    /// So many bytes, which start as zeros, once `fill` has written them.
    pub fn keep(
        &self,
        role: Role,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<&[u8]> {
        let kept = &self.0[role as usize];
        if let Some(bytes) = kept.get() {
            return Ok(bytes);
        }
        let mut bytes = zeros(len)?;
        fill(&mut bytes)?;
        Ok(kept.get_or_init(|| bytes))
    }

    /// `values` as the bytes of a tensor of F32.
    pub fn floats(&self, role: Role, values: &[f32]) -> Result<&[u8]> {
        self.keep(role, size_of_val(values), |out| {
            zip(out.as_chunks_mut().0, values).for_each(|(out, value)| *out = value.to_le_bytes());
            Ok(())
        })
    }

    /// A matrix of so many rows and columns, which is not empty, turned over.
    pub fn transposed(
        &self,
        role: Role,
        bytes: &[u8],
        [rows, columns]: [usize; 2],
    ) -> Result<&[u8]> {
        let width = bytes.len() / (rows * columns);
        self.keep(role, bytes.len(), |out| {
            for (column, out) in out.chunks_exact_mut(rows * width).enumerate() {
                let elements = bytes[column * width..].chunks(columns * width);
                zip(out.chunks_exact_mut(width), elements)
                    .for_each(|(out, element)| out.copy_from_slice(&element[..width]));
            }
            Ok(())
        })
    }
}
