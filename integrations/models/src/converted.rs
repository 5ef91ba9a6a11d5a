//! Copies of a layer's tensors, in the layouts that the library takes.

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
    /// Zero points, laid out as the layer's constructor takes them.
    Zeros,
    /// A step on the way to those, or from them.
    OtherZeros,
    GroupIndex,
}

/// Keeps such tensors, each made once.
#[derive(Default)]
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
}
