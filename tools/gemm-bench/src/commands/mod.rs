//! One file for each command.

mod attention;
mod demo;
mod info;
mod matmul;
mod model;
mod run;
mod verify;

pub use attention::attention;
pub use demo::demo;
pub use info::info;
pub use matmul::matmul;
pub use model::model;
pub use run::run;
pub use verify::verify;
