//! What can go wrong.

use std::fmt;

use super::{Backend, Format};
use crate::host::{SMALL_ALLOCATIONS, has_room};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. A call that fails has written nothing to its output.
///
/// Its messages, and the text in its fields, are for people and may change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A slice does not have the length that its shape calls for.
    #[error("`{argument}` has length {actual}, but its shape needs {expected}")]
    #[non_exhaustive]
    Length {
        /// The slice's name.
        argument: &'static str,
        /// The length needed, in elements.
        expected: usize,
        /// The length given.
        actual: usize,
    },

    /// A matrix has the wrong size along one dimension.
    #[error("`{argument}` has {actual} {dimension}, but needs {expected}")]
    #[non_exhaustive]
    Shape {
        /// The matrix's name.
        argument: &'static str,
        /// Such as `"rows"` or `"heads"`.
        dimension: &'static str,
        /// The size needed.
        expected: usize,
        /// The size given.
        actual: usize,
    },

    /// A checkpoint's tensor does not have the shape that its layer calls for.
    #[error("`{argument}` has shape {actual:?}, but needs {expected:?}")]
    #[non_exhaustive]
    TensorShape {
        /// The tensor's name.
        argument: &'static str,
        /// The shape needed.
        expected: Vec<usize>,
        /// The shape given.
        actual: Vec<usize>,
    },

    /// A bit width, group size or scheme that may be sound, but that this version cannot run.
    #[error("`{argument}` {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// The setting's name.
        argument: &'static str,
        /// What it is and what is supported, for people to read.
        reason: String,
    },

    /// A setting is out of range, or a tensor has the wrong type or content.
    #[error("`{argument}` {reason}")]
    #[non_exhaustive]
    Invalid {
        /// The name of the setting or the tensor.
        argument: &'static str,
        /// What it is and what it should be, for people to read.
        reason: String,
    },

    /// A tensor can be read in two ways that give different weights, and the caller must choose.
    #[error("`{argument}` {reason}")]
    #[non_exhaustive]
    Ambiguous {
        /// The tensor's name.
        argument: &'static str,
        /// What the readings are, for people to read.
        reason: String,
    },

    /// A row stride would make rows overlap.
    #[error("`stride` is {stride}, less than the {cols} columns of a row")]
    #[non_exhaustive]
    Stride {
        /// The stride given, in elements.
        stride: usize,
        /// The length of a row.
        cols: usize,
    },

    /// K is not a whole number of the format's blocks.
    #[error("K is {k}, but {format} needs a multiple of {block_len}")]
    #[non_exhaustive]
    PartialBlock {
        /// The weights' format.
        format: Format,
        /// The K given.
        k: usize,
        /// The weights in one block.
        block_len: usize,
    },

    /// A row of the weights that does not exist was asked for.
    #[error("`row` is {row}, but the weights have {rows} rows")]
    #[non_exhaustive]
    RowOutOfRange {
        /// The row asked for.
        row: usize,
        /// N.
        rows: usize,
    },

    /// A token is routed to an expert that does not exist.
    #[error("`ids` sends token {token} to expert {id}, but there are {experts} experts")]
    #[non_exhaustive]
    ExpertOutOfRange {
        /// The row of the ids.
        token: usize,
        /// The id in it.
        id: u32,
        /// How many experts were given.
        experts: usize,
    },

    /// Weights to be quantized hold a NaN, an infinity, or a value too large for their scale.
    #[error("cannot quantize the block at row {row}, column {col}: not finite or too large")]
    #[non_exhaustive]
    Unrepresentable {
        /// The row of the block or group.
        row: usize,
        /// Its first column.
        col: usize,
    },

    /// The size of a matrix does not fit in `usize`, or a group-wise K in 32 bits.
    #[error("a matrix of {rows} × {cols} is too large to address")]
    #[non_exhaustive]
    TooLarge {
        /// Its rows.
        rows: usize,
        /// Its columns, or its stride.
        cols: usize,
    },

    /// The allocator refused.
    #[error("cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
    },

    /// A back end was named that cannot run here.
    #[error("the {backend} back end is unavailable: {reason}")]
    #[non_exhaustive]
    BackendUnavailable {
        /// The back end named.
        backend: Backend,
        /// What is missing, for people to read.
        reason: String,
    },

    /// A string names no format, back end, precision or other setting.
    #[error("unknown {kind} {name:?}; expected one of {expected}")]
    #[non_exhaustive]
    UnknownName {
        /// What the string was meant to name.
        kind: &'static str,
        /// The string.
        name: String,
        /// The valid names, for people to read.
        expected: String,
    },

    /// A thread pool could not be started.
    #[error("cannot start {threads} threads: {reason}")]
    #[non_exhaustive]
    Threads {
        /// The number asked for.
        threads: usize,
        /// Why not, for people to read.
        reason: String,
    },
}

impl Error {
    pub(crate) fn threads(threads: usize, reason: fmt::Arguments<'_>) -> Self {
        Self::Threads { threads, reason: text(reason) }
    }
}

/// `to_string`, but empty if memory has run out.
fn text(words: fmt::Arguments<'_>) -> String {
    if has_room(SMALL_ALLOCATIONS) { words.to_string() } else { String::new() }
}

/// Checks that the slice called `argument` has exactly the length `expected`.
pub(crate) fn check_length(argument: &'static str, expected: usize, actual: usize) -> Result<()> {
    if actual == expected { Ok(()) } else { Err(Error::Length { argument, expected, actual }) }
}

pub(crate) fn check_dimension(
    argument: &'static str,
    dimension: &'static str,
    expected: usize,
    actual: usize,
) -> Result<()> {
    if actual == expected {
        Ok(())
    } else {
        Err(Error::Shape { argument, dimension, expected, actual })
    }
}

pub(crate) fn invalid(argument: &'static str, reason: fmt::Arguments<'_>) -> Error {
    Error::Invalid { argument, reason: text(reason) }
}

pub(crate) fn unsupported(argument: &'static str, reason: fmt::Arguments<'_>) -> Error {
    Error::Unsupported { argument, reason: text(reason) }
}

pub(crate) fn ambiguous(argument: &'static str, reason: fmt::Arguments<'_>) -> Error {
    Error::Ambiguous { argument, reason: text(reason) }
}
