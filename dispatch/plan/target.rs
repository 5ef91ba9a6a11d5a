//! Weights, and the output that they are multiplied into.

use std::fmt;

use super::MatmulOptions;
use crate::kernels::Destination;
use crate::quant::{Experts, Weights};
use crate::types::{Element, MatMut};

/// One of the products of [`Gemm::matmul_many`](crate::Gemm::matmul_many): its weights and its Y.
#[must_use]
pub struct Target<'a> {
    /// One matrix, or the experts of a mixture, of which at least one is present.
    pub(crate) weights: Experts<'a>,
    pub(crate) y: Destination<'a>,
    pub(crate) options: MatmulOptions<'a>,
}

impl<'a> Target<'a> {
    /// `y` is to get `X · weightsᵀ`.
    pub fn new<Y: Element>(weights: &'a Weights<'_>, y: MatMut<'a, Y>) -> Self {
        let (weights, y) = (Experts::one(weights), Destination::new(y.erase()));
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
        f.debug_struct("Target").field("weights", self.weights.first()).finish_non_exhaustive()
    }
}

/// Finds one matrix among the targets. It is present.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub target: usize,
    pub expert: usize,
    pub is_gate: bool,
}

impl Operand {
    pub fn of<'a>(self, targets: &[Target<'a>]) -> &'a Weights<'a> {
        let target = &targets[self.target];
        let all = target.options.gates.filter(|_| self.is_gate).unwrap_or(target.weights);
        all.get(self.expert).expect("an absent expert has no product")
    }

    pub fn gate(self) -> Self {
        Self { is_gate: true, ..self }
    }
}
