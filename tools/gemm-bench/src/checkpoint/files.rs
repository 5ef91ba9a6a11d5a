//! Finds and maps a checkpoint's shards, and reads the configuration beside them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use serde_json::Value;

/// Far above any real index or configuration.
const MAX_JSON_BYTES: usize = 64 << 20;

const INDEX_ENDING: &str = ".safetensors.index.json";

pub struct Files {
    /// The shards, and then the JSON files.
    pub paths: Vec<PathBuf>,
    pub(super) shards: Vec<Mmap>,
    /// The `quantization_config`, or null.
    pub(super) config: Value,
}

impl Files {
    /// `path` is the folder, its index or configuration, or any one shard.
    pub fn open(path: &Path) -> Result<Self> {
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        let (mut paths, index) = find_shards(path, folder)?;
        let shards = paths.iter().map(|path| crate::file::map(path)).collect::<Result<_>>()?;
        paths.extend(index);

        let mut config = Value::Null;
        // Older GPTQ and AWQ checkpoints have a file of their own.
        for (name, place) in [
            ("config.json", "/quantization_config"),
            ("quantize_config.json", ""),
            ("quant_config.json", ""),
        ] {
            let path = folder.join(name);
            if path.exists() && config.is_null() {
                config = read_json(&path)?.pointer(place).cloned().unwrap_or_default();
                paths.push(path);
            }
        }
        Ok(Self { paths, shards, config })
    }
}

/// The shards, and the index that listed them.
fn find_shards(path: &Path, folder: &Path) -> Result<(Vec<PathBuf>, Option<PathBuf>)> {
    let indices =
        if ends_with(path, INDEX_ENDING) { vec![path.into()] } else { list(folder, INDEX_ENDING)? };
    if ends_with(path, ".safetensors") && !path.is_dir() {
        for index in indices {
            let shards = read_index(&index, folder)?;
            if shards.iter().any(|shard| shard.file_name() == path.file_name()) {
                return Ok((shards, Some(index)));
            }
        }
        return Ok((vec![path.into()], None));
    }
    match (&indices[..], &list(folder, ".safetensors")?[..]) {
        ([index], _) => Ok((read_index(index, folder)?, Some(index.clone()))),
        ([], [only]) => Ok((vec![only.clone()], None)),
        ([], []) => bail!("{} has no safetensors file", path.display()),
        _ => bail!("{} has several checkpoints: name one of their files", path.display()),
    }
}

fn read_index(index: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let json = read_json(index)?;
    let places = json["weight_map"].as_object();
    let places = places.with_context(|| format!("{} has no weight_map", index.display()))?;
    let mut shards = BTreeSet::new();
    for place in places.values() {
        let name =
            place.as_str().filter(|&name| Path::new(name).file_name() == Some(name.as_ref()));
        shards.insert(
            name.with_context(|| format!("{}: {place} is not a file beside it", index.display()))?,
        );
    }
    Ok(shards.into_iter().map(|name| folder.join(name)).collect())
}

fn read_json(path: &Path) -> Result<Value> {
    let bytes = crate::file::map(path)?;
    ensure!(bytes.len() <= MAX_JSON_BYTES, "{} is over {MAX_JSON_BYTES} bytes", path.display());
    serde_json::from_slice(&bytes).with_context(|| format!("{} is not valid JSON", path.display()))
}

fn ends_with(path: &Path, ending: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes())
}

fn list(folder: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    // The parent of a bare file name is empty, which is no folder's name.
    let entries = Path::new(".").join(folder).read_dir();
    let entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    let paths = entries.flatten().map(|entry| folder.join(entry.file_name()));
    Ok(paths.filter(|path| ends_with(path, ending)).collect())
}
