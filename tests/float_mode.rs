//! Products under a floating-point mode that other code in the process has set.

#![cfg(target_arch = "x86_64")]

mod common;

use std::arch::asm;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use qgemm::{Format, Gemm, in_default_float_mode};

use common::{Case, assert_same_bits, on_every_cpu, serial};

const DEFAULT: u32 = 0x1f80;

/// Rounding down, up and to zero; flushing results and operands; and every trap but inexact's.
const MODES: [u32; 5] = [0x3f80, 0x5f80, 0x7f80, 0x9fc0, 0x1000];

/// MXCSR without its flags.
fn mode() -> u32 {
    let mut bits = 0_u32;
    // SAFETY: it writes the four bytes of `bits`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits) };
    bits & !0x3f
}

fn set_mode(bits: u32) {
    // SAFETY: the tests do no arithmetic of their own until the default is back.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &bits) };
}

/// Its rows are ordinary, subnormal and infinite.
fn case() -> Case {
    let mut case = Case::random(Format::Q8_0, [12, 256, 512], 0);
    case.x[512..1024].iter_mut().for_each(|value| *value *= 1e-39);
    case.x[1024] = f32::INFINITY;
    case
}

/// The product that a caller in the mode `before` gets, and the mode that it is left in.
fn run_in(before: u32, case: &Case, gemm: &Gemm) -> (Vec<f32>, u32) {
    set_mode(before);
    let (y, after) = (case.run(gemm), mode());
    set_mode(DEFAULT);
    (y, after)
}

#[test]
fn the_callers_mode_and_its_threads_change_no_bit_and_are_kept() {
    let case = case();
    let expected = case.run(&serial());
    on_every_cpu(|cpu| {
        for host in MODES {
            let fresh_threads = cpu.custom(move |workers, job| {
                assert_eq!(mode(), host, "the executor's own code");
                std::thread::scope(|scope| {
                    for worker in 0..workers {
                        scope.spawn(move || {
                            set_mode(host);
                            job(worker);
                            assert_eq!(mode(), host, "a worker afterwards");
                        });
                    }
                });
            });
            assert!(fresh_threads.plan(case.m, &case.weights).unwrap().threads() > 1);
            for gemm in [cpu.serial(), cpu.on_threads(2), fresh_threads] {
                let (y, after) = run_in(host, &case, &gemm);
                assert_same_bits(&y, &expected, format_args!("in {host:#x}"));
                assert_eq!(after, host);
            }
        }
    });
}

#[test]
fn an_executor_may_change_the_callers_mode_for_good() {
    let case = case();
    let expected = case.run(&serial());
    on_every_cpu(|cpu| {
        let (y, after) = run_in(DEFAULT, &case, &cpu.custom(|_, _| set_mode(MODES[1])));
        assert_same_bits(&y, &expected, "rounding up");
        assert_eq!(after, MODES[1]);
    });
}

#[test]
fn the_mode_comes_back_after_nested_calls_and_after_a_panic() {
    set_mode(MODES[3]);
    let inside = in_default_float_mode(|| [in_default_float_mode(mode), mode()]);
    let between = mode();
    let panic = || in_default_float_mode(|| resume_unwind(Box::new(())));
    let has_panicked = catch_unwind::<_, ()>(AssertUnwindSafe(panic)).is_err();
    let after = mode();
    set_mode(DEFAULT);
    assert!(has_panicked);
    assert_eq!((inside, between, after), ([DEFAULT; 2], MODES[3], MODES[3]));
}

#[test]
fn a_host_that_is_called_back_may_change_the_mode_and_call_again() {
    set_mode(MODES[3]);
    let inside = in_default_float_mode(|| {
        set_mode(MODES[1]);
        [in_default_float_mode(mode), mode()]
    });
    let after = mode();
    set_mode(DEFAULT);
    assert_eq!((inside, after), ([DEFAULT, MODES[1]], MODES[3]));
}
