//! Models as their writers and their users' file systems leave them.

mod checkpoint;
mod compressed_tensors;
mod dense;
mod files;
mod fixtures;
mod gguf;
mod gguf_writer;
mod gptq;
mod minifloats;
mod settings;
mod stacks;
mod unsupported;

use std::path::{Path, PathBuf};

use qgemm_models::{ErrorKind, Layer, Model, Result};
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
        self
    }

    /// The weights of `layer` in the model at `name`.
    fn read(&self, name: &str) -> Result<Vec<f32>> {
        read(&self.path(name))
    }
}

fn read(path: &Path) -> Result<Vec<f32>> {
    weights_of(&Model::open(path)?.layer("layer")?)
}

/// Row after row, as they are after packing.
fn weights_of(layer: &Layer<'_>) -> Result<Vec<f32>> {
    let packed = layer.pack()?;
    let mut values = vec![f32::NAN; packed.n() * packed.k()];
    for (index, row) in values.chunks_mut(packed.k()).enumerate() {
        packed.read_row(index, row).unwrap();
    }
    Ok(values)
}

/// Expects an error of this kind, on one line that has each of the `words`.
#[track_caller]
fn assert_refused<T>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = result else { panic!("it was read, not refused with {words:?}") };
    let message = error.to_string();
    assert_eq!(error.kind(), kind, "{message}");
    assert!(words.iter().all(|words| message.contains(words)), "{words:?}: {message}");
    assert!(!message.contains(char::is_control), "{message:?}");
}
