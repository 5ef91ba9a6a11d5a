//! A GGUF model: one file, or all the parts of a split one.

mod factor;
mod header;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use factor::scaled;
use header::Header;

use crate::Result;
use crate::error::invalid;
use crate::files::{MappedFile, Signature};
use crate::layer::LayerInfo;
use crate::model::Contents;
use crate::tensor::TensorInfo;

/// `path` may be any part.
pub fn read(path: &Path) -> Result<Contents> {
    let open = |file: MappedFile| Ok((file.read(Signature::Gguf, header::read)?, file));
    let given = open(MappedFile::open(path)?)?;
    let parts = match given.0.parts {
        1 => vec![given],
        _ => (part_paths(path, &given.0)?.iter())
            .map(|path| MappedFile::open_part(path).and_then(open))
            .collect::<Result<_>>()?,
    };

    let (mut contents, mut names, count) = (Contents::default(), HashSet::new(), parts.len());
    let rotated: HashSet<_> = parts.iter().flat_map(|part| part.0.rotated.clone()).collect();
    for (index, (header, file)) in parts.into_iter().enumerate() {
        let refuse = |reason: String| Err(invalid(reason).about(file.path.display()));
        if [header.part, header.parts].map(usize::from) != [index, count] {
            return refuse(format!("it is not part {} of {count}", index + 1));
        }
        contents.metadata.extend(header.metadata);
        for tensor in header.tensors {
            if !names.insert(tensor.name.clone()) {
                return refuse(format!("it repeats the tensor {}", tensor.name));
            }
            if tensor.shape.len() >= 2 {
                let (name, tensors) = (tensor.name.clone(), vec![contents.tensors.len()]);
                // ggml has no more than four dimensions.
                let stack = match tensor.shape[..] {
                    [count, _, _] => Some(count),
                    [outer, inner, _, _] => Some(outer.saturating_mul(inner)),
                    _ => None,
                };
                contents.layers.push(LayerInfo {
                    name,
                    tensors,
                    has_parts: false,
                    stack,
                    is_transposed: false,
                    is_rotated: rotated.contains(&tensor.name),
                });
            }
            contents.tensors.push(TensorInfo { file: index, ..tensor });
        }
        contents.files.push(file);
    }
    Ok(contents)
}

/// They lie beside `path`, named as `llama-gguf-split` does.
fn part_paths(path: &Path, &Header { part, parts, .. }: &Header) -> Result<Vec<PathBuf>> {
    let number = |part: u16| format!("{:05}", u32::from(part) + 1);
    let ending = format!("-{}-of-{parts:05}.gguf", number(part));
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if !name.to_ascii_lowercase().ends_with(&ending) {
        let reason = format_args!("it is part of a split model, so its name must end in {ending}");
        return Err(invalid(reason).about(path.display()));
    }
    let (stem, rest) = name.split_at(name.len() - ending.len() + 1);
    let rest = &rest[number(part).len()..];
    Ok((0..parts)
        .map(|part| path.with_file_name(format!("{stem}{}{rest}", number(part))))
        .collect())
}
