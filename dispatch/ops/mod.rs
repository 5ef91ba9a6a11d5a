//! The operations: products, packing, and measuring what a machine can do.

mod call;
pub(crate) mod ceiling;
mod chunk;
mod pack;
pub(crate) mod stopwatch;

pub(crate) use call::Call;
pub(crate) use pack::{pack, pack_stack};
