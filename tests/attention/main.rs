//! Attention, its two products by themselves, and writing its cache.

mod arguments;
mod cache;
mod case;
#[path = "../common/mod.rs"]
mod common;
mod kernels;
mod products;

#[cfg(unix)]
#[global_allocator]
static ALLOCATOR: common::GuardingAllocator = common::GuardingAllocator;
