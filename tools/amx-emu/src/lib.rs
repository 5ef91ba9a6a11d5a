//! Runs AMX and AVX-512 instructions on x86-64 Linux machines that lack them.
//!
//! After [`install`], an instruction that the CPU refuses is emulated, on any thread, with the
//! faults of the hardware. Inside [`run`] every instruction goes through the
//! emulator, which then also answers `cpuid`, `xgetbv` and the request for AMX as a [`Machine`]
//! would. So an unmodified library that detects its CPU inside `run` uses AMX from then on.
//!
//! Of AVX-512 it knows what qgemm and ggml use, and it needs AVX2 for the code around
//! that. It names any other instruction and ends the process. On other targets the crate is empty.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod avx512;
mod decode;
mod host;
mod machine;
mod native;
mod products;
mod registers;
mod stepper;
mod tiles;
mod trap;

pub use host::{host_has_amx, runs_avx512};
pub use machine::Machine;
pub use trap::{install, run, tile_products};
