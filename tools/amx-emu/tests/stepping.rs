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
    // Only the emulator can give tiles to a machine that has none, or take them away.
    let has_tiles = || std::arch::x86_64::__cpuid_count(7, 0).edx >> 24 & 1 == 1;
    for has_amx in [false, true] {
        let machine = &mut Machine { has_amx, ..Machine::default() };
        assert_eq!(amx_emu::run(machine, || (workload(), has_tiles())), (workload(), has_amx));
    }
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
