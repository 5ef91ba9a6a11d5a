//! Weights, and the output that they are multiplied into.

use std::fmt;

use super::MatmulOptions;
use crate::kernels::Destination;
use crate::quant::PackedWeights;
use crate::types::{Element, MatMut};

/// One of the products of [`Gemm::matmul_many`](crate::Gemm::matmul_many): its weights and its Y.
#[must_use]
pub struct Target<'a> {
    /// One matrix, or the experts of a mixture. It is never empty.
    pub(crate) weights: &'a [PackedWeights],
    pub(crate) y: Destination<'a>,
    pub(crate) options: MatmulOptions<'a>,
}

impl<'a> Target<'a> {
    /// `y` is to get `X · weightsᵀ`.
    pub fn new<Y: Element>(weights: &'a PackedWeights, y: MatMut<'a, Y>) -> Self {
        let (weights, y) = (std::slice::from_ref(weights), Destination::new(y.erase()));
        Self { weights, y, options: MatmulOptions::new() }
    }

    /// Sets its options.
    pub fn with(mut self, options: MatmulOptions<'a>) -> Self {
        self.options = options;
        self
    }
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("weights", &self.weights[0]).finish_non_exhaustive()
    }
}
