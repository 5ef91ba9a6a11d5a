//! What it takes to be a guest in someone else's process.

mod float_mode;
mod loading;
#[cfg(target_os = "linux")]
mod pages;
mod room;
mod sync;

pub use float_mode::in_default_float_mode;
pub(crate) use float_mode::in_host_float_mode;
pub(crate) use loading::stay_loaded;
#[cfg(target_os = "linux")]
pub(crate) use pages::Pages;
pub(crate) use room::{
    ALLOCATION_BYTES, SMALL_ALLOCATIONS, available_cpus, has_addresses, has_room,
    start_once_with_room,
};
pub(crate) use sync::{CachePadded, lock};
