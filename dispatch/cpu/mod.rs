//! This machine: what it has, the kernels that there are for it, and how they are tuned.

mod detect;
#[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
pub(crate) mod simulated;
mod start_amx;
pub(crate) mod table;
pub(crate) mod tuning;
mod tuning_row;

pub(crate) use detect::tuning;
pub(crate) use start_amx::{amx_refusal, cpu, start_amx};
pub(crate) use tuning_row::Blocking;
pub use tuning_row::Tuning;
