//! Reading files in place, and writing them whole.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use tempfile::NamedTempFile;

use crate::interruption::remove_if_interrupted;

pub fn map(path: &Path) -> Result<Mmap> {
    let attempt = || {
        // Asked first, because opening a named pipe would wait for a writer.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        // SAFETY: the mapping is only read. The user must not change the file while it runs.
        Ok(unsafe { Mmap::map(&File::open(path)?) }?)
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// Fails now where [`write_whole`] would fail later. That replaces whatever has the name, which
/// must not be a folder, a device or a link.
pub fn check_writable(path: &Path) -> Result<()> {
    let attempt = || match path.symlink_metadata() {
        Ok(existing) => {
            ensure!(existing.is_file(), "it is not a regular file");
            File::options().write(true).open(path)?;
            Ok(temporary_beside(path).map(drop)?)
        }
        // Only making it shows that the name is allowed.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let _watch = remove_if_interrupted(path);
            File::create_new(path)?;
            Ok(std::fs::remove_file(path)?)
        }
        Err(error) => Err(error.into()),
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// The file appears whole or not at all.
pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let temporary = temporary_beside(path)?;
    let file = &temporary.0;
    let mut buffer = BufWriter::new(file.as_file());
    write(&mut buffer)?;
    buffer.flush()?;
    drop(buffer);
    temporary.0.persist(path)?;
    Ok(())
}

/// The file, and what removes it if the program is interrupted.
fn temporary_beside(path: &Path) -> std::io::Result<(NamedTempFile, impl Sized)> {
    let (folder, mut watch) = (path.parent().unwrap_or(Path::new("")), None);
    let file = tempfile::Builder::new().make_in(folder, |name| {
        drop(watch.take());
        watch = Some(remove_if_interrupted(name));
        File::create_new(name)
    })?;
    Ok((file, watch))
}

/// Whether two paths name one file, which need not exist yet.
pub fn is_same(a: &Path, b: &Path) -> bool {
    let place = |path: &Path| {
        let path = path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    same_file::is_same_file(a, b).unwrap_or_else(|_| place(a).is_some_and(|a| Some(a) == place(b)))
}
