//! Everything between a checked call and a kernel: detection, selection, blocking and threads.

mod buffer;
mod crew;
mod detect;
mod driver;
mod executor;
mod parts;
mod plan;
mod rayon;
mod scratch;
mod select;
pub(crate) mod table;

pub use self::rayon::RayonExecutor;
pub(crate) use buffer::Buffer;
pub(crate) use detect::cpu;
pub(crate) use driver::{Product, run};
pub use executor::{Executor, SerialExecutor};
pub(crate) use plan::Plan;
pub(crate) use scratch::ScratchPool;
pub(crate) use select::{Obstacle, Selector, check_backend};
