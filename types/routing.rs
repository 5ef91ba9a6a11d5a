//! Which experts each token goes to.

use super::MatRef;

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
}
