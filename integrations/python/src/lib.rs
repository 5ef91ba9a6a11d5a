//! The module `qgemm._native`. `qgemm/_native.pyi` has its types.

mod array;
mod attention;
mod dlpack;
mod dtype;
mod error;
mod gemm;
mod model;
mod profile;
mod quantize;
mod source;
mod threads;
mod weights;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::gemm::Gemm;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::profile::{Recorder, Recording, is_available, mark, range_pop, range_push};
    #[pymodule_export]
    use crate::weights::{Weights, stack};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
