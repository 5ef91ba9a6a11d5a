//! Finding a model's files, and reading them in place.

mod hub_cache;
mod locate;
mod signature;

use std::fs::File;
use std::path::{Path, PathBuf};

use jiter::JsonValue;
use memmap2::Mmap;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use locate::{Found, Shards, locate};
pub use signature::Signature;

use crate::error::{cut_off, invalid};
use crate::{Error, ErrorKind, Result};

/// Far above any real index or configuration.
const MAX_JSON_BYTES: usize = 64 << 20;

pub struct MappedFile {
    pub path: PathBuf,
    map: Mmap,
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let refused = |error| Error::io(path, &error);
        // Asked first, because opening a named pipe would wait for a writer.
        if !path.metadata().map_err(refused)?.is_file() {
            return Err(invalid("it is not a regular file").about(path.display()));
        }
        // aria2 writes under the final name, and fills a file of the full size in any order.
        if path.with_added_extension("aria2").exists() {
            let reason = "its download has not finished: aria2's control file lies beside it";
            return Err(Error::new(ErrorKind::Incomplete, reason).about(path.display()));
        }
        // SAFETY: the mapping is only read. `Model` says that its files must not be changed.
        let map = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        Ok(Self { path: path.into(), map: map.map_err(refused)? })
    }

    /// One of several files, without which the model is not whole.
    pub fn open_part(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                let reason = "this part of the model is missing, as after a cut-off download";
                Error::new(ErrorKind::Incomplete, reason).about(path.display())
            }
            _ => error,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Checks that it starts as it should, and has `read` do the rest. An error names the file.
    pub fn read<T>(&self, kind: Signature, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let content = kind.check(self.bytes()).and_then(|()| read(self.bytes()));
        content.map_err(|error| error.about(self.path.display()))
    }

    /// Takes the pages of `bytes`, a part of this file, out of the process. They stay in the
    /// system's cache.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub fn release(&self, bytes: &[u8]) {
        #[cfg(unix)]
        {
            let start = bytes.as_ptr().addr() - self.map.as_ptr().addr();
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is shared and read-only, so its pages come back unchanged when
            // they are next read. A refusal does no harm.
            let _ = unsafe { self.map.unchecked_advise_range(advice, start, bytes.len()) };
        }
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    MappedFile::open(path)?.read(Signature::Json, parse_json)
}

/// JSON as Python writes it, and as Notepad saves it.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if bytes.len() > MAX_JSON_BYTES {
        return Err(invalid(format_args!("it is over the limit of {MAX_JSON_BYTES} bytes")));
    }
    let bytes = bytes.strip_prefix(signature::BYTE_ORDER_MARK).unwrap_or(bytes);
    let json = JsonValue::parse(bytes, true).map_err(|error| match error.index {
        index if index >= bytes.len() => cut_off("its JSON does not end"),
        _ => invalid(format_args!("it is not valid JSON: {}", error.description(bytes))),
    })?;
    serde_json::from_value(standard(&json)).map_err(invalid)
}

/// Numbers that standard JSON lacks become null. No setting is one.
fn standard(json: &JsonValue<'_>) -> Value {
    match json {
        JsonValue::Null | JsonValue::BigInt(_) => Value::Null,
        JsonValue::Bool(value) => (*value).into(),
        JsonValue::Int(value) => (*value).into(),
        JsonValue::Float(value) => (*value).into(),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(items) => items.iter().map(standard).collect(),
        JsonValue::Object(entries) => {
            entries.iter().map(|(key, value)| (key.as_ref(), standard(value))).collect()
        }
    }
}

/// The entries of a folder in order, without hidden ones such as macOS's `._NAME`.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    // The parent of a bare file name is empty, which is no folder's name.
    let entries =
        Path::new(".").join(folder).read_dir().map_err(|error| Error::io(folder, &error))?;
    let names = entries.flatten().map(|entry| entry.file_name());
    let shown = names.filter(|name| !name.as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(|name| folder.join(name)).collect();
    paths.sort();
    Ok(paths)
}
