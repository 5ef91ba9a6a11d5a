//! Seeded inputs and short ways to run a product.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod blocks;
mod bounds;
mod case;
mod cpus;
#[cfg(unix)]
mod guard;
mod kind;

use qgemm::{Backend, Gemm, Precision, SerialExecutor};

pub use blocks::*;
pub use bounds::*;
pub use case::*;
pub use cpus::*;
#[cfg(unix)]
pub use guard::*;
pub use kind::*;

pub fn reference(precision: Precision) -> Gemm {
    if precision == Precision::Int8Fast {
        return qgemm::unstable::reference(precision);
    }
    let builder = Gemm::builder().backend(Backend::Scalar).precision(precision);
    builder.executor(SerialExecutor).build().unwrap()
}

pub fn serial() -> Gemm {
    Gemm::builder().executor(SerialExecutor).build().unwrap()
}

/// Equal bits, except that any NaN equals any other.
#[track_caller]
pub fn assert_same_bits(actual: &[f32], expected: &[f32], context: impl std::fmt::Display) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    for (index, (a, e)) in actual.iter().zip(expected).enumerate() {
        let same = a.to_bits() == e.to_bits() || (a.is_nan() && e.is_nan());
        assert!(same, "{context}: element {index} is {a:e}, not {e:e}");
    }
}

const MARK: &str = "QGEMM_TEST_CHILD";

/// Whether [`in_own_process`] started this process.
pub fn is_own_process() -> bool {
    std::env::var_os(MARK).is_some()
}

/// Whether this is the process that should do the work of the test called `name`.
///
/// The first call runs that test alone in a new process, with `variables` set, and checks that it
/// passes.
pub fn in_own_process(name: &str, variables: &[(&str, &str)]) -> bool {
    if is_own_process() {
        return true;
    }
    // Under an emulator, the new process needs it too.
    let target = format!("CARGO_TARGET_{}_", std::env::consts::ARCH.to_uppercase());
    let runner = std::env::vars_os().find(|(key, _)| {
        key.to_str().is_some_and(|key| key.starts_with(&target) && key.ends_with("_RUNNER"))
    });
    let runner = runner.and_then(|(_, value)| value.into_string().ok()).unwrap_or_default();
    let program = std::env::current_exe().unwrap().into_os_string();
    let mut words = runner.split_whitespace().map(Into::into).chain([program]);
    let mut command = std::process::Command::new(words.next().unwrap());
    command.args(words);
    command.args(["--exact", name]).env(MARK, "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "with {variables:?}: {printed}");
    false
}

/// The SIMD back ends that this CPU has, slowest first, according to the standard library and,
/// for AMX, the operating system.
pub fn native_backends() -> Vec<Backend> {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        if has!("avx2", "fma", "f16c") {
            let avx512 = has!("avx512f", "avx512bw", "avx512vl");
            let backends = [
                (Backend::Avx2, true),
                (Backend::Avx512, avx512),
                (Backend::Amx, avx512 && has!("avx512vnni") && has_tiles()),
            ];
            return backends
                .into_iter()
                .filter_map(|(backend, has)| has.then_some(backend))
                .collect();
        }
    }
    Vec::new()
}

/// Whether this is an optional extension of a back end, and the real CPU lacks it.
pub fn lacks(feature: &str) -> bool {
    #[cfg(target_arch = "x86_64")]
    match feature {
        "avx512_bf16" => return !is_x86_feature_detected!("avx512bf16"),
        "avx512_vnni" => return !is_x86_feature_detected!("avx512vnni"),
        "avx_vnni" => return !is_x86_feature_detected!("avxvnni"),
        _ => {}
    }
    feature == "avx512_bf16"
}

/// Whether this process can have real tiles. Asking grants them.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub fn has_tiles() -> bool {
    amx_emu::host_has_amx() && ask_for_tiles()
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn ask_for_tiles() -> bool {
    // SAFETY: `ARCH_REQ_XCOMP_PERM` for the tile data touches no memory.
    unsafe { libc::syscall(libc::SYS_arch_prctl, 0x1023_i64, 18_i64) == 0 }
}

/// Elsewhere there is no second opinion.
#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
pub fn has_tiles() -> bool {
    Backend::Amx.check().is_ok()
}
