//! Systems that are not Linux. Weights are always packed there, as ggml's own repacking does.

use std::io;
use std::ops::Range;

pub fn available_memory() -> usize {
    usize::MAX
}

pub fn has_addresses_to_spare() -> bool {
    true
}

pub fn locked_memory() -> usize {
    0
}

pub fn lock(_: Range<*const u8>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn unlock(_: Range<*const u8>) {}

pub fn discard(_: &mut [u8]) {}

pub struct Source;

impl Source {
    pub fn of(_: &[u8]) -> Option<Self> {
        None
    }

    pub fn release(&self, _unlocks: bool) {}
}

pub fn map_again(_: &[u8]) -> Option<memmap2::MmapMut> {
    None
}

pub fn trim_heap() {}
