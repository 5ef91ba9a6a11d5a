//! Reading input files in place.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;

pub fn map(path: &Path) -> Result<Mmap> {
    let attempt = || {
        // Asked first, because opening a named pipe would wait for a writer.
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        // SAFETY: the mapping is only read. As with any tool that maps a model, the user must not
        // change the file while it runs.
        Ok(unsafe { Mmap::map(&File::open(path)?) }?)
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}
