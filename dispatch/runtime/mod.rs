//! The threads and the memory that tasks run on.

pub(crate) mod counter;
mod executor;
mod jobs;
mod pipelines;
mod pool;
mod queue;
mod rayon;
mod scratch;
mod tiles;

pub use executor::{Executor, SerialExecutor};
pub use jobs::DESK_TICKETS;
pub(crate) use pipelines::{Pipelines, Turn};
pub(crate) use pool::Pool;
pub(crate) use queue::TaskQueue;
pub(crate) use scratch::{Memory, Scratch, ScratchPool, WorkerScratch};
pub(crate) use tiles::{Tile, TileQueue};

pub use self::rayon::RayonExecutor;
