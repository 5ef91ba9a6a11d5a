//! Ordinary code under the emulator, and the state that a trap must leave alone.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use std::arch::asm;
use std::collections::BTreeMap;
use std::hint::black_box;

use amx_emu::Machine;

/// Allocation, formatting, floats, string instructions and unwinding.
fn workload() -> (String, bool) {
    let roots: BTreeMap<_, _> =
        (0..300).map(|i| (i * 7919 % 301, f64::from(black_box(i)).sqrt().sin())).collect();
    let unwound = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err();
    (format!("{roots:?}").repeat(3), unwound)
}

#[test]
fn ordinary_code_gives_the_same_result() {
    let (expected, mut count) = (workload(), 0);
    // SAFETY: the observer only counts.
    let actual = unsafe { amx_emu::trace(&mut Machine::default(), &mut |_| count += 1, workload) };
    assert_eq!(actual, expected);
    assert!(count > 100_000);
}

#[test]
fn a_trace_has_each_access() {
    let (words, mut seen) = ([0_u64; 4], 0);
    let address = words.as_ptr() as u64 + 8;
    let mut observer = |executed: &amx_emu::Executed<'_>| {
        seen += usize::from(
            executed.load.is_some_and(|load| (load.address, load.bytes) == (address, 16)),
        );
    };
    // SAFETY: the observer only counts. The body reads two of the words into a declared register.
    unsafe {
        amx_emu::trace(&mut Machine::default(), &mut observer, || {
            asm!(".rept 5", "movups xmm0, [{} + 8]", ".endr", in(reg) &words, out("xmm0") _);
        });
    }
    assert_eq!(seen, 5);
}

#[test]
fn a_trap_on_any_thread_keeps_flags_registers_and_the_red_zone() {
    amx_emu::install();
    let trap = |seed: u64| {
        let (carry, below): (u8, u64);
        let (mut general, mut vector) = (seed, seed as f64);
        // SAFETY: the emulator or the CPU executes `tilerelease`. The stack below is free to use.
        unsafe {
            asm!(
                "mov [rsp - 8], {general}", "stc", "tilerelease",
                // Long enough for the real CPU to take over again.
                ".rept 200", "lea {general}, [{general} + 1]", ".endr",
                "setc {carry}", "mov {below}, [rsp - 8]", "addsd {vector}, {vector}",
                general = inout(reg) general, vector = inout(xmm_reg) vector,
                carry = out(reg_byte) carry, below = out(reg) below,
            );
        }
        assert_eq!((general, vector, carry, below), (seed + 200, 2.0 * seed as f64, 1, seed));
    };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || (0..100).for_each(|round| trap(thread * 1000 + round)));
        }
    });
}
