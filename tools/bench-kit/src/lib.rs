//! What `gemm-bench` and `peers` share, so that they measure in the same way.

pub mod ceiling;
pub mod data;
pub mod timing;
