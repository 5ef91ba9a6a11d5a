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

// Each of these folders may use only those before it.
#[path = "../host/mod.rs"]
mod host;

#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
#[path = "../types/mod.rs"]
mod types;

#[path = "../profile/mod.rs"]
pub mod profile;

#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports))]
#[path = "../quant/mod.rs"]
mod quant;

// Other architectures run only the scalar kernels, unless tests ask for the lane model.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports, unused_macros))]
#[path = "../kernels/mod.rs"]
mod kernels;

#[path = "../dispatch/mod.rs"]
mod dispatch;

mod attention;
mod builder;
mod ceilings;
mod environment;
mod format;
mod gemm;
mod heads;
mod pack;
mod shard;
mod validate;
mod weights;

#[doc(hidden)]
pub mod unstable;
pub mod woq;

pub use builder::GemmBuilder;
pub use dispatch::plan::{MatmulOptions, PassedOver, Target};
pub use dispatch::runtime::{Executor, RayonExecutor, SerialExecutor};
pub use gemm::Gemm;
pub use half::{bf16, f16};
pub use host::in_default_float_mode;
pub use quant::{Expert, PackedWeights, Weights};
pub use shard::Shard;
pub use types::{
    ActivationCode, Activations, AttentionOptions, Backend, Element, Error, Format, Heads, MatMut,
    MatRef, Nonlinearity, Precision, Report, Result, Routing,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/profiling.md")]
struct Profiling;
