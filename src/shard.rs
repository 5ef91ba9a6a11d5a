//! A part of a weight matrix.

use std::ops::Range;

use crate::Result;
use crate::types::error::invalid;

/// The part of an N × K matrix that one process or device holds, where an engine splits a layer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shard {
    /// Any rows of W. Its product is those columns of Y, with the bits of the whole product. A
    /// bias is cut in the same way.
    N(Range<usize>),
    /// Columns of W, which meet the same columns of X. The products of all shards add up to Y. So
    /// give the bias to one shard only, and apply a function or a gate only after adding them up.
    ///
    /// It must not cut a block or a group, unless all of K is one group or a group index scatters
    /// them.
    K(Range<usize>),
}

impl Shard {
    /// Its rows and columns, in a matrix whose K may be cut at multiples of `unit`.
    pub(crate) fn within(self, n: usize, k: usize, unit: usize) -> Result<[Range<usize>; 2]> {
        let (name, range, size, unit) = match &self {
            Self::N(rows) => ("N", rows, n, 1),
            Self::K(columns) => ("K", columns, k, unit),
        };
        if range.start > range.end || range.end > size {
            return Err(invalid("shard", format_args!("is {range:?}, but {name} is {size}")));
        }
        if [range.start, range.end].iter().any(|&cut| cut != size && !cut.is_multiple_of(unit)) {
            return Err(invalid(
                "shard",
                format_args!("is {range:?}, which cuts a block of {unit}"),
            ));
        }
        Ok(match self {
            Self::N(rows) => [rows, 0..k],
            Self::K(columns) => [0..n, columns],
        })
    }
}
