//! Everything between a checked call and a kernel: detection, selection, blocking, threads, ranges.

mod apart;
mod buffer;
mod call;
pub(crate) mod ceiling;
mod crew;
pub(crate) mod dealer;
mod detect;
mod driver;
mod executor;
pub(crate) mod host;
mod mixture;
#[cfg(target_os = "linux")]
mod pages;
mod parts;
mod plan;
mod pool;
pub(crate) mod profile;
mod rayon;
mod schedule;
mod scratch;
mod select;
#[cfg(all(target_arch = "x86_64", feature = "lane-model"))]
pub(crate) mod simulated;
mod start_amx;
pub(crate) mod stopwatch;
pub(crate) mod table;

pub use self::rayon::RayonExecutor;
pub(crate) use buffer::Buffer;
pub(crate) use call::Call;
pub use executor::{Executor, SerialExecutor};
pub(crate) use plan::workers;
pub(crate) use scratch::ScratchPool;
pub(crate) use select::{Obstacle, Selector, check_backend, features_up_to};
pub(crate) use start_amx::{cpu, start_amx};
