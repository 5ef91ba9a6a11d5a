//! Hugging Face's cache, where a model's folder looks like this:
//!
//! ```text
//! blobs/HASH                   each file's content
//! refs/main                    the name of a commit
//! snapshots/COMMIT/NAME        a link to a blob
//! ```

use std::path::{Path, PathBuf};

use super::list;

/// The folders that a repository's files may be in, below its snapshot.
const MAX_DEPTH: usize = 4;

/// The snapshot of the branch `main`, if `folder` is a model's and has that.
pub fn main_snapshot(folder: &Path) -> Option<PathBuf> {
    let reference = Some(folder.join("refs/main")).filter(|path| path.is_file())?;
    let commit = std::fs::read_to_string(reference).ok()?;
    let snapshots = list(&folder.join("snapshots")).ok()?;
    snapshots.into_iter().find(|path| path.file_name() == Some(commit.trim().as_ref()))
}

/// The link that gives a blob its name and its neighbours, if `path` is a blob.
pub fn link_to_blob(path: &Path) -> Option<PathBuf> {
    // A link into the cache from a snapshot is already such a name.
    let blobs = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
    let folder = blobs.parent().filter(|_| blobs.ends_with("blobs"))?;
    let blob = path.canonicalize().ok()?;
    let snapshots = main_snapshot(folder).into_iter().chain(list(&folder.join("snapshots")).ok()?);
    snapshots.into_iter().find_map(|snapshot| find_link(&snapshot, &blob, MAX_DEPTH))
}

fn find_link(path: &Path, blob: &Path, depth: usize) -> Option<PathBuf> {
    if path.symlink_metadata().ok()?.is_dir() {
        let depth = depth.checked_sub(1)?;
        return list(path).ok()?.iter().find_map(|entry| find_link(entry, blob, depth));
    }
    (path.canonicalize().ok()? == blob).then(|| path.into())
}
