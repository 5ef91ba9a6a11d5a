//! Memory nodes: which the process uses, which one a thread is on, and placing pages on them.
//!
//! A node is known by its *rank* among those in use. Any call that Linux refuses leaves memory
//! as it would have been.

use std::ffi::{c_int, c_ulong};
use std::sync::OnceLock;
use std::{fs, mem, ptr};

use super::{SMALL_ALLOCATIONS, has_room};

/// A bit for each node. Linux has at most 1,024.
type Mask = [c_ulong; 1024 / WORD_BITS];

const WORD_BITS: usize = c_ulong::BITS as usize;

/// Linux takes one more than the bits of a mask.
const MASK_LIMIT: c_ulong = 1024 + 1;

const MPOL_F_MEMS_ALLOWED: c_ulong = 4;

/// Those with memory that the process may use, and with a CPU that the first caller may run on.
/// It is empty if there is only one.
fn in_use() -> &'static [usize] {
    static NODES: OnceLock<Vec<usize>> = OnceLock::new();
    if NODES.get().is_none() && !has_room(2 * SMALL_ALLOCATIONS) {
        return &[];
    }
    NODES.get_or_init(|| find().filter(|nodes| nodes.len() > 1).unwrap_or_default())
}

fn find() -> Option<Vec<usize>> {
    let (_, allowed) = policy(MPOL_F_MEMS_ALLOWED)?;
    let nodes = (0..1024).filter(|node| allowed[node / WORD_BITS] >> (node % WORD_BITS) & 1 == 1);
    nodes.clone().nth(1)?;
    // SAFETY: zeros are an empty set, and the call writes no more than its size.
    let cpus = unsafe {
        let mut cpus: libc::cpu_set_t = mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&cpus), &mut cpus) == 0).then_some(cpus)?
    };
    // SAFETY: the number is within the set.
    let may_run_on =
        |cpu: usize| cpu < 8 * size_of_val(&cpus) && unsafe { libc::CPU_ISSET(cpu, &cpus) };
    let has_our_cpu = |node: &usize| {
        let list = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"));
        list.is_ok_and(|list| listed(&list).any(may_run_on))
    };
    Some(nodes.filter(has_our_cpu).collect())
}

/// The numbers in a list such as `0-3,8`.
fn listed(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

/// The calling thread's mode and nodes, or what else the `flags` ask for.
fn policy(flags: c_ulong) -> Option<(c_int, Mask)> {
    let (mut mode, mut mask): (c_int, Mask) = Default::default();
    // SAFETY: it writes an int, and a mask of the length that it is told.
    let status = unsafe {
        let (mode, mask) = (&raw mut mode, mask.as_mut_ptr());
        libc::syscall(libc::SYS_get_mempolicy, mode, mask, MASK_LIMIT, ptr::null::<u8>(), flags)
    };
    (status == 0).then_some((mode, mask))
}

/// How many nodes new weights are to be spread over. It is one if the process has its own policy.
pub(super) fn to_spread_over() -> usize {
    let is_default = || policy(0).is_some_and(|(mode, _)| mode == libc::MPOL_DEFAULT);
    if !in_use().is_empty() && is_default() { in_use().len() } else { 1 }
}

/// Asks that these whole pages come from one node when they are first written. If that is full,
/// they come from another. Returns whether Linux agreed.
pub(super) fn prefer(rank: usize, pages: &mut [u8]) -> bool {
    let (node, mut mask) = (in_use()[rank], Mask::default());
    mask[node / WORD_BITS] = 1 << (node % WORD_BITS);
    // SAFETY: it reads the mask, and changes no page's content.
    unsafe {
        let (start, len, mode) = (pages.as_mut_ptr(), pages.len(), libc::MPOL_PREFERRED as c_ulong);
        libc::syscall(libc::SYS_mbind, start, len, mode, mask.as_ptr(), MASK_LIMIT, 0_usize) == 0
    }
}

/// The rank of the node that this thread is on now, if that is in use.
pub(crate) fn current_node() -> Option<usize> {
    let (mut node, none) = (0_u32, ptr::null_mut::<u32>());
    // SAFETY: it writes one number.
    let status = unsafe { libc::syscall(libc::SYS_getcpu, none, &raw mut node, none) };
    in_use().iter().position(|&id| status == 0 && id == node as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_cpus_are_read_as_linux_writes_them() {
        assert!(listed("0-2,8,10-11\n").eq([0, 1, 2, 8, 10, 11]));
        assert_eq!(listed("\n").count(), 0);
    }
}
