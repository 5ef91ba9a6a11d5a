//! The words that all layers share.

#![forbid(unsafe_code)]

mod activations;
mod attention;
mod backend;
pub(crate) mod element;
pub(crate) mod error;
mod features;
mod format;
pub(crate) mod halves;
mod heads;
mod matrix;
pub(crate) mod memory;
mod names;
mod nonlinearity;
mod precision;
mod report;
mod routing;

pub use activations::{ActivationCode, Activations};
pub(crate) use activations::{Calibration, Values};
pub use attention::AttentionOptions;
pub(crate) use attention::{Attention, HeadProduct};
pub use backend::Backend;
pub use element::Element;
pub use error::{Error, Result};
pub use features::Features;
pub use format::Format;
pub(crate) use format::ggml_name;
pub use heads::Heads;
pub(crate) use matrix::{Input, Output, Shape};
pub use matrix::{MatMut, MatRef};
pub(crate) use names::{ShortName, parse};
pub use nonlinearity::Nonlinearity;
pub use precision::Precision;
pub(crate) use report::KernelInfo;
pub use report::Report;
pub use routing::Routing;
