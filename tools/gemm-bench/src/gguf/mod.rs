//! A GGUF model: one file, or all the parts of a split one.

mod file;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bench_kit::source::Source;
use memmap2::Mmap;

use file::Tensor;

pub struct Files {
    pub paths: Vec<PathBuf>,
    maps: Vec<Mmap>,
}

pub struct Model<'a> {
    /// In the order of the files.
    tensors: Vec<Tensor<'a>>,
    places: HashMap<String, usize>,
}

impl Files {
    /// `path` may be any part. The others must lie beside it, named as `llama-gguf-split` does.
    pub fn open(path: &Path) -> Result<Self> {
        let map = crate::file::map(path)?;
        let file::File { part, parts, .. } =
            file::read(&map).with_context(|| path.display().to_string())?;
        if parts == 1 {
            return Ok(Self { paths: vec![path.into()], maps: vec![map] });
        }
        let ending = |part: u16| format!("-{:05}-of-{parts:05}.gguf", u32::from(part) + 1);
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending(part)));
        let stem = name.with_context(|| {
            format!(
                "{} is part of a split model, so its name must end in {}",
                path.display(),
                ending(part)
            )
        })?;
        let paths: Vec<_> =
            (0..parts).map(|part| path.with_file_name(stem.to_owned() + &ending(part))).collect();
        let maps = paths.iter().map(|path| crate::file::map(path)).collect::<Result<_>>()?;
        Ok(Self { paths, maps })
    }
}

impl<'a> Model<'a> {
    pub fn new(files: &'a Files) -> Result<Self> {
        let (mut tensors, mut places, count) = (Vec::new(), HashMap::new(), files.paths.len());
        for (index, (path, map)) in files.paths.iter().zip(&files.maps).enumerate() {
            let path = path.display();
            let file = file::read(map).with_context(|| path.to_string())?;
            let is_in_place = [file.part, file.parts].map(usize::from) == [index, count];
            ensure!(is_in_place, "{path} is not part {} of {count}", index + 1);
            for tensor in file.tensors {
                let is_new = places.insert(tensor.name.clone(), tensors.len()).is_none();
                ensure!(is_new, "{path} repeats the tensor {}", tensor.name);
                tensors.push(tensor);
            }
        }
        Ok(Self { tensors, places })
    }

    /// The names of all but the vectors. Of several experts, it is that of the first.
    pub fn matrices(&self) -> Vec<String> {
        let name =
            |tensor: &Tensor<'_>| tensor.name.clone() + if tensor.count() > 1 { "[0]" } else { "" };
        self.tensors.iter().filter(|tensor| tensor.dimensions.len() >= 2).map(name).collect()
    }

    pub fn vectors(&self) -> usize {
        self.tensors.iter().filter(|tensor| tensor.dimensions.len() < 2).count()
    }

    /// The tensor that `name` means, and which of its matrices. `name[3]` is an expert.
    pub fn find(&self, name: &str) -> Option<(&Tensor<'a>, usize)> {
        let tensor = |name: &str| self.places.get(name).map(|&place| &self.tensors[place]);
        if let Some(tensor) = tensor(name).filter(|tensor| tensor.count() <= 1) {
            return Some((tensor, 0));
        }
        let (name, index) = name.strip_suffix(']')?.rsplit_once('[')?;
        Some((tensor(name)?, index.parse().ok()?))
    }

    pub fn matrix(&self, name: &str) -> Result<Source<'a>> {
        let (tensor, index) = self.find(name).context("there is no such tensor")?;
        tensor.matrix(index)
    }
}
