//! What Linux can say about memory, and do with it. `other.rs` stands in on other systems.

mod limits;
mod pages;

pub use limits::{available_memory, has_addresses_to_spare, locked_memory};
#[cfg(test)]
pub use pages::tests;
pub use pages::{Source, discard, lock, map_again, trim_heap, unlock};
