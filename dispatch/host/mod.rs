//! What it takes to be a guest in someone else's process.

mod float_mode;
mod loading;
mod room;

pub use float_mode::in_default_float_mode;
pub(crate) use float_mode::in_host_float_mode;
pub(crate) use loading::stay_loaded;
pub(crate) use room::{
    ALLOCATION_BYTES, SMALL_ALLOCATIONS, check_room, has_addresses, thread_has_room,
};
