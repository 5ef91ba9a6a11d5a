//! A drop-in for [candle](https://docs.rs/candle-core)'s `QMatMul` that runs on [`qgemm`], on the CPU.
//!
//! Replace `candle_core::quantized::QMatMul` with [`QMatMul`]:
//!
//! ```
//! use candle_core::quantized::{GgmlDType, QTensor};
//! use candle_core::{DType, Device, Module, Tensor};
//! use qgemm_candle::QMatMul;
//!
//! let weights = Tensor::ones((64, 128), DType::F32, &Device::Cpu)?;
//! let layer = QMatMul::from_qtensor(QTensor::quantize(&weights, GgmlDType::Q4_0)?)?;
//! let y = layer.forward(&Tensor::ones((1, 5, 128), DType::F32, &Device::Cpu)?)?;
//! assert_eq!(y.dims(), [1, 5, 64]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! Then, for more speed, use its fused calls: [`QMatMul::forward_many`],
//! [`forward_gated`](QMatMul::forward_gated) and [`forward_add`](QMatMul::forward_add). At long
//! contexts most of the time is attention's, which [`attention()`] fuses.
//!
//! candle's types fill this API, so a new version of candle makes a new version of this crate.

mod attention;
mod executor;
mod matmul;
mod tensors;

pub use attention::attention;
pub use candle_core;
pub use executor::CandleExecutor;
pub use matmul::QMatMul;
pub use qgemm;
