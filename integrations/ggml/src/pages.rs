//! Gives the pages of packed weights' sources back to the system.

use std::ops::Range;

/// Less than this is not worth a look at the process's mappings.
const FEWEST_BYTES: usize = 128 << 10;

/// Frees the pages that lie wholly in `bytes`, whose content is then unspecified.
pub fn discard(bytes: &mut [u8]) {
    // SAFETY: the bytes are borrowed mutably, and any value is valid for them.
    unsafe { drop_pages(bytes.as_mut_ptr(), bytes.len()) };
}

/// llama.cpp maps the whole model before it hands out the first tensor. Without this, the process
/// would hold both that and the packed weights. The pages stay in the system's cache.
pub fn release_if_mapped_from_file(bytes: &[u8]) {
    let Range { start, end } = bytes.as_ptr_range();
    if bytes.len() >= FEWEST_BYTES && is_shared_and_read_only(start.addr()..end.addr()) {
        // SAFETY: the pages of a shared mapping come back, unchanged, when they are next read.
        unsafe { drop_pages(start.cast_mut(), bytes.len()) };
    }
}

fn is_shared_and_read_only(addresses: Range<usize>) -> bool {
    let holds_them = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        Some(rest.starts_with("r--s") && start? <= addresses.start && addresses.end <= end?)
    };
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    mappings.lines().any(|line| holds_them(line) == Some(true))
}

/// # Safety
///
/// The range must be mapped. If it is private, it may lose its content.
unsafe fn drop_pages(start: *mut u8, len: usize) {
    // SAFETY: it only reads a setting.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (first, end) = (start.addr().next_multiple_of(page), (start.addr() + len) / page * page);
    if first < end {
        // SAFETY: these pages lie inside the caller's range. A refusal does no harm.
        unsafe { libc::madvise(start.with_addr(first).cast(), end - first, libc::MADV_DONTNEED) };
    }
}
