//! Microkernels and activation quantizers. Nothing here allocates or starts a thread.

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
pub(crate) mod avx512;
pub(crate) mod ceiling;
mod cpu;
mod destination;
mod entry;
#[cfg(target_arch = "x86_64")]
mod entry_points;
pub(crate) mod finish;
#[cfg(all(test, target_arch = "x86_64"))]
mod lane_tests;
mod nonlinear;
pub(crate) mod scalar;
mod vector;

pub(crate) use cpu::Cpu;
pub use cpu::Features;
pub(crate) use destination::Destination;
pub use entry::Kernel;
pub(crate) use entry::{Correction, Ending, Rows, Task, Tile};
