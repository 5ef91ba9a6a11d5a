//! A model on disk, whether it is a GGUF file or a safetensors checkpoint.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bench_kit::source::Source;

use crate::checkpoint::{self, Checkpoint};
use crate::gguf;

pub enum ModelFile {
    Gguf(gguf::Files),
    Checkpoint(checkpoint::Files),
}

pub enum Contents<'a> {
    Gguf(gguf::Model<'a>),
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
        gguf::Files::open(path).map(Self::Gguf)
    }

    /// Every file that the model is read from.
    pub fn paths(&self) -> &[PathBuf] {
        match self {
            Self::Gguf(files) => &files.paths,
            Self::Checkpoint(files) => &files.paths,
        }
    }

    pub fn contents(&self) -> Result<Contents<'_>> {
        match self {
            Self::Gguf(files) => gguf::Model::new(files).map(Contents::Gguf),
            Self::Checkpoint(files) => Checkpoint::new(files).map(Contents::Checkpoint),
        }
    }
}

impl<'a> Contents<'a> {
    /// The names of all but the vectors. A quantized layer's tensors have one between them.
    pub fn matrices(&self) -> Vec<String> {
        match self {
            Self::Gguf(model) => model.matrices(),
            Self::Checkpoint(checkpoint) => checkpoint.matrices(),
        }
    }

    /// How many matrices one of [`matrices`](Self::matrices) stands for: all of its experts.
    pub fn count(&self, name: &str) -> usize {
        match self {
            Self::Gguf(model) => model.find(name).map_or(0, |(tensor, _)| tensor.count()),
            Self::Checkpoint(_) => 1,
        }
    }

    /// Whether the matrix is a checkpoint's quantized layer.
    pub fn is_layer(&self, name: &str) -> bool {
        matches!(self, Self::Checkpoint(checkpoint) if checkpoint.is_layer(name))
    }

    pub fn vectors(&self) -> usize {
        match self {
            Self::Gguf(model) => model.vectors(),
            Self::Checkpoint(checkpoint) => checkpoint.vectors(),
        }
    }

    /// The name that [`matrix`](Self::matrix) knows for one that a user gave.
    pub fn find(&self, name: &str) -> Option<String> {
        match self {
            Self::Gguf(model) => model.find(name).map(|_| name.into()),
            Self::Checkpoint(checkpoint) => checkpoint.find(name),
        }
    }

    /// `name` must come from this value. The error is [`Unsupported`] unless the model is damaged.
    pub fn matrix(&self, name: &str) -> Result<Source<'a>> {
        let source = match self {
            Self::Gguf(model) => model.matrix(name)?,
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
