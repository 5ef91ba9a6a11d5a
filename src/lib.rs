//! Quantized matrix products for LLM inference on x86 CPUs.
//!
//! The job is `Y[M,N] = X[M,K] · W[N,K]ᵀ`. The weights W are quantized, and packed once into
//! [`PackedWeights`]. The activations X change on every call to [`Gemm::matmul`].
//!
//! ```
//! use qgemm::{Format, Gemm, MatMut, MatRef, PackedWeights};
//!
//! let (m, n, k) = (2, 64, 128);
//! // An engine would take these bytes from a GGUF file.
//! let blocks = Format::Q4_0.quantize(MatRef::new(&vec![0.5_f32; n * k], n, k)?)?;
//! let weights = PackedWeights::from_blocks(Format::Q4_0, &blocks, n, k)?;
//!
//! let gemm = Gemm::new();
//! let (x, mut y) = (vec![1.0_f32; m * k], vec![0.0_f32; m * n]);
//! gemm.matmul(MatRef::new(&x, m, k)?, &weights, MatMut::new(&mut y, m, n)?)?;
//! assert_eq!(y[0], 64.0);
//! # Ok::<(), qgemm::Error>(())
//! ```
//!
//! [`Format`] has the types of GGUF files, and [`woq`] those of GPTQ, AWQ and similar checkpoints.
//! [`MatmulOptions`], [`Gemm::matmul_many`] and [`Gemm::matmul_experts`] fuse what a transformer
//! does around its products, and [`profile`] shows where the time goes.
//!
//! Kernels are chosen at run time, so no `RUSTFLAGS` are needed. [`GemmBuilder`] sets the
//! [`Backend`], the [`Precision`] and the [`Executor`]. Bad arguments give an [`Error`], never a
//! panic, and leave Y as it was.
//!
//! Enums gain variants, so the number that `as` gives for one may change.
//!
//! Unoptimized kernels are very slow. To keep them fast in debug builds, add to `Cargo.toml`:
//!
//! ```toml
//! [profile.dev.package.qgemm]
//! opt-level = 3
//! ```

#[path = "../dispatch/mod.rs"]
mod dispatch;
// Other architectures run only the scalar kernels, unless tests ask for the lane model.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports, unused_macros))]
#[path = "../kernels/mod.rs"]
mod kernels;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports))]
#[path = "../quant/mod.rs"]
mod quant;

mod activations;
mod backend;
mod builder;
mod element;
mod error;
mod format;
mod gemm;
mod ggml_types;
mod matrix;
mod names;
mod options;
mod precision;
mod report;
mod routing;
mod shard;
mod target;
mod weights;

pub mod profile;
#[doc(hidden)]
pub mod unstable;
pub mod woq;

pub use activations::{ActivationCode, Activations};
pub use backend::Backend;
pub use builder::GemmBuilder;
pub use dispatch::host::in_default_float_mode;
pub use dispatch::{Executor, RayonExecutor, SerialExecutor};
pub use element::Element;
pub use error::{Error, Result};
pub use gemm::Gemm;
pub use half::{bf16, f16};
pub use matrix::{MatMut, MatRef};
pub use options::{MatmulOptions, Nonlinearity};
pub use precision::Precision;
pub use quant::Format;
pub use report::{PassedOver, Report};
pub use routing::Routing;
pub use shard::Shard;
pub use target::Target;
pub use weights::PackedWeights;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/profiling.md")]
struct Profiling;
