//! Microkernels and activation quantizers. Nothing here allocates, starts a thread, or knows a CPU
//! by name.

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
pub(crate) mod attention;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
pub(crate) mod avx512;
pub(crate) mod ceiling;
mod cpu;
mod destination;
mod entry;
#[cfg(target_arch = "x86_64")]
mod entry_points;
#[cfg(all(test, target_arch = "x86_64"))]
mod lane_tests;
mod nonlinear;
pub(crate) mod outliers;
pub(crate) mod post_ops;
mod repack;
mod run;
pub(crate) mod scalar;
mod vector;

pub(crate) use cpu::Cpu;
pub(crate) use destination::Destination;
pub use entry::Kernel;
pub(crate) use entry::{Class, Correction, Epilogue, Expand, Params, Prefetch, Rows, Task};
pub(crate) use repack::Repacker;
