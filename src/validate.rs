//! The checks that a product's arguments suit each other.

use crate::quant::Experts;
use crate::types::Shape;
use crate::types::error::{check_dimension, check_length, invalid};
use crate::{Error, MatmulOptions, Result, Routing, Target, Weights};

/// Checks that each of a mixture's `experts` that is present has its other matrices. Returns the first.
pub(crate) fn check_presence<'a>(
    experts: Experts<'a>,
    options: &MatmulOptions<'_>,
) -> Result<&'a Weights<'a>> {
    let first = experts.present().next();
    let first =
        first.ok_or_else(|| invalid("experts", format_args!("has none that is present")))?;
    for (name, others) in [("gates", options.gates), ("downs", options.downs)] {
        let Some(others) = others else { continue };
        check_length(name, experts.len(), others.len())?;
        let lacks = |&index: &usize| experts.get(index).is_some() && others.get(index).is_none();
        if let Some(index) = (0..experts.len()).find(lacks) {
            return Err(invalid(
                name,
                format_args!("has none for expert {index}, which is present"),
            ));
        }
    }
    Ok(first)
}

/// With a `routing`, a second target multiplies the results of the first, which has no Y.
pub(crate) fn check_targets(
    targets: &[Target<'_>],
    routing: Option<Routing<'_>>,
    x: Shape,
) -> Result<()> {
    let first = targets.first().ok_or_else(|| invalid("targets", format_args!("is empty")))?;
    let rows = routing.map_or(Ok(x.rows), |routing| routing.check(first.weights.len(), x.rows))?;
    if let (Some(_), [ups, downs]) = (routing, targets) {
        ups.check(0, x.cols)?;
        check_dimension("downs", "columns", ups.y.columns(), downs.weights.first().k())?;
        return downs.check_named(["downs", "down_bias"], rows, ups.y.columns());
    }
    targets.iter().try_for_each(|target| target.check(rows, x.cols))
}

impl Target<'_> {
    /// Checks that it suits an X of `k` columns, and that Y has so many `rows`.
    pub(crate) fn check(&self, rows: usize, k: usize) -> Result<()> {
        self.check_named(["experts", "bias"], rows, k)
    }

    fn check_named(&self, names: [&'static str; 2], rows: usize, k: usize) -> Result<()> {
        let MatmulOptions { bias, gates, gate_bias, downs, down_bias, .. } = self.options;
        let (count, n) = (self.weights.len(), self.weights.first().n());
        check_dimension("x", "columns", self.weights.first().k(), k)?;
        check_dimension("y", "rows", rows, self.y.rows())?;
        check_dimension("y", "columns", n, self.y.columns())?;
        if downs.is_some() {
            return Err(invalid("downs", format_args!("is given, but this is not a mixture")));
        } else if down_bias.is_some() {
            return Err(invalid("down_bias", format_args!("is given, but there are no downs")));
        } else if gates.is_none() && gate_bias.is_some() {
            return Err(invalid("gate_bias", format_args!("is given, but there is no gate")));
        }
        check_presence(self.weights, &self.options)?;
        for (name, all) in [(names[0], Some(self.weights)), ("gate", gates)] {
            for weights in all.into_iter().flat_map(Experts::present) {
                check_dimension(name, "rows", n, weights.n())?;
                check_dimension(name, "columns", k, weights.k())?;
            }
        }
        for (name, values) in [(names[1], bias), ("gate_bias", gate_bias)] {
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
