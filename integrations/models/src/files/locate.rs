//! From the path that a user gives to the files of one model.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{MappedFile, Signature, hub_cache, list, read_json};
use crate::error::invalid;
use crate::{Error, ErrorKind, Result};

const INDEX_ENDING: &str = ".safetensors.index.json";

/// What browsers and download tools call a file until it is whole.
const UNFINISHED: [&str; 5] = [".incomplete", ".part", ".crdownload", ".download", ".aria2"];

const PIECES: &str = "it has a GGUF file that was cut into pieces: join them in order, with `cat`";

pub enum Found {
    /// Any one part.
    Gguf(PathBuf),
    Safetensors(Shards),
}

/// A checkpoint's files.
pub struct Shards {
    /// There is at least one, and all are in one folder.
    pub paths: Vec<PathBuf>,
    pub index_path: Option<PathBuf>,
    /// The name of the shard that the index gives for each tensor.
    pub places: HashMap<String, String>,
}

pub fn locate(path: &Path) -> Result<Found> {
    if path.is_dir() {
        return below(path);
    } else if is_piece(path) {
        return Err(Error::new(ErrorKind::Incomplete, PIECES).about(path.display()));
    }
    let path = &hub_cache::link_to_blob(path).unwrap_or_else(|| path.into());
    let signature = Signature::of(MappedFile::open(path)?.bytes());
    let folder = path.parent().unwrap_or(path);
    match signature.map_err(|error| error.about(path.display()))? {
        Signature::Gguf => Ok(Found::Gguf(path.clone())),
        Signature::Safetensors => with_shard(path, &list(folder).unwrap_or_default()),
        Signature::Json if has_ending(path, INDEX_ENDING) => match read_index(path)? {
            index if !is_stale(&index) => Ok(Found::Safetensors(index)),
            index => Ok(in_folder(folder)?.unwrap_or(Found::Safetensors(index))),
        },
        Signature::Json if has_ending(path, ".json") => {
            in_folder(folder)?.ok_or_else(|| none(folder))
        }
        // A server's answer to a refused download, for one.
        Signature::Json => Err(invalid("it holds JSON, not a model").about(path.display())),
    }
}

/// The one model in `folder`, or else in one of its folders.
fn below(folder: &Path) -> Result<Found> {
    let snapshots = folder.join("snapshots");
    if snapshots.is_dir() {
        return match (hub_cache::main_snapshot(folder), &list(&snapshots)?[..]) {
            (Some(main), _) => below_snapshot(&main),
            (None, [only]) => below_snapshot(only),
            (None, []) => Err(none(folder)),
            (None, all) => Err(several(&snapshots, all)),
        };
    }
    below_snapshot(folder)
}

fn below_snapshot(folder: &Path) -> Result<Found> {
    if let Some(found) = in_folder(folder)? {
        return Ok(found);
    }
    let is_model = |path: &PathBuf| has_ending(path, ".safetensors") || has_ending(path, ".gguf");
    let mut inner = list(folder)?;
    inner.retain(|path| list(path).is_ok_and(|entries| entries.iter().any(is_model)));
    match &inner[..] {
        [] => Err(none(folder)),
        [only] => in_folder(only)?.ok_or_else(|| none(only)),
        all => Err(several(folder, all)),
    }
}

/// A checkpoint comes before a GGUF file, which has usually been made from it.
fn in_folder(folder: &Path) -> Result<Option<Found>> {
    let entries = list(folder)?;
    let (stale, mut indices): (Vec<_>, Vec<_>) = indices(&entries)?.into_iter().partition(is_stale);
    // transformers takes this file before an index, which an earlier save may have left.
    let whole = folder.join("model.safetensors");
    if entries.contains(&whole) && !indices.iter().any(|index| index.paths.contains(&whole)) {
        return Ok(Some(unindexed(vec![whole])));
    }
    if !indices.is_empty() {
        let paths: Vec<_> = indices.iter().flat_map(|index| index.index_path.clone()).collect();
        return Ok(Some(Found::Safetensors(indices.swap_remove(choose(folder, &paths)?))));
    }
    for ending in [".safetensors", ".gguf"] {
        let mut all: Vec<_> = series(&entries, ending).into_values().collect();
        let firsts: Vec<_> = all.iter().map(|series| series.paths[0].clone()).collect();
        if !all.is_empty() {
            let series = all.swap_remove(choose(folder, &firsts)?);
            return match series.missing() {
                _ if ending == ".gguf" => Ok(Some(Found::Gguf(series.paths[0].clone()))),
                None => Ok(Some(unindexed(series.paths))),
                Some(number) => Err(Error::new(
                    ErrorKind::Incomplete,
                    format_args!("part {number} is missing, as after a cut-off download"),
                )
                .about(series.paths[0].display())),
            };
        }
    }
    // Opening it will say which shard is missing.
    Ok(stale.into_iter().next().map(Found::Safetensors))
}

/// The place of the model among `paths`, beside which there may be its adapter or its projector.
fn choose(folder: &Path, paths: &[PathBuf]) -> Result<usize> {
    let is_extra =
        |name: &str| ["adapter_", "mmproj", "imatrix"].iter().any(|part| name.contains(part));
    // What transformers would load.
    let is_usual = |name: &str| {
        let rest = name.strip_prefix("model").unwrap_or_default();
        rest.starts_with(".safetensors")
            || (rest.starts_with("-0") && rest.ends_with(".safetensors"))
    };
    let tests: [&dyn Fn(&str) -> bool; 3] = [&|_| true, &is_usual, &|name| !is_extra(name)];
    let chosen = tests.iter().find_map(|test| {
        let mut places = (0..paths.len()).filter(|&place| test(&lower_name(&paths[place])));
        places.next().filter(|_| places.next().is_none())
    });
    chosen.ok_or_else(|| several(folder, paths))
}

/// The checkpoint that the file at `path` is a part of.
fn with_shard(path: &Path, entries: &[PathBuf]) -> Result<Found> {
    let has_it =
        |paths: &[PathBuf]| paths.iter().any(|shard| shard.file_name() == path.file_name());
    if let Some(index) = indices(entries)?.into_iter().find(|index| has_it(&index.paths)) {
        return Ok(Found::Safetensors(index));
    }
    let mut all = series(entries, ".safetensors").into_values();
    let whole = all.find(|series| has_it(&series.paths) && series.missing().is_none());
    Ok(unindexed(whole.map_or_else(|| vec![path.into()], |series| series.paths)))
}

fn unindexed(paths: Vec<PathBuf>) -> Found {
    Found::Safetensors(Shards { paths, index_path: None, places: HashMap::new() })
}

fn indices(entries: &[PathBuf]) -> Result<Vec<Shards>> {
    entries
        .iter()
        .filter(|path| has_ending(path, INDEX_ENDING))
        .map(|path| read_index(path))
        .collect()
}

fn read_index(path: &Path) -> Result<Shards> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let places = read_json::<Index>(path)?.weight_map;
    let names: BTreeSet<&str> = places.values().map(String::as_str).collect();
    let refuse = |reason: String| Err(invalid(reason).about(path.display()));
    if let Some(name) = names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref()))
    {
        return refuse(format!("{name:?} is not a file beside it"));
    } else if names.is_empty() {
        return refuse("it names no shard".into());
    }
    let paths = names.into_iter().map(|name| path.with_file_name(name)).collect();
    Ok(Shards { paths, index_path: Some(path.into()), places })
}

/// Tools that convert a model copy its index too, which then names none of the new files.
fn is_stale(index: &Shards) -> bool {
    !index.paths.iter().any(|path| path.exists())
}

/// Files that are named like `model-00001-of-00003.gguf` and belong together, or one other file.
#[derive(Default)]
struct Series {
    paths: Vec<PathBuf>,
    numbers: BTreeSet<u32>,
    total: u32,
}

impl Series {
    fn missing(&self) -> Option<u32> {
        (1..=self.total).find(|number| !self.numbers.contains(number))
    }
}

fn series(entries: &[PathBuf], ending: &str) -> BTreeMap<(String, u32), Series> {
    let mut all = BTreeMap::<_, Series>::new();
    for path in entries.iter().filter(|path| has_ending(path, ending) && !path.is_dir()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let numbered = || {
            let (rest, total) = name[..name.len() - ending.len()].rsplit_once('-')?;
            let (rest, _) =
                rest.rsplit_once('-').filter(|(_, of)| of.eq_ignore_ascii_case("of"))?;
            let (stem, number) = rest.rsplit_once('-')?;
            Some((stem, number.parse().ok()?, total.parse().ok()?))
        };
        let (stem, number, total) = numbered().unwrap_or((&name, 1, 1));
        let series = all.entry((stem.to_owned(), total)).or_default();
        series.paths.push(path.clone());
        series.numbers.insert(number);
        series.total = total;
    }
    all
}

fn lower_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn has_ending(path: &Path, ending: &str) -> bool {
    lower_name(path).ends_with(ending)
}

/// Such as `model.gguf.part1of2`, from before GGUF had a way to be split.
fn is_piece(path: &Path) -> bool {
    let name = lower_name(path);
    name.contains(".gguf-split-")
        || name.split_once(".gguf.part").is_some_and(|(_, numbers)| numbers.contains("of"))
}

fn several(folder: &Path, paths: &[PathBuf]) -> Error {
    const SHOWN: usize = 8;
    let names = paths.iter().take(SHOWN).map(|path| path.file_name().unwrap_or_default());
    let names: Vec<_> = names.map(|name| name.to_string_lossy()).collect();
    let more = if paths.len() > SHOWN { ", …" } else { "" };
    invalid(format_args!("it has several models, so name one: {}{more}", names.join(", ")))
        .about(folder.display())
}

/// Says what `folder` has in place of a model.
fn none(folder: &Path) -> Error {
    // Hugging Face's tools keep what they have yet to finish in one of these.
    let places = ["", "blobs", "../../blobs", ".cache/huggingface/download"];
    let entries: Vec<_> =
        places.iter().flat_map(|place| list(&folder.join(place))).flatten().collect();
    if entries.iter().any(|path| is_piece(path)) {
        return Error::new(ErrorKind::Incomplete, PIECES).about(folder.display());
    }
    let has = |endings: &[&str]| {
        entries.iter().any(|path| endings.iter().any(|ending| has_ending(path, ending)))
    };
    let (kind, hint) = if has(&UNFINISHED) {
        (ErrorKind::Incomplete, ", only a download that has not finished")
    } else if has(&[".bin", ".pt", ".pth", ".onnx"]) {
        (ErrorKind::Unsupported, ", and PyTorch's and ONNX's files are not read")
    } else {
        (ErrorKind::NotFound, "")
    };
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    Error::new(kind, format_args!("it has no GGUF or safetensors file{hint}"))
        .about(folder.display())
}
