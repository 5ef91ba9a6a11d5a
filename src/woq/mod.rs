//! Weight-only quantization (WOQ): codes with a scale, and perhaps a zero point, for each *group*
//! of K. GPTQ, AWQ, compressed-tensors, MLX, ONNX and bitsandbytes checkpoints hold these, and so do
//! those in FP8, NVFP4 and MXFP4.
//!
//! A [`Layer`] is a checked view of a checkpoint's [`Tensor`]s, exactly as they are stored.
//! [`PackedWeights::from_woq`](crate::PackedWeights::from_woq) packs it.
//!
//! ```
//! use qgemm::PackedWeights;
//! use qgemm::woq::{Dtype, Layer, Scheme, Tensor};
//!
//! # let (qweight, qzeros, scales) = ([0; 32 * 64 * 4], [0; 2 * 8 * 4], [0; 2 * 64 * 2]);
//! // Types, shapes and bytes come from a safetensors file, and the scheme from `config.json`.
//! let layer = Layer::gptq_v1(
//!     Scheme::int(4)?.with_group_size(128)?,
//!     Tensor::new(Dtype::I32, &[32, 64], &qweight),
//!     Tensor::new(Dtype::F16, &[2, 64], &scales),
//!     Tensor::new(Dtype::I32, &[2, 8], &qzeros),
//!     None, // `g_idx`
//! )?;
//! let weights = PackedWeights::from_woq(&layer)?;
//! assert_eq!((weights.n(), weights.k()), (64, 256));
//! # Ok::<(), qgemm::Error>(())
//! ```
//!
//! A [`Quantizer`] makes such weights from floats.

mod bitsandbytes;
mod checkpoints;
mod gptq;
mod layer;
mod minifloats;
mod quantizer;
mod read_back;
mod tensor;

pub use crate::quant::Scheme;
pub use bitsandbytes::NestedAbsmax;
pub use gptq::GptqZeros;
pub use layer::Layer;
pub use quantizer::{Quantized, Quantizer};
pub use read_back::NamedTensor;
pub use tensor::{Dtype, Tensor};
