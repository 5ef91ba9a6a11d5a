//! Ranges, and all that watches them.

#[path = "../common/mod.rs"]
mod common;

mod bridge;
mod journal;
mod nesting;
mod observers;
mod recorder;
mod summary;
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod vtune;

use std::sync::{Mutex, MutexGuard, PoisonError};

use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions};

use common::Case;

const AWKWARD_NAMES: [&str; 6] = [
    "",
    "nul\0inside",
    "\"quoted\" \\ \\u0041",
    "two\nlines\t\u{1b}[2J",
    "%s%n",
    "层 🦀 \u{2028}é",
];

/// Observers hear the whole process, so tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn small() -> Case {
    Case::random(Format::Q4_0, [2, 16, 64], 0)
}

/// Many tasks for four workers, but X is prepared by the caller alone.
fn wide() -> Case {
    Case::random(Format::Q4_0, [2, 4096, 1024], 0)
}

fn run_labelled(case: &Case, gemm: &Gemm, label: &str) -> Vec<f32> {
    let (m, n, k) = (case.m, case.weights.n(), case.weights.k());
    let mut y = vec![f32::NAN; m * n];
    let (x, out) = (MatRef::new(&case.x, m, k).unwrap(), MatMut::new(&mut y, m, n).unwrap());
    gemm.matmul_with(x, &case.weights, out, MatmulOptions::new().label(label)).unwrap();
    y
}
