//! The default executor and the process around it: affinity, idleness, `fork`, signal stacks.

#![cfg(target_os = "linux")]

mod common;

use std::time::{Duration, Instant};

use qgemm::{Executor, Format, Gemm, RayonExecutor};

use common::{Case, assert_same_bits, in_own_process, on_every_cpu, serial};

fn threaded_case() -> (Case, Gemm) {
    let gemm = Gemm::builder().executor(RayonExecutor::with_threads(4).unwrap()).build().unwrap();
    (Case::random(Format::Q4_0, [32, 512, 1024], 0), gemm)
}

#[test]
fn the_case_of_these_tests_is_worth_several_threads() {
    let (case, _) = threaded_case();
    on_every_cpu(|cpu| {
        assert!(cpu.on_threads(4).plan(case.m, &case.weights).unwrap().threads() > 1)
    });
}

#[test]
fn the_default_follows_the_affinity_mask() {
    if in_own_process("the_default_follows_the_affinity_mask", &[]) {
        // SAFETY: a zeroed `cpu_set_t` is the empty set, and the call gets its true size.
        let status = unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set)
        };
        assert_eq!(status, 0);
        assert_eq!(RayonExecutor::new().workers(), 1);
    }
}

#[test]
fn an_idle_pool_sleeps() {
    if !in_own_process("an_idle_pool_sleeps", &[]) {
        return;
    }
    let (case, gemm) = threaded_case();
    case.run(&gemm);
    let sleepers = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let stats = tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("stat")));
        stats.flatten().filter(|stat| stat.contains("(qgemm-") && stat.contains(") S ")).count()
    };
    let start = Instant::now();
    while sleepers() < 3 {
        assert!(start.elapsed() < Duration::from_secs(30), "the workers never went to sleep");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_pools_threads_end_with_it() {
    if in_own_process("a_pools_threads_end_with_it", &[]) {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let (before, (case, gemm)) = (threads(), threaded_case());
        case.run(&gemm);
        assert_eq!(threads(), before + 3);
        drop(gemm);
        let start = Instant::now();
        while threads() > before {
            assert!(start.elapsed() < Duration::from_secs(30), "the workers never ended");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn every_executor_works_after_fork() {
    if !in_own_process("every_executor_works_after_fork", &[]) {
        return;
    }
    let (case, own_pool) = threaded_case();
    let gemms = [serial(), Gemm::new(), own_pool];
    let expected = gemms.each_ref().map(|gemm| case.run(gemm));
    let mut status = -1;
    // SAFETY: the other threads are idle, and the child leaves without returning.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(i32::from(gemms.each_ref().map(|gemm| case.run(gemm)) != expected));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn a_small_signal_stack_is_no_obstacle() {
    if in_own_process("a_small_signal_stack_is_no_obstacle", &[]) {
        let memory = vec![0_u8; 8 << 10].leak();
        let stack =
            libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
        // SAFETY: the stack's memory is leaked, so it outlives the thread.
        assert_eq!(unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) }, 0);
        let (case, gemm) = threaded_case();
        assert_same_bits(&case.run(&gemm), &case.run(&serial()), &case);
    }
}
