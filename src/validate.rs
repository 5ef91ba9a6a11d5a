//! The checks that a product's arguments suit each other.

use crate::types::error::{check_dimension, check_length, invalid};
use crate::{Error, MatmulOptions, Result, Routing, Target};

impl Target<'_> {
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

impl Routing<'_> {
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
