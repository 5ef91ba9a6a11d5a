//! Where weights and tasks go on two memory nodes. `tools/scripts/test_nodes.sh` runs each of these
//! in a process of its own, in a guest that has CPU 0 on node 0, and CPU 1 on a small node 1.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod common;

use std::ops::Range;
use std::sync::Barrier;
use std::{fs, ptr, slice, thread};

use common::{Case, assert_same_bits, serial};
use qgemm::{Executor, Format, Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, Routing};

const PAGE: usize = 4096;
const K: usize = PAGE / size_of::<f32>();
const SMALL_NODE_BYTES: usize = 128 << 20;

/// The node of each page that starts in `range`.
fn nodes_of(range: Range<*const u8>) -> Vec<i32> {
    let pages: Vec<_> =
        (range.start.addr().next_multiple_of(PAGE)..range.end.addr()).step_by(PAGE).collect();
    let (mut nodes, none) = (vec![-1; pages.len()], ptr::null::<i32>());
    // SAFETY: without nodes to move them to, it only writes a number for each page.
    let status = unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            0,
            pages.len(),
            pages.as_ptr(),
            none,
            nodes.as_mut_ptr(),
            0,
        )
    };
    assert!(status == 0 && nodes.iter().all(|node| (0..2).contains(node)), "{nodes:?}");
    nodes
}

/// The share of `nodes` that are 0 in the first half, or 1 in the second.
fn in_halves(nodes: &[i32]) -> f64 {
    let is_home = |&(index, &node): &(usize, &i32)| node == i32::from(2 * index >= nodes.len());
    nodes.iter().enumerate().filter(is_home).count() as f64 / nodes.len() as f64
}

fn run_on(cpus: &[usize]) {
    // SAFETY: zeros are an empty set, and the call only reads it.
    unsafe {
        let mut set = std::mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// Floats whose pages come from the node of the thread that first reads or writes them.
fn untouched(len: usize) -> &'static mut [f32] {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, holds zeros, and is never unmapped.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), 4 * len, access, kind, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        slice::from_raw_parts_mut(start.cast(), len)
    }
}

fn nodes_of_floats(values: &[f32]) -> Vec<i32> {
    nodes_of(bytemuck::cast_slice(values).as_ptr_range())
}

/// Worker 0 is on node 1 and worker 1 on node 0, so that their numbers cannot give the right answer.
struct Crossed;

impl Executor for Crossed {
    fn workers(&self) -> usize {
        2
    }

    fn run(&self, _: usize, job: &(dyn Fn(usize) + Sync)) {
        let start = &Barrier::new(2);
        thread::scope(|scope| {
            for worker in 0..2 {
                scope.spawn(move || (run_on(&[1 - worker]), start.wait(), job(worker)));
            }
        });
    }
}

fn zeros(n: usize) -> PackedWeights {
    PackedWeights::from_blocks(Format::Q8_0, &vec![0; n * K / 32 * 34], n, K).unwrap()
}

/// Packs on CPU 0, checks a product, and gives the node of each page.
fn pack_and_multiply() -> Vec<i32> {
    let case = Case::random(Format::Q8_0, [1, 8192, K], 0);
    let blocks = case.blocks();
    let borrowed = qgemm::Weights::borrow_blocks(Format::Q8_0, &blocks, 8192, K).unwrap();
    let (x, mut y) = (MatRef::new(&case.x, 1, K).unwrap(), vec![0.0; 8192]);
    serial().matmul(x, &borrowed, MatMut::new(&mut y, 1, 8192).unwrap()).unwrap();
    assert_same_bits(&case.run(&Gemm::new()), &y, "packed");
    nodes_of(case.weights.as_ptr_range())
}

#[test]
#[ignore = "it needs the guest"]
fn each_node_has_half_of_a_matrix() {
    assert!(in_halves(&pack_and_multiply()) > 0.999);
}

#[test]
#[ignore = "it needs the guest"]
fn a_worker_multiplies_its_own_nodes_panels() {
    let (n, gemm) = (32 * K, Gemm::builder().executor(Crossed).build().unwrap());
    let weights = zeros(n);
    let share = |_| {
        let (x, y) = (MatRef::new(&[1.0; K], 1, K).unwrap(), untouched(n));
        gemm.matmul(x, &weights, MatMut::new(y, 1, n).unwrap()).unwrap();
        in_halves(&nodes_of_floats(y))
    };
    // The faster worker takes a few of the other's tasks at the end.
    assert!((0..10).map(share).sum::<f64>() > 7.5);
}

#[test]
#[ignore = "it needs the guest"]
fn an_expert_lies_on_one_node_and_is_multiplied_there() {
    let (count, n, gemm) = (32, 1024, Gemm::builder().executor(Crossed).build().unwrap());
    let blocks = vec![0; count * n * K / 32 * 34];
    let experts = gemm.pack_stacked_blocks(Format::Q8_0, &blocks, count, n, K).unwrap();
    let homes = experts.iter().map(|expert| nodes_of(expert.as_ptr_range()));
    assert!(in_halves(&homes.flatten().collect::<Vec<_>>()) > 0.999);
    let ids = Vec::from_iter(0..count as u32);
    let share = |_| {
        // Each expert has a page of X.
        let (x, mut y) = (untouched(count * K), vec![0.0_f32; count * n]);
        let (routing, y) =
            (Routing::new(MatRef::new(&ids, count, 1).unwrap()), MatMut::new(&mut y, count, n));
        let rows = MatRef::new(x, count, K).unwrap();
        gemm.matmul_experts(rows, &experts, routing, y.unwrap(), MatmulOptions::new()).unwrap();
        in_halves(&nodes_of_floats(x))
    };
    assert!((0..10).map(share).sum::<f64>() > 7.5);
}

#[test]
#[ignore = "it needs the guest"]
fn the_policy_of_the_process_wins() {
    // SAFETY: it only reads the mask.
    let status = unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &2_u64, 64) };
    assert!(status == 0 && pack_and_multiply().iter().all(|&node| node == 1));
}

#[test]
#[ignore = "it needs the guest"]
fn a_process_on_one_nodes_cpus_keeps_its_weights_there() {
    run_on(&[1]);
    assert!(pack_and_multiply().iter().all(|&node| node == 1));
}

#[test]
#[ignore = "it needs the guest"]
fn a_full_node_leaves_the_rest_to_the_other() {
    let weights = zeros(3 * SMALL_NODE_BYTES / K);
    let nodes = nodes_of(weights.as_ptr_range());
    assert!((0.55..0.9).contains(&in_halves(&nodes)), "{}", in_halves(&nodes));
}

#[test]
#[ignore = "it needs the guest"]
fn a_node_that_has_become_forbidden_gives_ordinary_memory() {
    drop(zeros(8192));
    fs::create_dir("/sys/fs/cgroup/first").unwrap();
    fs::write("/sys/fs/cgroup/first/cpuset.mems", "0").unwrap();
    fs::write("/sys/fs/cgroup/first/cgroup.procs", "0").unwrap();
    assert!(pack_and_multiply().iter().all(|&node| node == 0));
}

#[test]
#[ignore = "it needs the guest"]
fn a_node_whose_cpus_are_offline_is_not_used() {
    let set_online = |state| fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
    set_online("0");
    let nodes = pack_and_multiply();
    set_online("1");
    assert!(nodes.iter().all(|&node| node == 0));
}

#[test]
#[ignore = "it needs the guest"]
fn a_sandbox_that_refuses_the_calls_gives_ordinary_memory() {
    // Both nodes are found first, so that placing is tried.
    drop(zeros(8192));
    run_on(&[0]);
    let step = |code: u32, jt, k: u32| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let is_call = |call: i64, skip| step(libc::BPF_JMP | libc::BPF_JEQ, skip, call as u32);
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_ABS, 0, 0),
        is_call(libc::SYS_mbind, 2),
        is_call(libc::SYS_getcpu, 1),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: it copies the filter, which binds only this thread and those that it starts.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }, 0);
    assert!(pack_and_multiply().iter().all(|&node| node == 0));
}
