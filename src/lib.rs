//! Quantized matrix products.

#[path = "../dispatch/mod.rs"]
mod dispatch;
#[path = "../kernels/mod.rs"]
mod kernels;
#[path = "../quant/mod.rs"]
mod quant;

mod backend;
mod builder;
mod element;
mod error;
mod format;
mod gemm;
mod matrix;
mod names;
mod precision;
mod report;
mod weights;

#[doc(hidden)]
pub mod unstable;

pub use backend::Backend;
pub use builder::GemmBuilder;
pub use dispatch::{Executor, RayonExecutor, SerialExecutor};
pub use element::Element;
pub use error::{Error, Result};
pub use gemm::{Gemm, MatmulOptions};
pub use half::{bf16, f16};
pub use matrix::{MatMut, MatRef};
pub use precision::Precision;
pub use quant::Format;
pub use report::{PassedOver, Report};
pub use weights::PackedWeights;
