//! An input is a GGUF file, a `.npy` file, or a `config.json`, a NUL and a safetensors file.

#![no_main]
#![expect(dead_code, reason = "the modules are gemm-bench's, which uses more of them")]

#[path = "../gemm-bench/src/checkpoint/mod.rs"]
mod checkpoint;
#[path = "../gemm-bench/src/file.rs"]
mod file;
#[path = "../gemm-bench/src/gguf/mod.rs"]
mod gguf;
#[path = "../gemm-bench/src/model_file.rs"]
mod model_file;
#[path = "../gemm-bench/src/npy.rs"]
mod npy;

use std::fs;
use std::path::Path;

use anyhow::Result;

use model_file::ModelFile;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if input.starts_with(b"\x93NUMPY") {
        return drop(npy::read(input));
    }
    let folder = tempfile::tempdir().unwrap();
    let write = |name, bytes| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    };
    let model = match input.iter().position(|&byte| byte == 0) {
        Some(end) if !input.starts_with(b"GGUF") => {
            write("config.json", &input[..end]);
            write("model.safetensors", &input[end + 1..])
        }
        _ => write("model.gguf", input),
    };
    // Any error will do, but no panic.
    let _ = pack_all(&model);
});

fn pack_all(path: &Path) -> Result<()> {
    let file = ModelFile::open(path)?;
    let contents = file.contents()?;
    for name in contents.matrices() {
        if let Ok(source) = contents.matrix(&name) {
            source.pack()?.read_row(source.n - 1, &mut vec![0.0_f32; source.k])?;
        }
    }
    Ok(())
}
