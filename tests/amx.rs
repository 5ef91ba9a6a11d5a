//! Starting AMX, and sharing the tiles with other code. The library detects its machine once, so
//! each test is a process of its own, in which the emulator plays the machine.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod common;

use std::arch::asm;
use std::io::Write;
use std::sync::mpsc;

use amx_emu::Machine;
use qgemm::{
    Activations, Backend, Format, Gemm, GemmBuilder, MatMut, MatRef, Precision, SerialExecutor,
    Target, unstable,
};

use common::{Case, assert_same_bits, in_own_process, reference};

/// Whether this is the process for a test that needs the emulator's AVX-512.
fn is_emulated(name: &str, variables: &[(&str, &str)]) -> bool {
    if !amx_emu::runs_avx512() {
        // Written directly, because the test harness would swallow `eprintln!`.
        std::io::stderr().write_all(format!("skipped {name}: it needs AVX2\n").as_bytes()).unwrap();
        return false;
    }
    in_own_process(name, variables)
}

fn builder() -> GemmBuilder {
    Gemm::builder().executor(SerialExecutor)
}

/// Its products need not run inside [`amx_emu::run`], and use the real tiles if there are any.
fn on_tiles() -> Gemm {
    let build = || builder().backend(Backend::Amx).build().unwrap();
    if common::has_tiles() { build() } else { amx_emu::run(&mut Machine::default(), build) }
}

fn case() -> Case {
    Case::random(Format::Q4_0, [40, 33, 96], 0)
}

/// Checks a product on `machine`, where a tile instruction that it lacks ends the process. Returns the
/// back end that ran, and why not AMX.
fn run_on(machine: &mut Machine, builder: GemmBuilder) -> (Backend, Option<String>) {
    // The CPU is detected once, and packing would be the first to ask.
    amx_emu::run(machine, unstable::features);
    let case = case();
    let (gemm, y) = amx_emu::run(machine, || {
        let gemm = builder.build().unwrap();
        let y = case.run(&gemm);
        (gemm, y)
    });
    assert_same_bits(&y, &case.run(&reference(Precision::Int8)), &case);
    let reasons = gemm.passed_over(case.m, &case.weights).unwrap();
    (gemm.plan(case.m, &case.weights).unwrap().backend(), reasons.first().map(ToString::to_string))
}

#[test]
fn a_k_of_zero_gives_zeros() {
    if is_emulated("a_k_of_zero_gives_zeros", &[]) {
        let case = Case::random(Format::Q8_0, [64, 16, 0], 0);
        let gemm = amx_emu::run(&mut Machine::default(), || builder().build().unwrap());
        assert_eq!(gemm.plan(64, &case.weights).unwrap().backend(), Backend::Amx);
        assert_eq!(case.run(&gemm), [0.0; 64 * 16]);
    }
}

#[test]
fn each_failure_of_start_up_falls_back_with_its_reason() {
    let machine = Machine::default;
    // The machine, part of the reason, and how often the operating system is asked.
    let failures = [
        (Machine { has_amx: false, ..machine() }, "lacks amx_tile, amx_int8", 0),
        (Machine { tile_rows: None, ..machine() }, "describes no tiles", 0),
        (Machine { tile_rows: Some(8), ..machine() }, "describes no tiles", 0),
        (Machine { enables_tiles: false, ..machine() }, "has not enabled", 0),
        (Machine { refusal: Some(libc::ENOSPC), ..machine() }, "sigaltstack is too small", 1),
        (Machine { refusal: Some(libc::EPERM), ..machine() }, "has not granted", 1),
        (Machine { miscalculates: true, ..machine() }, "came out wrong", 1),
    ];
    const NAME: &str = "each_failure_of_start_up_falls_back_with_its_reason";
    if (0..failures.len()).any(|index| is_emulated(NAME, &[("FAILURE", &index.to_string())])) {
        let index: usize = std::env::var("FAILURE").unwrap().parse().unwrap();
        let (mut machine, expected, requests) = failures[index].clone();
        let (backend, reason) = run_on(&mut machine, builder());
        assert_eq!(backend, Backend::Avx512);
        assert!(reason.as_ref().unwrap().contains(expected), "{reason:?}");
        assert_eq!(reason.unwrap().contains("sigaltstack"), expected.contains("sigaltstack"));
        let named = amx_emu::run(&mut machine, || builder().backend(Backend::Amx).build());
        assert!(named.unwrap_err().to_string().contains(expected));
        assert_eq!(machine.requests, requests);
    }
}

#[test]
fn tiles_without_avx512_are_not_asked_for() {
    if is_emulated("tiles_without_avx512_are_not_asked_for", &[]) {
        let mut machine = Machine { has_avx512: false, ..Machine::default() };
        assert_eq!(run_on(&mut machine, builder()).0, Backend::Avx2);
        assert_eq!(machine.requests, 0);
    }
}

#[test]
fn without_amx_bf16_only_the_integer_kernels_use_tiles() {
    if is_emulated("without_amx_bf16_only_the_integer_kernels_use_tiles", &[]) {
        let mut machine = Machine { has_amx_bf16: false, ..Machine::default() };
        assert_eq!(run_on(&mut machine, builder()), (Backend::Amx, None));
        let gemm = builder().precision(Precision::Bf16).build().unwrap();
        assert_eq!(gemm.plan(512, &case().weights).unwrap().backend(), Backend::Avx512);
    }
}

#[test]
fn the_reason_for_passing_over_is_the_nearest_obstacle() {
    if is_emulated("the_reason_for_passing_over_is_the_nearest_obstacle", &[]) {
        let gemm = on_tiles();
        let reasons = |gemm: Gemm| -> Vec<_> {
            gemm.passed_over(1, &case().weights).unwrap().iter().map(ToString::to_string).collect()
        };
        assert!(reasons(gemm)[0].contains("pays only from 9 rows"));
        let exact = builder().precision(Precision::F32).build().unwrap();
        assert!(reasons(exact)[0].contains("no f32 kernel"));
        let capped = || builder().backend(Backend::Avx512).build().unwrap();
        assert!(reasons(capped())[0].contains("capped at avx512"));
        // Kernels that lack an instruction are further off than those that lack rows.
        assert!(reasons(unstable::without_vnni(capped()))[1].contains("pays only from 6 rows"));
    }
}

#[test]
fn coarse_precisions_take_floats_but_not_codes() {
    use Precision::*;
    if is_emulated("coarse_precisions_take_floats_but_not_codes", &[]) {
        on_tiles();
        let (case, codes, mut y) = (case(), [1_i8; 40 * 96], [0.0; 40 * 33]);
        let x = Activations::quantized(MatRef::new(&codes, 40, 96).unwrap(), 0.1, 0).unwrap();
        for (coarse, exact) in [(Bf16, F32), (Int8Fast, Int8)] {
            let gemm = builder().precision(coarse).build().unwrap();
            assert_eq!(case.run_into(&gemm, &mut y).unwrap().precision(), coarse);
            let report = gemm.matmul(x, &case.weights, MatMut::new(&mut y, 40, 33).unwrap());
            assert_eq!(report.unwrap().precision(), exact);
        }
    }
}

#[test]
fn a_cap_below_amx_keeps_the_system_from_being_asked() {
    if is_emulated("a_cap_below_amx_keeps_the_system_from_being_asked", &[]) {
        let mut machine = Machine::default();
        assert_eq!(run_on(&mut machine, builder().backend(Backend::Avx512)).0, Backend::Avx512);
        amx_emu::run(&mut machine, || Backend::Avx512.check()).unwrap();
        assert_eq!(machine.requests, 0);
        for _ in 0..2 {
            assert_eq!(run_on(&mut machine, builder()), (Backend::Amx, None));
        }
        assert_eq!(machine.requests, 1);
        assert_eq!(run_on(&mut machine, builder().backend(Backend::Avx512)).0, Backend::Avx512);
    }
}

#[test]
fn so_does_the_environment_whatever_the_program_names() {
    let cap = [("QGEMM_BACKEND", "avx512")];
    if is_emulated("so_does_the_environment_whatever_the_program_names", &cap) {
        let mut machine = Machine::default();
        assert_eq!(run_on(&mut machine, builder().backend(Backend::Amx)).0, Backend::Avx512);
        let error = amx_emu::run(&mut machine, || Backend::Amx.check()).unwrap_err();
        assert!(error.to_string().contains("QGEMM_BACKEND caps the back end at avx512"), "{error}");
        assert_eq!(machine.requests, 0);
    }
}

#[test]
fn an_error_says_that_the_environment_named_the_back_end() {
    let cap = [("QGEMM_BACKEND", "amx")];
    if is_emulated("an_error_says_that_the_environment_named_the_back_end", &cap) {
        let mut machine = Machine { has_amx: false, ..Machine::default() };
        let error = amx_emu::run(&mut machine, || builder().build()).unwrap_err().to_string();
        assert!(error.ends_with("lacks amx_tile, amx_int8, but QGEMM_BACKEND names it"), "{error}");
    }
}

#[test]
fn few_rows_go_to_vnni_and_allowances_are_used_where_they_pay() {
    if !is_emulated("few_rows_go_to_vnni_and_allowances_are_used_where_they_pay", &[]) {
        return;
    }
    use Precision::*;
    amx_emu::run(&mut Machine::default(), || Backend::Amx.check()).unwrap();
    let ran = |format: Format, asked, m| {
        let weights = Case::random(format, [0, 16, 256], 0).weights;
        let report = builder().precision(asked).build().unwrap().plan(m, &weights).unwrap();
        (report.backend(), report.precision())
    };
    for (asked, few, many) in [(Int8, Int8, Int8), (Int8Fast, Int8, Int8Fast), (Bf16, F32, Bf16)] {
        for format in [Format::Q4_0, Format::Q4_1, Format::Q8_0] {
            assert!((1..=4).all(|m| ran(format, asked, m) == (Backend::Avx512, few)));
            assert!([64, 65, 4096].iter().all(|&m| ran(format, asked, m) == (Backend::Amx, many)));
        }
    }
    assert_eq!(ran(Format::Q4_0, F32, 512), (Backend::Avx512, F32));
    assert_eq!(ran(Format::Bf16, Int8Fast, 512), (Backend::Avx512, F32));
    assert_eq!(ran(Format::Bf16, Bf16, 512), (Backend::Amx, Bf16));
}

#[test]
fn tile_kernels_share_a_call_with_each_other_and_with_vector_kernels() {
    if !is_emulated("tile_kernels_share_a_call_with_each_other_and_with_vector_kernels", &[]) {
        return;
    }
    let gemm = on_tiles();
    let (m, k) = (40, 512);
    let cases = [(Format::Q4_0, 33), (Format::Q6K, 70), (Format::F16, 200), (Format::Q4K, 16)];
    let mut cases = cases.map(|(format, n)| Case::random(format, [m, n, k], 0));
    let x = cases[0].x.clone();
    let mut ys = cases.each_ref().map(|case| vec![f32::NAN; m * case.weights.n()]);
    let mut targets: Vec<_> = (cases.iter().zip(&mut ys))
        .map(|(case, y)| Target::new(&case.weights, MatMut::new(y, m, case.weights.n()).unwrap()))
        .collect();
    gemm.matmul_many(MatRef::new(&x, m, k).unwrap(), &mut targets).unwrap();
    for (case, y) in cases.iter_mut().zip(ys) {
        case.x.clone_from(&x);
        assert_eq!(y, case.run(&reference(Precision::Int8)), "{case}");
    }
}

fn tile_config() -> [u8; 64] {
    let mut config = [0xff; 64];
    // SAFETY: the tiles are real or emulated, and the operand has 64 bytes.
    unsafe { asm!("sttilecfg [{}]", in(reg) &raw mut config) };
    config
}

#[test]
fn a_threads_configuration_is_neither_trusted_nor_changed() {
    if !is_emulated("a_threads_configuration_is_neither_trusted_nor_changed", &[]) {
        return;
    }
    let mut one_row = [0; 64];
    (one_row[0], one_row[16], one_row[48]) = (1, 4, 1);
    amx_emu::run(&mut Machine::default(), unstable::features);
    let case = case();
    let results = amx_emu::run(&mut Machine::default(), || {
        // The first round takes in start-up too.
        [one_row, [0; 64], one_row].map(|config| {
            // SAFETY: both configurations are valid.
            unsafe { asm!("ldtilecfg [{}]", in(reg) &config) };
            let before = amx_emu::tile_products();
            let y = case.run(&builder().build().unwrap());
            assert!(amx_emu::tile_products() > before);
            assert_eq!(tile_config(), config);
            y
        })
    });
    for y in results {
        assert_same_bits(&y, &case.run(&reference(Precision::Int8)), &case);
    }
}

#[test]
fn a_thread_older_than_start_up_can_use_the_tiles() {
    if !is_emulated("a_thread_older_than_start_up_can_use_the_tiles", &[]) {
        return;
    }
    let (sender, receiver) = mpsc::channel::<Gemm>();
    let older = std::thread::spawn(move || {
        let (gemm, mut y) = (receiver.recv().unwrap(), vec![0.0; 40 * 33]);
        assert_eq!(case().run_into(&gemm, &mut y).unwrap().backend(), Backend::Amx);
        assert_eq!(tile_config(), [0; 64]);
        y
    });
    sender.send(on_tiles()).unwrap();
    assert_same_bits(&older.join().unwrap(), &case().run(&reference(Precision::Int8)), case());
}
