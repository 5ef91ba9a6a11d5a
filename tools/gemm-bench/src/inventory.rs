//! A model's matrices, grouped by what it takes to multiply them.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};
use qgemm_models::{ErrorKind, Layer, Model};

use crate::layers::{self, printable};
use crate::roles::{Role, expert_number};

/// Twice the largest vocabulary in use. It keeps X and Y within 1 GiB at M = 512.
const MAX_N_PLUS_K: usize = 1 << 19;

/// The matrices of one format and shape. The first stands for them all.
pub struct Group<'a> {
    pub name: String,
    pub layer: Layer<'a>,
    /// How many have each role.
    roles: HashMap<Role, usize>,
}

impl Group<'_> {
    pub fn count(&self) -> usize {
        self.roles.values().sum()
    }

    pub fn count_of(&self, role: Role) -> usize {
        self.roles.get(&role).copied().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Inventory<'a> {
    pub groups: Vec<Group<'a>>,
    /// The names of the matrices that are not run, under each reason, and their bytes.
    pub skipped: BTreeMap<String, Vec<String>>,
    pub skipped_bytes: usize,
    /// The most that a layer has.
    pub experts: usize,
}

impl<'a> Inventory<'a> {
    /// A damaged matrix is an error, and so is a quantized checkpoint that has nothing to run but
    /// its dense matrices.
    pub fn of(model: &'a Model) -> Result<Self> {
        let (mut all, mut places, mut first_skipped_layer) =
            (Self::default(), HashMap::new(), None);
        let role_of = |layer: &Layer<'_>| Role::of(&layer.name(), layer.experts().is_some());
        // Without an output matrix, the largest embedding serves as one.
        let embeddings = model.layers().filter(|layer| role_of(layer) == Role::Embedding);
        let tied = (embeddings.max_by_key(Layer::stored_bytes).map(|layer| layer.name()))
            .filter(|_| model.layers().all(|layer| role_of(&layer) != Role::Output));
        for layer in model.layers() {
            let role = if Some(layer.name()) == tied { Role::Output } else { role_of(&layer) };
            let (count, bytes) = (layer.experts().unwrap_or(1), layer.stored_bytes());
            if role == Role::Expert {
                let number = expert_number(&layer.name()).unwrap_or(count - 1);
                all.experts = all.experts.max(number.min(model.layers().len() * count) + 1);
            }
            let layer = if count > 1 { layer.expert(0) } else { layer };
            // A factor changes no timing. Where it cannot be split off, reading the layer says why.
            let layer = layer.clone().split_factor().map_or(layer, |(split, _)| split);
            let name = printable(&layer.name());
            match shape_of(&layer)? {
                Ok(shape) => {
                    let place = *places.entry(shape).or_insert_with(|| {
                        all.groups.push(Group { name, layer, roles: HashMap::new() });
                        all.groups.len() - 1
                    });
                    *all.groups[place].roles.entry(role).or_default() += count;
                }
                Err(reason) => {
                    if layer.has_parts() {
                        first_skipped_layer
                            .get_or_insert_with(|| format!("layer {name}: {reason}"));
                    }
                    all.skipped.entry(reason).or_default().push(name);
                    all.skipped_bytes += bytes;
                }
            }
        }
        match first_skipped_layer {
            Some(refusal) if !all.groups.iter().any(|group| group.layer.has_parts()) => {
                bail!(refusal)
            }
            _ => Ok(all),
        }
    }
}

/// Its format, N and K, or why it is not run though it may be sound.
fn shape_of(layer: &Layer<'_>) -> Result<Result<(String, usize, usize), String>> {
    match layers::source(layer) {
        Ok(source) if source.n + source.k > MAX_N_PLUS_K => {
            Ok(Err(format!("N + K is over the limit of {MAX_N_PLUS_K}")))
        }
        Ok(source) => Ok(Ok((source.kind.to_string(), source.n, source.k))),
        Err(error) => match error.downcast_ref::<qgemm_models::Error>() {
            Some(lack) if lack.kind() == ErrorKind::Unsupported => Ok(Err(lack.reason().into())),
            _ => Err(error),
        },
    }
}
