//! An input is a GGUF file, a `.npy` file, or a `config.json` or an index, a NUL and a safetensors file.

#![no_main]

#[expect(dead_code, reason = "the module is gemm-bench's, which also writes files")]
#[path = "../gemm-bench/src/npy.rs"]
mod npy;

use std::fs;
use std::path::Path;

use qgemm_models::Model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if input.starts_with(b"\x93NUMPY") {
        return drop(npy::read(input));
    }
    let folder = tempfile::tempdir().unwrap();
    let write = |name, bytes| fs::write(folder.path().join(name), bytes).unwrap();
    match input.iter().position(|&byte| byte == 0) {
        Some(end) if !input.starts_with(b"GGUF") => {
            let (json, is_index) = (&input[..end], input.starts_with(b"{\"weight_map"));
            write(if is_index { "model.safetensors.index.json" } else { "config.json" }, json);
            write("model.safetensors", &input[end + 1..]);
        }
        _ => write("model.gguf", input),
    }
    read_all(folder.path());
});

/// Any error will do, but no panic.
fn read_all(path: &Path) {
    let Ok(model) = Model::open(path) else { return };
    for layer in model.layers() {
        let last = layer.experts().map(|count| layer.expert(count - 1));
        let layer = last.unwrap_or(layer);
        let _ = (layer.bias(), layer.stored_bytes());
        if let Ok(weights) = layer.pack() {
            weights.read_row(weights.n() - 1, &mut vec![0.0_f32; weights.k()]).unwrap();
        }
    }
    model.vectors().for_each(|vector| drop(vector.to_f32()));
}
