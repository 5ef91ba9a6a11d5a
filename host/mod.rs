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
    ALLOCATION_BYTES, SMALL_ALLOCATIONS, available_cpus, has_room, start_once_with_room,
};
pub(crate) use sync::{CachePadded, lock};
#[cfg(target_os = "linux")]
pub(crate) use {nodes::current_node, pages::Pages};

/// Elsewhere, weights are never spread over memory nodes.
#[cfg(not(target_os = "linux"))]
pub(crate) fn current_node() -> Option<usize> {
    None
}

/// Whether the system would map so many bytes, in the several mappings that a thread takes. The
/// allocator might answer from memory that it already holds, which is of no use for a stack.
pub(crate) fn has_addresses(bytes: usize) -> bool {
    #[cfg(target_os = "linux")]
    return Pages::can_map(bytes, 16);
    #[cfg(not(target_os = "linux"))]
    return has_room(bytes);
}
