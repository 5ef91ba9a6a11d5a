//! A model on disk, whether it is a GGUF file or a safetensors checkpoint.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bench_kit::source::Source;
use memmap2::Mmap;

use crate::checkpoint::{self, Checkpoint};
use crate::gguf;

pub enum ModelFile {
    Gguf(PathBuf, Mmap),
    Checkpoint(checkpoint::Files),
}

pub enum Contents<'a> {
    /// The tensors in the file's order, and the place of each name.
    Gguf(Vec<gguf::Tensor<'a>>, HashMap<String, usize>),
    Checkpoint(Checkpoint<'a>),
}

/// Why a sound tensor cannot be run.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let is_checkpoint =
            path.extension().is_some_and(|end| end == "safetensors" || end == "json");
        if is_checkpoint || path.is_dir() {
            return checkpoint::Files::open(path).map(Self::Checkpoint);
        }
        Ok(Self::Gguf(path.into(), crate::file::map(path)?))
    }

    /// Every file that the model is read from.
    pub fn paths(&self) -> &[PathBuf] {
        match self {
            Self::Gguf(path, _) => std::slice::from_ref(path),
            Self::Checkpoint(files) => &files.paths,
        }
    }

    pub fn contents(&self) -> Result<Contents<'_>> {
        match self {
            Self::Gguf(path, bytes) => {
                let tensors = gguf::tensors(bytes).with_context(|| path.display().to_string())?;
                let places = tensors.iter().map(|tensor| tensor.name.clone()).zip(0..).collect();
                Ok(Contents::Gguf(tensors, places))
            }
            Self::Checkpoint(files) => Checkpoint::new(files).map(Contents::Checkpoint),
        }
    }
}

impl<'a> Contents<'a> {
    /// The names of all but the vectors. A quantized layer's tensors have one between them.
    pub fn matrices(&self) -> Vec<String> {
        match self {
            Self::Gguf(tensors, _) => {
                let matrices = tensors.iter().filter(|tensor| tensor.dimensions.len() >= 2);
                matrices.map(|tensor| tensor.name.clone()).collect()
            }
            Self::Checkpoint(checkpoint) => checkpoint.matrices(),
        }
    }

    /// Whether the matrix is a checkpoint's quantized layer.
    pub fn is_layer(&self, name: &str) -> bool {
        matches!(self, Self::Checkpoint(checkpoint) if checkpoint.is_layer(name))
    }

    pub fn vectors(&self) -> usize {
        match self {
            Self::Gguf(tensors, _) => tensors.len() - self.matrices().len(),
            Self::Checkpoint(checkpoint) => checkpoint.vectors(),
        }
    }

    /// The name that [`matrix`](Self::matrix) knows for one that a user gave.
    pub fn find(&self, name: &str) -> Option<String> {
        match self {
            Self::Gguf(_, places) => places.contains_key(name).then(|| name.into()),
            Self::Checkpoint(checkpoint) => checkpoint.find(name),
        }
    }

    /// `name` must come from this value. The error is [`Unsupported`] unless the model is damaged.
    pub fn matrix(&self, name: &str) -> Result<Source<'a>> {
        let source = match self {
            Self::Gguf(tensors, places) => tensors[places[name]].matrix()?,
            Self::Checkpoint(checkpoint) => checkpoint.matrix(name)?,
        };
        ensure!(source.n > 0 && source.k > 0, Unsupported("it is empty".into()));
        Ok(source)
    }
}

impl Unsupported {
    /// Whether `error` is one of these, or the library's equivalent.
    pub fn is_cause_of(error: &anyhow::Error) -> bool {
        error.is::<Self>() || matches!(error.downcast_ref(), Some(qgemm::Error::Unsupported { .. }))
    }

    pub fn format(name: &str) -> Self {
        Self(format!("the format {name} is not supported"))
    }

    pub fn dimensions(count: usize) -> Self {
        Self(format!("it has {count} dimensions, not 2"))
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
