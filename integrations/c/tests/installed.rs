//! Installs the libraries, and builds and runs C and C++ programs on them.

#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

const STRICT: &str = "-Wall -Wextra -Wpedantic -Werror";

/// The space shows any path that is not quoted.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("c prefix");
    let _ = std::fs::remove_dir_all(&prefix);
    let archive = std::env::current_exe().unwrap().with_file_name("libqgemm_c.a");
    output(Command::new("./install.sh").args([&prefix, &archive]));
    prefix
});

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{out}{errors}", output.status);
    out
}

/// Runs a script in which `$PREFIX` holds the libraries, and `$WORK` is an empty folder.
fn shell(script: &str) -> String {
    let work = tempfile::tempdir().unwrap();
    output(
        Command::new("bash")
            .args(["-euo", "pipefail", "-c", script])
            .env("PREFIX", &*PREFIX)
            .env("WORK", work.path())
            .env("LD_LIBRARY_PATH", PREFIX.join("lib")),
    )
}

fn build_and_run(compile: &str, library: &str, run: &str) -> String {
    shell(&format!(
        r#"{compile} {STRICT} -I"$PREFIX/include" "$PREFIX/lib/{library}" -lm -o "$WORK/program"; {run}"#
    ))
}

#[test]
fn both_libraries_export_the_headers_functions_and_nothing_else() {
    let header = std::fs::read_to_string("include/qgemm.h").unwrap();
    let heads = header.lines().filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    let declared: BTreeSet<_> = heads.filter(|name| name.starts_with("qgemm_")).collect();
    assert!(declared.contains("qgemm_matmul"));
    for options in ["-D libqgemm.so", "-g libqgemm.a"] {
        let symbols = shell(&format!(r#"cd "$PREFIX/lib"; nm --defined-only {options}"#));
        let exported: BTreeSet<_> =
            symbols.lines().filter_map(|line| line.split(' ').nth(2)).collect();
        assert_eq!(exported, declared, "{options}");
    }
}

#[test]
fn attention_is_that_of_plain_loops() {
    build_and_run("cc -std=c99 tests/attention.c", "libqgemm.so", r#""$WORK/program""#);
}

#[test]
fn results_are_those_of_plain_loops() {
    for library in ["libqgemm.so", "libqgemm.a"] {
        let trace = build_and_run(
            "cc -std=c99 tests/results.c",
            library,
            r#"cd "$WORK"; ./program trace; cat trace"#,
        );
        let trace: serde_json::Value = serde_json::from_str(&trace).unwrap();
        for name in ["a \"layer\" \u{fffd}", "a mark"] {
            assert!(
                trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == name)
            );
        }
    }
}

#[test]
fn bad_arguments_give_a_status() {
    assert_eq!(
        build_and_run("cc -std=c99 tests/refusals.c", "libqgemm.so", r#""$WORK/program""#),
        ""
    );
}

#[test]
fn the_floating_point_mode_changes_nothing_and_is_kept() {
    build_and_run("cc -std=c99 -pthread tests/float_mode.c", "libqgemm.so", r#""$WORK/program""#);
}

#[test]
fn running_out_of_memory_or_threads_gives_a_status() {
    build_and_run("cc -std=c99 -O1 tests/limits.c", "libqgemm.so", r#""$WORK/program""#);
}

#[test]
fn no_library_is_unloaded_from_under_its_threads() {
    let as_cargo_builds_it = std::env::current_exe().unwrap().with_file_name("libqgemm_c.so");
    shell(&format!(
        r#"cc -std=c99 {STRICT} -pthread -I"$PREFIX/include" tests/unload.c -ldl -o "$WORK/program"
        cc -shared -Wl,--whole-archive "$PREFIX/lib/libqgemm.a" -Wl,--no-whole-archive -lm -o "$WORK/plug-in.so"
        for library in '{}' "$PREFIX/lib/libqgemm.so" "$WORK/plug-in.so"; do
            for threads in record 1 {{0,2,4}}{{,,,,,}}; do "$WORK/program" "$library" "$threads"; done
        done"#,
        as_cargo_builds_it.display()
    ));
}

/// `half` runs F16C wherever CPUID names it, even if the operating system has not enabled it.
#[test]
fn nothing_calls_the_conversions_of_half_that_detect_the_cpu() {
    let symbols = shell(r#"nm "$PREFIX/lib/libqgemm.so""#);
    assert!(symbols.contains("5qgemm8dispatch"), "the library has lost its local symbols");
    assert_eq!(symbols.lines().find(|line| line.contains("x86_f16c")), None);
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "it needs QEMU"]
fn the_reference_runs_in_a_guest_without_xsave() {
    let run = r#"cd "$WORK"; qemu-x86_64 -cpu Haswell,-xsave ./program trace"#;
    build_and_run("cc -std=c99 tests/results.c", "libqgemm.so", run);
}

fn assert_examples_ran(out: &str) {
    let start = concat!("qgemm ", env!("CARGO_PKG_VERSION"), " on ");
    for expected in [start, "y[0] = 64\n", "1 + silu(1) = 1.73106\n", "ffn_down q4_0 32×512×2048"]
    {
        assert!(out.contains(expected), "{expected:?} is not in {out}");
    }
}

#[test]
#[ignore = "it needs a C++ compiler and pkg-config"]
fn the_examples_build_with_pkg_config() {
    assert_examples_ran(&shell(&format!(
        r#"cp -a "$PREFIX" "$WORK/moved"; export PKG_CONFIG_PATH="$WORK/moved/lib/pkgconfig"
        cc -std=c99 {STRICT} -Wconversion examples/product.c $(pkg-config --cflags --libs qgemm) -o "$WORK/c"
        c++ -std=c++17 {STRICT} -fopenmp examples/feed_forward.cpp $(pkg-config --cflags --libs qgemm) -o "$WORK/cpp"
        "$WORK/c"; "$WORK/cpp""#
    )));
}

#[test]
#[ignore = "it needs a C++ compiler and CMake"]
fn the_examples_build_with_cmake() {
    assert_examples_ran(&shell(
        r#"cmake -S examples -B "$WORK" -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_{C,CXX}_FLAGS=-Werror
        cmake --build "$WORK"; unset LD_LIBRARY_PATH; "$WORK/product"; "$WORK/feed_forward""#,
    ));
}

#[test]
#[ignore = "it needs Open MPI"]
fn a_layer_split_over_mpi_equals_one_process() {
    let run = r#"[ "$(id -u)" != 0 ] || export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        for count in 2 3; do mpirun --oversubscribe --mca btl self,vader -n $count "$WORK/program"; done"#;
    let out = build_and_run("mpicc -std=c99 examples/tensor_parallel.c", "libqgemm.so", run);
    assert!(out.contains("2 processes differ") && out.contains("3 processes differ"), "{out}");
}
