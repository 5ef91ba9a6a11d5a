//! One file for each command.

mod demo;
mod info;
mod matmul;
mod model;
mod run;
mod verify;

pub use demo::demo;
pub use info::info;
pub use matmul::matmul;
pub use model::model;
pub use run::run;
pub use verify::verify;
