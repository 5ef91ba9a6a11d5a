//! Which kernel runs, and what the caller is told. Tests are built as a downstream crate is, with
//! no `RUSTFLAGS`.

mod common;

use qgemm::{Backend, Error, Format, Gemm, Precision};

use common::{Case, Kind, in_own_process, native_backends, on_every_cpu};

fn best_backend() -> Backend {
    native_backends().pop().unwrap_or(Backend::Scalar)
}

fn small() -> Case {
    Case::random(Format::Q4_0, [1, 2, 32], 0)
}

#[test]
fn odd_shapes_get_the_fastest_back_end() {
    for kind in Kind::all() {
        // Tiles have no `F32`.
        let limit = if kind.is_integer() { Backend::Amx } else { Backend::Avx512 };
        for (n, k) in [(896, 1024), (1024, 2880), (2880, 896), (1, 32)] {
            let case = Case::random(kind, [64, n, k], 0);
            let report = case.run_into(&Gemm::new(), &mut vec![0.0; 64 * n]).unwrap();
            assert_eq!(report.backend(), best_backend().min(limit), "{case}");
            assert_eq!(report.kernel(), Gemm::new().plan(64, &case.weights).unwrap().kernel());
            on_every_cpu(|cpu| {
                let [one, many] = [1, 64].map(|m| cpu.serial().plan(m, &case.weights).unwrap());
                assert_eq!(many.backend(), cpu.best_backend().min(limit), "{case}");
                if cpu.best_backend() > Backend::Scalar {
                    assert!(many.kernel().contains("prefill") || many.backend() == Backend::Amx);
                    assert!(one.kernel().contains("decode"), "{case}: {}", one.kernel());
                }
            });
        }
    }
}

#[test]
fn naming_a_back_end_caps_selection_or_is_an_error() {
    for &backend in Backend::ALL {
        let built = Gemm::builder().backend(backend).build();
        if backend <= best_backend() {
            let gemm = built.unwrap();
            assert_eq!(gemm.plan(512, &small().weights).unwrap().backend(), backend);
            let passed_over = gemm.passed_over(512, &small().weights).unwrap();
            let above = Backend::ALL.iter().copied().rev().filter(|&other| other > backend);
            assert!(passed_over.iter().map(|other| other.backend()).eq(above));
        } else {
            let error = built.unwrap_err();
            assert!(
                matches!(error, Error::BackendUnavailable { backend: named, .. } if named == backend)
            );
            assert_eq!(backend.check(), Err(error));
        }
    }
}

#[test]
fn the_report_names_the_precision_that_ran() {
    use Precision::*;
    on_every_cpu(|cpu| {
        for (asked, ran) in [(F32, F32), (Bf16, F32), (Int8, Int8), (Int8Fast, Int8)] {
            let gemm = cpu.build(Gemm::builder().precision(asked));
            assert_eq!(small().run_into(&gemm, &mut [0.0; 2]).unwrap().precision(), ran);
        }
        for kind in Kind::all() {
            let report = cpu.serial().plan(1, &Case::random(kind, [1, 2, 32], 0).weights).unwrap();
            assert_eq!(report.precision(), if kind.is_integer() { Int8 } else { F32 }, "{kind}");
        }
    });
}

#[test]
fn bf16_runs_on_many_rows_where_it_pays() {
    on_every_cpu(|cpu| {
        let has_bf16 =
            cpu.has("amx_bf16") || (cpu.has("avx512_bf16") && cpu.name().starts_with("Zen"));
        let gemm = cpu.build(Gemm::builder().precision(Precision::Bf16));
        for kind in Kind::all() {
            let report = gemm.plan(64, &Case::random(kind, [1, 2, 32], 0).weights).unwrap();
            assert_eq!(report.precision() == Precision::Bf16, has_bf16, "{kind}");
        }
    });
}

#[test]
fn a_forced_kernel_runs_where_another_would_pay() {
    let weights = small().weights;
    for kernel in qgemm::unstable::kernels().filter(|kernel| kernel.takes(&weights)) {
        if let Some(gemm) = kernel.force(qgemm::SerialExecutor) {
            assert_eq!(gemm.plan(1, &weights).unwrap().kernel(), kernel.name());
        }
    }
}

#[test]
fn the_environment_caps_the_back_end() {
    if in_own_process("the_environment_caps_the_back_end", &[("QGEMM_BACKEND", "scalar")]) {
        for gemm in [Gemm::new(), Gemm::builder().backend(best_backend()).build().unwrap()] {
            assert_eq!(gemm.plan(1, &small().weights).unwrap().backend(), Backend::Scalar);
        }
    }
}

#[test]
fn a_bad_environment_cap_is_never_ignored() {
    for value in ["avx3"].into_iter().chain((best_backend() < Backend::Amx).then_some("amx")) {
        if in_own_process("a_bad_environment_cap_is_never_ignored", &[("QGEMM_BACKEND", value)]) {
            let error = Gemm::builder().build().unwrap_err();
            assert!(error.to_string().contains(&std::env::var("QGEMM_BACKEND").unwrap()));
            let mut y = [7.0; 2];
            assert_eq!(small().run_into(&Gemm::new(), &mut y).unwrap_err(), error);
            assert_eq!(y, [7.0; 2]);
        }
    }
}

#[test]
fn the_environment_sets_the_precision_and_never_lowers_one_that_was_asked_for() {
    let name = "the_environment_sets_the_precision_and_never_lowers_one_that_was_asked_for";
    let ran = |gemm: Gemm| gemm.plan(1, &small().weights).unwrap().precision();
    let asking = |precision| Gemm::builder().precision(precision).build().unwrap();
    for value in ["f32", "int8-fast", "int4"] {
        if !in_own_process(name, &[("QGEMM_PRECISION", value)]) {
            continue;
        }
        match &*std::env::var("QGEMM_PRECISION").unwrap() {
            "f32" => {
                assert_eq!([Gemm::new(), asking(Precision::Int8)].map(ran), [Precision::F32; 2])
            }
            "int8-fast" => assert_eq!(ran(asking(Precision::F32)), Precision::F32),
            _ => {
                let error = Gemm::builder().build().unwrap_err().to_string();
                assert!(error.contains("QGEMM_PRECISION") && error.contains("int4"), "{error}");
            }
        }
    }
}

/// A CPU that lacks some of its usual features. It can plan, on any machine, but not multiply.
#[cfg(target_arch = "x86_64")]
fn planner(name: &str, lacking: &[&str], builder: qgemm::GemmBuilder) -> Gemm {
    use qgemm::unstable::{SimulatedCpu, tuned, with_features};
    let cpu = SimulatedCpu::ALL.into_iter().find(|cpu| cpu.name == name).unwrap();
    let features = lacking.iter().fold(cpu.features, |features, name| features.less(name));
    with_features(tuned(builder.build().unwrap(), cpu.tuning()), features)
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_features_and_the_tuning_choose_the_kernel() {
    for (cpu, lacking, format, m, expected) in [
        ("Ice Lake", &[][..], Format::Q4K, 512, "avx512-q4k-prefill"),
        ("Skylake", &[], Format::Q4K, 512, "avx512-bw-q4k-prefill"),
        ("Alder Lake", &[], Format::Q4K, 512, "avx2-vnni-q4k-prefill"),
        ("Ice Lake", &["avx512f"], Format::Q4K, 512, "avx2-q4k-prefill"),
        ("Zen 4", &[], Format::Q4_0, 30, "avx512-q4-decode"),
        ("Zen 5", &[], Format::Q4_0, 30, "avx512-q4-prefill"),
        // A skipped height stays on its back end.
        ("Zen 3", &[], Format::Q6K, 8, "avx2-q6k-decode"),
        ("Zen 3", &[], Format::Q6K, 10, "avx2-q6k-prefill"),
        ("Zen 3", &[], Format::Q6K, 12, "avx2-q6k-decode"),
    ] {
        let weights = Case::random(format, [0, 1, 256], 0).weights;
        assert_eq!(
            planner(cpu, lacking, Gemm::builder()).plan(m, &weights).unwrap().kernel(),
            expected
        );
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn each_obstacle_is_named() {
    use Precision::*;
    let reasons = |cpu, lacking: &[&str], builder| -> Vec<String> {
        let others = planner(cpu, lacking, builder).passed_over(1, &small().weights).unwrap();
        others.iter().map(|other| format!("{}: {other}", other.backend())).collect()
    };
    let amx = |precision| {
        reasons(
            "Sapphire Rapids",
            &["avx512_bf16", "amx_bf16"],
            Gemm::builder().precision(precision),
        )
    };
    assert_eq!(amx(Int8), ["amx: it pays only from 9 rows on"]);
    assert_eq!(amx(F32), ["amx: it has no f32 kernel for the format"]);
    assert_eq!(amx(Bf16), ["amx: this CPU lacks avx512_bf16, amx_bf16"]);
    assert_eq!(
        reasons("Sapphire Rapids", &[], Gemm::builder().backend(Backend::Scalar))[..2],
        ["amx: the back end is capped at scalar", "avx512: the back end is capped at scalar"]
    );
    assert_eq!(
        reasons("Skylake", &["avx512bw"], Gemm::builder())[1],
        "avx512: this CPU lacks avx512bw"
    );
    assert_eq!(
        reasons("Skylake", &["os-zmm"], Gemm::builder())[1],
        "avx512: the operating system has not enabled its registers"
    );
}
