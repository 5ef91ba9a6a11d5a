//! Weights and their output, and the checks of their shapes.

use std::fmt;

use crate::error::{check_dimension, check_length, invalid};
use crate::kernels::Destination;
use crate::{Element, Error, MatMut, MatmulOptions, PackedWeights, Result};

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

    /// The weights, and then the gates.
    pub(crate) fn matrices(&self) -> impl Iterator<Item = &'a PackedWeights> {
        self.weights.iter().chain(self.options.gates.unwrap_or_default())
    }

    /// Checks that it suits an X of `k` columns, and that Y has so many `rows`.
    pub(crate) fn check(&self, rows: usize, k: usize) -> Result<()> {
        let MatmulOptions { bias, gates, gate_bias, .. } = self.options;
        let (count, n) = (self.weights.len(), self.weights[0].n());
        check_dimension("x", "columns", self.weights[0].k(), k)?;
        check_dimension("y", "rows", rows, self.y.rows())?;
        check_dimension("y", "columns", n, self.y.columns())?;
        if let Some(gates) = gates {
            check_length("gates", count, gates.len())?;
        } else if gate_bias.is_some() {
            return Err(invalid("gate_bias", format_args!("is given, but there is no gate")));
        }
        for (name, all) in [("experts", &self.weights[1..]), ("gate", gates.unwrap_or_default())] {
            for weights in all {
                check_dimension(name, "rows", n, weights.n())?;
                check_dimension(name, "columns", k, weights.k())?;
            }
        }
        for (name, values) in [("bias", bias), ("gate_bias", gate_bias)] {
            if let Some(values) = values {
                let length =
                    count.checked_mul(n).ok_or(Error::TooLarge { rows: count, cols: n })?;
                check_length(name, length, values.len())?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("weights", &self.weights[0]).finish_non_exhaustive()
    }
}
