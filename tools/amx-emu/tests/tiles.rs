//! The tile instructions against the specification: results, and every fault.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use std::arch::asm;
use std::array::from_fn;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use amx_emu::Machine;
use libc::{SIGILL, SIGSEGV};

type Config = [u8; 64];
type Tile = [[u32; 16]; 16];

/// Palette 1, with these rows and bytes in the first tiles.
fn config(shapes: &[(u8, u8)]) -> Config {
    let mut config = [0; 64];
    config[0] = 1;
    for (tile, &(rows, bytes)) in shapes.iter().enumerate() {
        (config[48 + tile], config[16 + 2 * tile]) = (rows, bytes);
    }
    config
}

fn whole() -> Config {
    config(&[(16, 64); 3])
}

fn with(mut config: Config, index: usize, byte: u8) -> Config {
    config[index] = byte;
    config
}

fn granted() -> Machine {
    Machine { requests: 1, ..Machine::default() }
}

/// Loads `$config`, executes the lines with three tiles in memory at `rdi`, and returns the first.
macro_rules! execute {
    ($config:expr, $tiles:expr, $($line:literal),*) => {{
        let (config, mut tiles): (Config, [Tile; 3]) = ($config, $tiles);
        // SAFETY: the emulator executes the instructions, which stay inside these operands.
        unsafe {
            asm!("ldtilecfg [rdx]", $($line,)* in("rdx") &config, in("rdi") &raw mut tiles, in("rsi") 64_usize);
        }
        tiles[0]
    }};
}

/// The first tile plus the product of the other two.
macro_rules! product {
    ($instruction:literal, $config:expr, $tiles:expr) => {
        amx_emu::run(&mut granted(), || {
            execute!(
                $config,
                $tiles,
                "tileloadd tmm0, [rdi + rsi]",
                "tileloadd tmm1, [rdi + rsi + 1024]",
                "tileloaddt1 tmm2, [rdi + rsi + 2048]",
                $instruction,
                "tilestored [rdi + rsi], tmm0"
            )
        })
    };
}

fn filled(elements: [u32; 3]) -> [Tile; 3] {
    elements.map(|element| [[element; 16]; 16])
}

#[test]
fn bytes_have_the_signs_of_the_mnemonic_and_sums_wrap() {
    let tiles = filled([i32::MAX as u32, 0xffff_ffff, 0x8080_8080]);
    let products = [
        (product!("tdpbssd tmm0, tmm1, tmm2", whole(), tiles), 128),
        (product!("tdpbsud tmm0, tmm1, tmm2", whole(), tiles), -128),
        (product!("tdpbusd tmm0, tmm1, tmm2", whole(), tiles), 255 * -128),
        (product!("tdpbuud tmm0, tmm1, tmm2", whole(), tiles), 255 * 128),
    ];
    for (sums, term) in products {
        assert_eq!(sums, [[i32::MAX.wrapping_add(64 * term) as u32; 16]; 16]);
    }
}

#[test]
fn a_product_pairs_elements_of_a_with_rows_of_b_and_touches_only_its_shape() {
    let tiles =
        from_fn(|t| from_fn(|r| from_fn(|c| (t * 256 + r * 16 + c + 1) as u32 * 0x0012_3457)));
    let sums = product!("tdpbuud tmm0, tmm1, tmm2", config(&[(3, 20), (3, 8), (2, 20)]), tiles);
    let byte = |element: u32, index: usize| u32::from(element.to_le_bytes()[index]);
    let expected: Tile = from_fn(|row| {
        from_fn(|column| {
            let term =
                |k: usize| byte(tiles[1][row][k / 4], k % 4) * byte(tiles[2][k / 4][column], k % 4);
            tiles[0][row][column] + if row < 3 && column < 5 { (0..8).map(term).sum() } else { 0 }
        })
    });
    assert_eq!(sums, expected);
}

#[test]
fn bf16_sums_even_and_odd_products_apart_and_has_no_subnormals() {
    let pair = |even: f32, odd: f32| even.to_bits() >> 16 | odd.to_bits() & 0xffff_0000;
    let sum = |start: f32, a: [u32; 2], b: [u32; 2]| {
        let mut tiles = filled([start.to_bits(), 0, 0]);
        [tiles[1][0][0], tiles[1][0][1], tiles[2][0][0], tiles[2][1][0]] = [a[0], a[1], b[0], b[1]];
        f32::from_bits(product!("tdpbf16ps tmm0, tmm1, tmm2", whole(), tiles)[0][0])
    };
    let (ones, large, tiny) = ([pair(1.0, 1.0); 2], 2_f32.powi(24), f32::MIN_POSITIVE);
    assert_eq!(
        sum(0.5, [pair(2.0, 3.0), pair(-1.0, 5.0)], [pair(7.0, 11.0), pair(13.0, 17.0)]),
        119.5
    );
    // In one chain, or from the start value on, each 1 would be lost.
    assert_eq!(sum(0.0, [pair(large, 1.0), pair(0.0, 1.0)], ones), large + 2.0);
    assert_eq!(sum(large, [pair(1.0, 0.0), pair(1.0, 0.0)], ones), large + 2.0);
    assert_eq!(sum(0.0, [pair(tiny / 2.0, 0.0), 0], [pair(large, 0.0), 0]), 0.0);
    assert_eq!(sum(0.0, [pair(tiny, 0.0), 0], [pair(0.5, 0.0), 0]), 0.0);
    assert_eq!(sum(tiny / 2.0, [pair(tiny, 0.0), 0], ones), tiny);
}

#[test]
fn bf16_neither_obeys_nor_changes_mxcsr() {
    const TOWARD_ZERO: u32 = 0x7f80;
    // 2²⁴ + 3 lies halfway between two floats, and the even one is further from zero.
    let mut tiles = filled([2_f32.powi(24).to_bits(), 0, 0]);
    [tiles[1][0][0], tiles[2][0][0]] = [3_f32, 1.0].map(|value| value.to_bits() >> 16);
    tiles[0][1][0] = TOWARD_ZERO;
    let sums = amx_emu::run(&mut granted(), || {
        execute!(
            whole(),
            tiles,
            "tileloadd tmm0, [rdi + rsi]",
            "tileloadd tmm1, [rdi + rsi + 1024]",
            "tileloadd tmm2, [rdi + rsi + 2048]",
            "stmxcsr [rdi + 1024]",
            "ldmxcsr [rdi + 64]",
            "tdpbf16ps tmm0, tmm1, tmm2",
            "tilestored [rdi + rsi], tmm0",
            "stmxcsr [rdi + 4]",
            "ldmxcsr [rdi + 1024]"
        )
    });
    assert_eq!((f32::from_bits(sums[0][0]), sums[0][1]), (2_f32.powi(24) + 4.0, TOWARD_ZERO));
}

#[test]
fn a_configuration_clears_the_tiles_and_a_store_resumes_at_its_start_row() {
    let (cleared, resumed) = amx_emu::run(&mut granted(), || {
        let tiles = filled([7; 3]);
        let reloaded = execute!(
            whole(),
            tiles,
            "tileloadd tmm0, [rdi + rsi]",
            "ldtilecfg [rdx]",
            "tilestored [rdi + rsi], tmm0"
        );
        (reloaded, execute!(with(whole(), 1, 9), tiles, "tilestored [rdi + rsi], tmm0"))
    });
    assert_eq!(cleared, [[0; 16]; 16]);
    assert_eq!(resumed.map(|row| row[0]), from_fn(|row| if row < 9 { 7 } else { 0 }));
}

/// Something that faults, the signal, and part of the reason.
type Fault = (Box<dyn Fn()>, i32, &'static str);

fn faults() -> Vec<Fault> {
    macro_rules! fault {
        ($signal:expr, $reason:literal, $config:expr $(, $line:literal)*) => {
            fault!(@ granted(), $signal, $reason, $config $(, $line)*)
        };
        (@ $machine:expr, $signal:expr, $reason:literal, $config:expr $(, $line:literal)*) => {{
            let run = move || _ = amx_emu::run(&mut $machine, || execute!($config, filled([0; 3]), $($line),*));
            (Box::new(run) as Box<dyn Fn()>, $signal, $reason)
        }};
    }
    let fits = |c, a, b| config(&[c, a, b]);
    let mut faults = vec![
        fault!(SIGSEGV, "palette", with(whole(), 0, 2)),
        fault!(SIGSEGV, "too large", config(&[(17, 64)])),
        fault!(SIGSEGV, "too large", config(&[(16, 68)])),
        fault!(SIGSEGV, "too large", with(whole(), 17, 1)),
        fault!(SIGSEGV, "half empty", config(&[(0, 64)])),
        fault!(SIGSEGV, "half empty", config(&[(16, 0)])),
        fault!(SIGILL, "not configured", [0; 64], "tilezero tmm0"),
        fault!(SIGILL, "not configured", whole(), "tilerelease", "tileloadd tmm0, [rdi + rsi]"),
        fault!(SIGILL, "is empty", whole(), "tilezero tmm3"),
        fault!(SIGILL, "is empty", whole(), "tilestored [rdi + rsi], tmm7"),
        fault!(SIGILL, "is empty", whole(), "tdpbssd tmm0, tmm1, tmm3"),
        fault!(SIGILL, "whole elements", config(&[(16, 62)]), "tileloadd tmm0, [rdi + rsi]"),
        fault!(SIGILL, "whole elements", config(&[(16, 62)]), "tilestored [rdi + rsi], tmm0"),
        fault!(SIGILL, "whole elements", fits((1, 4), (1, 6), (1, 4)), "tdpbssd tmm0, tmm1, tmm2"),
        fault!(SIGILL, "start row", with(whole(), 1, 16), "tileloadd tmm0, [rdi + rsi]"),
        fault!(SIGILL, "do not fit", fits((2, 4), (1, 4), (1, 4)), "tdpbssd tmm0, tmm1, tmm2"),
        fault!(SIGILL, "do not fit", fits((1, 8), (1, 4), (1, 4)), "tdpbssd tmm0, tmm1, tmm2"),
        fault!(SIGILL, "do not fit", fits((1, 4), (1, 8), (1, 4)), "tdpbf16ps tmm0, tmm1, tmm2"),
        // `tdpbssd tmm0, tmm1, tmm1`, which no assembler or decoder accepts.
        fault!(SIGILL, "#UD", whole(), ".byte 0xc4, 0xe2, 0x73, 0x5e, 0xc1"),
        fault!(@ Machine::default(), SIGILL, "not granted", whole(), "tilezero tmm0"),
        fault!(@ Machine { enables_tiles: false, ..granted() }, SIGILL, "no tiles", whole()),
        fault!(@ Machine { has_amx_bf16: false, ..granted() }, SIGILL, "BF16", whole(), "tdpbf16ps tmm0, tmm1, tmm2"),
        // A stride that leads out of the address space. The real CPU reports this one.
        fault!(SIGSEGV, "", whole(), "shl rsi, 42", "tileloadd tmm0, [rdi + rsi]"),
    ];
    faults.extend(
        [2, 15, 32, 47, 56, 63].map(|index| fault!(SIGSEGV, "reserved", with(whole(), index, 1))),
    );
    let unknown = || {
        amx_emu::install();
        // SAFETY: it ends the process.
        unsafe { asm!("ud2") }
    };
    faults.push((Box::new(unknown), SIGILL, "this CPU refuses it"));
    let never_asked = || {
        amx_emu::install();
        execute!(whole(), filled([0; 3]), "tilezero tmm0");
    };
    // On a CPU with AMX, Linux reports this one.
    let reason = if amx_emu::host_has_amx() { "" } else { "not granted" };
    faults.push((Box::new(never_asked), SIGILL, reason));
    faults
}

#[test]
fn each_fault_ends_the_process_with_its_signal() {
    if let Ok(index) = std::env::var("FAULT") {
        // SAFETY: it only keeps this process from dumping core.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0_u64) };
        return faults()[index.parse::<usize>().unwrap()].0();
    }
    for (index, (_, signal, reason)) in faults().into_iter().enumerate() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.arg("each_fault").env("FAULT", index.to_string()).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.signal(), Some(signal), "fault {index}: {message}");
        assert!(message.contains(reason), "fault {index}: {message}");
    }
}
