//! Opens a GGUF file or a safetensors checkpoint, lists its layers, and packs them for [`qgemm`].
//!
//! ```
//! use qgemm::{Gemm, MatMut, MatRef};
//! use qgemm_models::Model;
//!
//! # let path = "../../tests/fixtures/woq/awq-int4";
//! let model = Model::open(path)?;
//! for layer in model.layers() {
//!     println!("{}", layer.name());
//! }
//! let gemm = Gemm::new();
//! let weights = model.layer("layer")?.pack_on(&gemm)?;
//! let (n, k) = (weights.n(), weights.k());
//! let (x, mut y) = (vec![1.0_f32; k], vec![0.0_f32; n]);
//! gemm.matmul(MatRef::new(&x, 1, k)?, &weights, MatMut::new(&mut y, 1, n)?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A layer is read as its writer meant it or not at all: the [`Error`] names the tensor or the
//! setting that is unknown, damaged or in doubt. One such layer does not keep the others from being read.

mod checkpoint;
mod converted;
mod error;
mod files;
mod gguf;
mod layer;
mod model;
mod safetensors;
mod tensor;
mod weights;

pub use error::{Error, ErrorKind, Result};
pub use layer::Layer;
pub use model::{Model, Options};
pub use tensor::Tensor;
pub use weights::Weights;
