//! An open GGUF file.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::{Device, Tensor};
use qgemm_models::Model;

pub struct ModelFile {
    pub content: Content,
    pub reader: BufReader<File>,
    /// The same file, for the weights that qgemm packs.
    pub model: Model,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let model = Model::open(path).map_err(|error| anyhow!("{}", error.reason()))?;
        let mut reader = BufReader::new(File::open(model.paths().next().unwrap_or(path))?);
        let content = Content::read(&mut reader).context("candle cannot read it as a GGUF file")?;
        let file = Self { content, reader, model };
        let architecture = file.text("general.architecture")?;
        ensure!(
            architecture == "llama",
            "the architecture {architecture:?} is not supported, only \"llama\""
        );
        Ok(file)
    }

    pub fn value(&self, key: &str) -> Result<&Value> {
        self.content.metadata.get(key).with_context(|| format!("it has no {key}"))
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        Ok(self.value(key)?.to_string().ok().with_context(|| format!("{key} is not text"))?)
    }

    /// `None` if the key is absent.
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        let count =
            |value: &Value| value.to_u64().ok().and_then(|count| usize::try_from(count).ok());
        let value = self.content.metadata.get(key);
        value.map(|value| count(value).with_context(|| format!("{key} is not a count"))).transpose()
    }

    /// `None` if the key is absent.
    pub fn number(&self, key: &str) -> Result<Option<f32>> {
        let number = |value: &Value| {
            value.to_f32().ok().filter(|number| number.is_normal() && *number > 0.0)
        };
        let value = self.content.metadata.get(key);
        value
            .map(|value| number(value).with_context(|| format!("{key} is not a positive number")))
            .transpose()
    }

    pub fn has(&self, tensor: &str) -> bool {
        self.content.tensor_infos.contains_key(tensor)
    }

    pub fn dims(&self, tensor: &str) -> Result<&[usize]> {
        let info = self.content.tensor_infos.get(tensor);
        Ok(info.with_context(|| format!("it has no tensor {tensor}"))?.shape.dims())
    }

    pub fn check_dims(&self, tensor: &str, expected: &[usize]) -> Result<()> {
        let dims = self.dims(tensor)?;
        ensure!(dims == expected, "tensor {tensor} has the shape {dims:?}, but needs {expected:?}");
        Ok(())
    }

    pub fn vector(&mut self, tensor: &str, len: usize) -> Result<Tensor> {
        self.check_dims(tensor, &[len])?;
        let stored = self.content.tensor(&mut self.reader, tensor, &Device::Cpu);
        Ok(stored
            .with_context(|| format!("cannot read tensor {tensor}"))?
            .dequantize(&Device::Cpu)?)
    }
}
