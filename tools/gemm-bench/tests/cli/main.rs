//! The program as a user runs it.

mod attention;
mod checkpoints;
mod files;
mod gguf_models;
#[path = "../../../../integrations/models/tests/models/gguf_writer.rs"]
mod gguf_writer;
#[cfg(target_os = "linux")]
mod process;
mod profiling;

use std::process::{Command, Output};

use bench_kit::kind::Kind;
use qgemm::{Format, Gemm, MatMut, MatRef, PackedWeights, f16};
use serde_json::Value;
use tempfile::TempDir;

use gguf_writer::{Tensor, gguf};

const N: usize = 5;
const K: usize = 64;
const MATMUL: &str = "matmul --weights model.gguf --tensor w --input x.npy --output y.npy";

/// A folder that holds `model.gguf` and a valid `x.npy`.
struct Folder(TempDir);

fn blocks() -> Vec<u8> {
    bench_kit::data::Sample::new(Kind::Blocks(Format::Q4_0), N, K).unwrap().codes
}

fn model() -> Vec<u8> {
    let tensor = |name, dimensions: &[u64], ggml_type, data| Tensor {
        name,
        dimensions: dimensions.into(),
        ggml_type,
        data,
    };
    gguf(&[
        tensor("norm", &[64], 0, vec![0; 256]),
        tensor("head", &[256, 2], 15, vec![0; 584]),
        tensor("experts", &[64, 5, 3], 2, [vec![0; 360], blocks()].concat()),
        tensor("twin", &[64, 5], 2, blocks()),
        tensor("w", &[64, 5], 2, blocks()),
    ])
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.put("model.gguf", &model());
        folder.put("x.npy", &files::npy("<f4", false, "(64,)", &[0; 256]));
        folder
    }

    fn put(&self, name: &str, bytes: &[u8]) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gemm-bench"));
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    #[track_caller]
    fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs with `--json`, and checks the fields that every line has.
    #[track_caller]
    fn json(&self, arguments: &str) -> Vec<Value> {
        let text = self.text(&format!("{arguments} --json"));
        let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
        for line in &lines {
            assert!(["m", "n", "k", "threads"].iter().all(|key| line[key].is_u64()), "{line}");
            assert!(["format", "precision", "kernel"].iter().all(|key| line[key].is_string()));
        }
        assert!(!lines.is_empty());
        lines
    }

    /// Expects status 1, one line that contains `expected`, and no new file.
    #[track_caller]
    fn refuses(&self, arguments: &str, expected: &str) {
        let files = || std::fs::read_dir(&self.0).unwrap().count();
        let (before, output) = (files(), self.run(arguments));
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{message}");
        assert!(message.lines().count() == 1 && message.contains(expected), "{message}");
        assert_eq!(files(), before);
    }
}

#[test]
fn the_demonstration_checks_and_times() {
    let text = Folder::new().text("");
    assert!(["Back end:", "Checked:", "ceiling", "q8_0"].iter().all(|part| text.contains(part)));
}

#[test]
fn info_explains_the_choice() {
    let folder = Folder::new();
    let text = folder.text("info --backend scalar");
    assert!(text.contains("Back end: scalar") && text.contains("not avx2: "), "{text}");
    assert!(text.contains("Tuning: ") && text.lines().count() < 12, "{text}");
    let kernels = folder.text("info --kernels");
    assert!(kernels.contains("q4_0") && kernels.contains("scalar-int8"), "{kernels}");
    let is_explained = |line: &Value| line["passed_over"]["amx"].is_string();
    if qgemm::Backend::Amx.check().is_ok() {
        assert!(folder.text("info --backend amx").contains("Back end: amx"));
    } else {
        assert!(folder.json("info").iter().all(is_explained));
        folder.refuses("info --backend amx", "the amx back end is unavailable");
    }
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[test]
fn emulated_amx_is_checked_and_its_timings_are_disowned() {
    let folder = Folder::new();
    if amx_emu::host_has_amx() || !amx_emu::runs_avx512() {
        return folder.refuses("info --emulate-amx", "--emulate-amx");
    }
    let arguments = "run --backend amx --emulate-amx --errors --format q4_0 -m 40 -n 20 -k 160";
    let lines = folder.json(arguments);
    let kernels: Vec<_> = lines.iter().map(|line| &line["kernel"]).collect();
    assert_eq!(kernels, ["avx512-f32-prefill", "amx-bf16", "amx-int8-32", "amx-int8-fast"]);
    assert!(lines.iter().all(|line| line["emulated"] == true && line["ceiling_gops"].is_null()));
    let text = folder.text("info --backend amx --emulate-amx");
    assert!(text.contains("Back end: amx") && text.contains("timings are meaningless"), "{text}");
}

#[test]
fn run_reports_consistent_figures() {
    let arguments =
        "run --format q8_0 -m 1,3 -n 40 -k 64 --backend scalar --precision bf16 --threads 3";
    let lines = Folder::new().json(arguments);
    assert_eq!(lines.len(), 2);
    for (line, m) in lines.iter().zip([1.0, 3.0]) {
        assert_eq!([&line["kernel"], &line["precision"]], ["scalar-f32", "f32"]);
        assert_eq!(line["threads"], 3);
        let total =
            |key: &str| line[key].as_f64().unwrap() * 1e9 * line["seconds"].as_f64().unwrap();
        assert_eq!(total("gops").round(), 2.0 * m * 40.0 * 64.0);
        assert_eq!(total("gb_per_s").round(), 40.0 * 68.0);
    }
}

#[test]
fn run_gives_the_error_of_each_precision_that_differs() {
    let arguments = "run --format int4,bf16 --group -1 --asymmetric --errors -m 1 -n 40 -k 99";
    let lines = Folder::new().json(arguments);
    let expected = [("int4-asymmetric", "f32"), ("int4-asymmetric", "int8"), ("bf16", "f32")];
    assert_eq!(lines.len(), expected.len());
    for (line, (format, precision)) in lines.iter().zip(expected) {
        assert_eq!([&line["format"], &line["precision"]], [format, precision]);
        let range = if precision == "f32" { 1e-9..1e-6 } else { 1e-3..1e-2 };
        assert!(range.contains(&line["error"].as_f64().unwrap()), "{line}");
    }
}

#[test]
fn run_refuses_impossible_shapes() {
    let folder = Folder::new();
    folder.refuses("run -k 48", "K is 48, but q4_0 needs a multiple of 32");
    folder.refuses("run -n 18446744073709551615", "too large");
    folder.refuses("run --format int4 -k 32 -n 18446744073709551615", "cannot allocate");
    folder.refuses("run --format int4 --group 8", "is 8, but the smallest supported is 16");
    folder.refuses("run --format nf4 --asymmetric -n 1", "not supported for zero points");
    folder.refuses("run --group 32", "need a --format such as int4");
    folder.refuses("run -n 1 -k 32 -m 18446744073709551615", "cannot allocate");
    for arguments in ["run --format q9", "run -m 0", "run --threads 0"] {
        assert_eq!(folder.run(arguments).status.code(), Some(2));
    }
}

#[test]
fn verify_covers_every_kernel_that_runs_here() {
    let lines = Folder::new().json("verify");
    assert!(lines.iter().all(|line| line["ok"] == true));
    qgemm::unstable::start_amx();
    for kernel in qgemm::unstable::kernels() {
        let ran = lines.iter().any(|line| line["kernel"] == kernel.name());
        assert_eq!(ran, kernel.runs_here(), "{kernel:?}");
    }
}

#[test]
fn model_times_each_shape_once_and_lists_the_rest() {
    let folder = Folder::new();
    let lines = folder.json("model model.gguf -m 2");
    assert_eq!(lines.len(), 1);
    assert_eq!([&lines[0]["n"], &lines[0]["k"], &lines[0]["count"]], [5, 64, 5]);
    let text = folder.text("model model.gguf -m 1");
    assert!(text.contains("(q8_k), which is not supported:\n  head"), "{text}");
}

#[test]
fn model_does_not_allocate_gigabytes_for_a_thin_tensor() {
    let folder = Folder::new();
    let (dimensions, data) = (vec![1 << 22, 1], vec![0; 18 << 17]);
    folder.put("model.gguf", &gguf(&[Tensor { name: "thin", dimensions, ggml_type: 2, data }]));
    assert!(folder.text("model model.gguf").contains("over the limit of 524288:\n  thin"));
}

#[test]
fn matmul_does_not_allocate_gigabytes_for_small_files() {
    let folder = Folder::new();
    let (dimensions, data) = (vec![32, 1 << 17], vec![0; 18 << 17]);
    folder.put("model.gguf", &gguf(&[Tensor { name: "w", dimensions, ggml_type: 2, data }]));
    folder.put("x.npy", &files::npy("<f2", false, "(16384, 32)", &vec![0; 1 << 20]));
    folder.refuses(MATMUL, "16384 × 131072, is over the limit");
}

#[test]
fn matmul_takes_every_float_type_and_order() {
    // A 2 × 3 × K array of values that f16 holds exactly.
    let x: Vec<f32> = (0..6 * K).map(|i| (i * 37 % 101) as f32 / 8.0 - 6.0).collect();
    let fortran: Vec<f32> = (0..6 * K).map(|i| x[i % 2 * 3 * K + i / 2 % 3 * K + i / 6]).collect();
    let weights = PackedWeights::from_blocks(Format::Q4_0, &blocks(), N, K).unwrap();
    let mut expected = vec![0.0; 6 * N];
    let y = MatMut::new(&mut expected, 6, N).unwrap();
    Gemm::new().matmul(MatRef::new(&x, 6, K).unwrap(), &weights, y).unwrap();

    let folder = Folder::new();
    let output = || files::read_npy(&std::fs::read(folder.0.path().join("y.npy")).unwrap());
    for descr in ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"] {
        let encode = |&value: &f32| {
            let mut bytes = match &descr[1..] {
                "f2" => f16::from_f32(value).to_le_bytes().to_vec(),
                "f4" => value.to_le_bytes().to_vec(),
                _ => f64::from(value).to_le_bytes().to_vec(),
            };
            if descr.starts_with('>') {
                bytes.reverse();
            }
            bytes
        };
        for (is_fortran, values) in [(false, &x), (true, &fortran)] {
            let data: Vec<u8> = values.iter().flat_map(encode).collect();
            folder.put("x.npy", &files::npy(descr, is_fortran, "(2, 3, 64)", &data));
            assert_eq!(folder.json(MATMUL)[0]["m"], 6);
            let (header, y) = output();
            assert!(header.contains("'<f4'") && header.contains("(2,3,5"), "{header}");
            assert_eq!(y, expected, "{descr}, Fortran order: {is_fortran}");
        }
    }
    for (shape, result, values) in [("(64,)", "(5,)", 5), ("(0, 64)", "(0,5", 0)] {
        folder.put("x.npy", &files::npy("<f4", false, shape, &[0; 256]));
        assert!(folder.text(MATMUL).contains("q4_0"));
        assert!(output().0.contains(result) && output().1.len() == values, "{:?}", output());
    }
}

#[test]
fn matmul_applies_the_factor_of_a_matrix() {
    let folder = Folder::new();
    folder.put("x.npy", &files::npy("<f4", false, "(64,)", &1_f32.to_le_bytes().repeat(K)));
    let product = |factor: f32| {
        let weight =
            Tensor { name: "w.weight", dimensions: vec![64, 5], ggml_type: 2, data: blocks() };
        let scale = Tensor {
            name: "w.scale",
            dimensions: vec![1],
            ggml_type: 0,
            data: factor.to_le_bytes().into(),
        };
        folder.put("model.gguf", &gguf(&[weight, scale]));
        folder.text(MATMUL);
        files::read_npy(&std::fs::read(folder.0.path().join("y.npy")).unwrap()).1
    };
    let tripled: Vec<_> = product(1.0).iter().map(|value| 3.0 * value).collect();
    assert!(product(3.0) == tripled && tripled.iter().any(|&value| value != 0.0));
}

#[test]
fn matmul_names_what_is_wrong_with_its_arguments() {
    let folder = Folder::new();
    let with = |old: &str, new: &str| MATMUL.replace(old, new);
    folder.refuses(&with("tensor w", "tensor v"), "has no layer v");
    folder.refuses(&with("tensor w", "tensor head"), "(q8_k), which is not supported");
    folder.refuses(&with("model.gguf", "absent.gguf"), "cannot read absent.gguf");
    folder.refuses(&with("x.npy", "."), "not a regular file");
    folder.refuses(&with("model.gguf", "x.npy"), "not a GGUF file");
    folder.refuses(&with("x.npy", "model.gguf"), "not a .npy file");
    folder.refuses(&with("tensor w", "tensor twi"), "has no layer twi; it has twin");
    folder.refuses(&with("y.npy", "./model.gguf"), "is the weights file");
    folder.refuses(&with("y.npy", "."), "is not a regular file");
    folder.refuses(&with("y.npy", "absent/y.npy"), "cannot write absent/y.npy");
}

#[test]
fn bad_arrays_get_one_line() {
    let folder = Folder::new();
    let deep = "(".repeat(1000);
    for (descr, shape, expected) in [
        ("<i4", "(64,)", "not float16, float32 or float64"),
        ("<c8", "(1,)", "not float16, float32 or float64"),
        ("|O", "(1,)", ""),
        ("<f4", "(2, 32)", "needs a last dimension of 64"),
        ("<f4", "()", "needs a last dimension of 64"),
        ("<f4", "(1000000000000, 64)", "truncated"),
        ("<f4", "(4294967296, 4294967296, 64)", "too large"),
        ("<f4", "(-1, 64)", "damaged"),
        ("<f4", "(288230376151711743+1, 64)", "damaged"),
        ("<f4", &deep, "not of plain floats"),
    ] {
        folder.put("x.npy", &files::npy(descr, false, shape, &[0; 256]));
        folder.refuses(MATMUL, expected);
    }
    folder.put("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff");
    folder.refuses(MATMUL, "over 4096 bytes");
    let whole = files::npy("<f4", false, "(64,)", &[0; 256]);
    for length in (0..whole.len()).step_by(7) {
        folder.put("x.npy", &whole[..length]);
        folder.refuses(MATMUL, "x.npy");
    }
}

#[test]
fn bad_models_get_one_line() {
    let folder = Folder::new();
    let whole = model();
    for length in [0, 3, 30, 300, whole.len() - 1] {
        folder.put("model.gguf", &whole[..length]);
        folder.refuses("model model.gguf", "model.gguf: it is truncated");
        folder.refuses(MATMUL, "model.gguf: it is truncated");
    }
}

#[test]
fn names_from_a_model_stay_text() {
    let tensor =
        |name, ggml_type| Tensor { name, dimensions: vec![64, 5], ggml_type, data: blocks() };
    let folder = Folder::new();
    folder.put("model.gguf", &gguf(&[tensor("a\u{1b}[2J", 2), tensor("b\n\u{1b}[2J", 999)]));
    let text = folder.text("model . -m 1");
    assert!(text.contains("a\u{fffd}[2J") && text.contains("b\u{fffd}\u{fffd}[2J"), "{text}");
}
