//! The operations: products, attention, packing, and measuring what a machine can do.

mod attention;
mod call;
pub(crate) mod ceiling;
mod chunk;
mod mixture;
mod pack;
mod share;
pub(crate) mod stopwatch;

pub(crate) use attention::HeadCall;
pub(crate) use call::Call;
pub(crate) use pack::{MOST_BATCH, Packing, sum_borrowed_rows};
