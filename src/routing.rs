//! Which experts each token goes to.

use crate::error::{check_dimension, invalid};
use crate::{Error, MatRef, Result};

/// The router's choices, for [`Gemm::matmul_experts`](crate::Gemm::matmul_experts).
///
/// Each of T tokens has A *slots*, and each slot names an expert. An expert may fill several slots
/// of a token.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Routing<'a> {
    pub(crate) ids: MatRef<'a, u32>,
    pub(crate) weights: Option<MatRef<'a, f32>>,
}

impl<'a> Routing<'a> {
    /// `ids` is T × A. Y has T·A rows: one for each slot, token by token.
    pub fn new(ids: MatRef<'a, u32>) -> Self {
        Self { ids, weights: None }
    }

    /// `ids` and `weights` are T × A. Y has T rows: for each token, the sum of its slots' results
    /// times their weights, taken in the order of the slots with fused multiply-adds. The
    /// weights are used as they are, after any bias, function and gate.
    pub fn weighted(ids: MatRef<'a, u32>, weights: MatRef<'a, f32>) -> Self {
        Self { ids, weights: Some(weights) }
    }

    /// Checks it against so many experts and rows of X, and returns the rows of Y.
    pub(crate) fn check(&self, experts: usize, x_rows: usize) -> Result<usize> {
        let (tokens, slots) = (self.ids.rows(), self.ids.cols());
        if experts == 0 {
            return Err(invalid("experts", format_args!("is empty")));
        }
        if let Some(weights) = self.weights {
            check_dimension("routing weights", "rows", tokens, weights.rows())?;
            check_dimension("routing weights", "columns", slots, weights.cols())?;
        }
        // The ids are in memory, so this does not overflow.
        let all_slots = tokens * slots;
        if x_rows != all_slots {
            check_dimension("x", "rows", tokens, x_rows)?;
        }
        for token in (0..tokens).take(all_slots) {
            if let Some(&id) = self.ids.row(token).iter().find(|&&id| id as usize >= experts) {
                return Err(Error::ExpertOutOfRange { token, id, experts });
            }
        }
        Ok(if self.weights.is_some() { tokens } else { all_slots })
    }
}
