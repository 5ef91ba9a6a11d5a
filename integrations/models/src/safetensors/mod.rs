//! A safetensors checkpoint: the tensors of all its shards, as one list.

mod header;
mod layers;
mod stacks;

use std::collections::HashSet;

use layers::split_name;

use crate::Result;
use crate::checkpoint::Settings;
use crate::error::invalid;
use crate::files::{MappedFile, Shards, Signature};
use crate::model::Contents;
use crate::tensor::TensorInfo;

pub fn read(shards: Shards) -> Result<Contents> {
    let (mut files, mut tensors, mut settings) = (Vec::new(), Vec::new(), Settings::default());
    for (index, path) in shards.paths.iter().enumerate() {
        let file = MappedFile::open_part(path)?;
        let header = file.read(Signature::Safetensors, header::read)?;
        tensors.extend(header.tensors.into_iter().map(|info| TensorInfo { file: index, ..info }));
        settings.add_metadata(path, &header.metadata);
        files.push(file);
    }
    tensors.sort_by(|a, b| a.name.cmp(&b.name));
    let tensors = without_old_copies(tensors, &shards)?;
    let mut layers = layers::find(&tensors);
    // PrismML's checkpoints describe their rotations in this file.
    if shards.paths[0].with_file_name("hadamard.json").symlink_metadata().is_ok() {
        layers.iter_mut().for_each(|layer| layer.is_rotated = true);
    }

    let is_listed =
        |name: &str| layers.binary_search_by(|layer| layer.name.as_str().cmp(name)).is_ok();
    let is_layer = |name: &str| is_listed(name) || is_listed(&format!("{name}.weight"));
    let mut other_paths = settings.add_files(&shards.paths[0].with_file_name(""), &is_layer)?;
    other_paths.extend(shards.index_path);
    Ok(Contents { files, other_paths, tensors, layers, metadata: Vec::new(), settings })
}

/// A patched upload leaves old tensors in their shards, and points the index at the new ones.
/// Otherwise the shards are believed, since an index may be that of the model before it was quantized.
fn without_old_copies(mut tensors: Vec<TensorInfo>, shards: &Shards) -> Result<Vec<TensorInfo>> {
    let is_listed = |tensor: &TensorInfo| {
        let place = shards.places.get(&tensor.name).map(AsRef::as_ref);
        place.is_some() && place == shards.paths[tensor.file].file_name()
    };
    let module = |tensor: &TensorInfo| (tensor.file, split_name(&tensor.name).0.to_owned());
    let same_name = |a: &TensorInfo, b: &TensorInfo| a.name == b.name;
    let settled = tensors
        .chunk_by(same_name)
        .filter(|copies| copies.len() > 1 && copies.iter().any(is_listed));
    let old_modules: HashSet<_> =
        settled.flatten().filter(|copy| !is_listed(copy)).map(module).collect();
    if !old_modules.is_empty() {
        // What only an old copy of a layer has, such as its `g_idx`, goes with it.
        tensors.retain(|tensor| is_listed(tensor) || !old_modules.contains(&module(tensor)));
    }
    if let Some([first, second]) = tensors.array_windows().find(|[a, b]| same_name(a, b)) {
        let (name, [first, second]) =
            (&first.name, [first, second].map(|copy| shards.paths[copy.file].display()));
        return Err(invalid(format_args!(
            "{first} and {second} both have the tensor {name}, and no index says which counts"
        )));
    }
    Ok(tensors)
}
