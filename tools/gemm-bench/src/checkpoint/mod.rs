//! Safetensors checkpoints, sharded or not: dense matrices, and quantized layers of several tensors.

mod files;
mod layers;
mod parts;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bench_kit::source::Source;
use qgemm::Format;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

pub use files::Files;
use parts::Parts;

use crate::model_file::Unsupported;

/// A layer is quantized if it has one of these tensors.
const MARKS: [&str; 5] = [".qweight", ".weight_packed", ".weight_scale", ".weight.absmax", ".SCB"];

pub struct Checkpoint<'a> {
    tensors: BTreeMap<String, TensorView<'a>>,
    config: &'a Value,
}

impl<'a> Checkpoint<'a> {
    pub fn new(files: &'a Files) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for (path, bytes) in files.paths.iter().zip(&files.shards) {
            // The crate's messages already hold their causes.
            let shard = SafeTensors::deserialize(bytes).map_err(|error| anyhow::anyhow!("{error}"));
            let shard = shard
                .with_context(|| format!("{} is not a sound safetensors file", path.display()))?;
            for (name, view) in shard.iter() {
                let is_new = tensors.insert(name.to_owned(), view).is_none();
                ensure!(is_new, "{} repeats tensor {name}", path.display());
            }
        }
        Ok(Self { tensors, config: &files.config })
    }

    pub fn matrices(&self) -> Vec<String> {
        let names = self.tensors.iter().filter_map(|(name, view)| {
            self.layer_of(name).or((view.shape().len() >= 2).then_some(name))
        });
        let mut names: Vec<String> = names.map(str::to_owned).collect();
        names.dedup();
        names
    }

    pub fn vectors(&self) -> usize {
        let others = self.tensors.iter().filter(|(name, _)| self.layer_of(name).is_none());
        others.filter(|(_, view)| view.shape().len() < 2).count()
    }

    /// Takes a layer's name, or that of any of its tensors.
    pub fn find(&self, name: &str) -> Option<String> {
        if self.is_layer(name) {
            return Some(name.into());
        }
        let names = [name.into(), format!("{name}.weight")];
        let tensor = names.into_iter().find(|name| self.tensors.contains_key(name))?;
        Some(self.layer_of(&tensor).unwrap_or(&tensor).into())
    }

    pub fn matrix(&self, name: &str) -> Result<Source<'a>> {
        if self.is_layer(name) {
            return layers::read(&Parts::new(&self.tensors, name), self.config);
        }
        let view = &self.tensors[name];
        let format = match view.dtype() {
            Dtype::BF16 => Format::Bf16,
            Dtype::F16 => Format::F16,
            Dtype::F32 => Format::F32,
            other => bail!(Unsupported::format(&other.to_string().to_lowercase())),
        };
        let &[n, k] = view.shape() else { bail!(Unsupported::dimensions(view.shape().len())) };
        Ok(Source::from_blocks(format, view.data(), n, k))
    }

    pub fn is_layer(&self, name: &str) -> bool {
        MARKS.iter().any(|mark| self.tensors.contains_key(&format!("{name}{mark}")))
    }

    /// The quantized layer that a tensor belongs to. Its own name has at most three parts.
    fn layer_of<'n>(&self, tensor: &'n str) -> Option<&'n str> {
        let mut prefixes = tensor.rmatch_indices('.').take(3).map(|(dot, _)| &tensor[..dot]);
        prefixes.find(|prefix| self.is_layer(prefix))
    }
}
