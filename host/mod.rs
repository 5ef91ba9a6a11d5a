//! What it takes to be a guest in someone else's process.

mod float_mode;
mod loading;
#[cfg(target_os = "linux")]
mod nodes;
#[cfg(target_os = "linux")]
mod pages;
mod room;
mod sync;

pub use float_mode::in_default_float_mode;
pub(crate) use float_mode::in_host_float_mode;
pub(crate) use loading::stay_loaded;
pub(crate) use room::{
    ALLOCATION_BYTES, SMALL_ALLOCATIONS, available_cpus, has_addresses, has_room,
    start_once_with_room,
};
pub(crate) use sync::{CachePadded, lock};
#[cfg(target_os = "linux")]
pub(crate) use {nodes::current_node, pages::Pages};

/// Elsewhere, weights are never spread over memory nodes.
#[cfg(not(target_os = "linux"))]
pub(crate) fn current_node() -> Option<usize> {
    None
}
