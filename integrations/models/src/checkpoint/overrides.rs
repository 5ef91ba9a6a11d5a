//! Settings that hold for some layers only, and each writer's way to say for which.

use std::collections::HashMap;

use serde_json::Value;

use super::pattern::Patterns;
use crate::Result;

/// How the names of a vision model's modules start, and those of their tensors. Settings have the
/// former, and transformers saves the latter.
const RENAMED: [(&str, &str); 6] = [
    ("model.language_model.", "language_model.model."),
    ("model.language_model.", "model."),
    ("model.multi_modal_projector.", "multi_modal_projector."),
    ("model.vision_tower.", "vision_tower."),
    ("model.visual.", "visual."),
    ("lm_head", "language_model.lm_head"),
];

/// An object whose values are sets of settings, with what picks among them.
#[derive(Default)]
pub struct Overrides {
    /// Those of the sets.
    keys: Vec<String>,
    /// The sets that name a layer, by their places.
    named: HashMap<String, Vec<usize>>,
    patterns: Patterns,
    /// The sets for a class of modules, such as `Linear`, which a checkpoint does not record.
    for_classes: Vec<usize>,
}

impl Overrides {
    /// GPTQModel's `dynamic`, whose keys are patterns. One that starts with `-:` is for layers that
    /// were left as floats.
    pub fn dynamic(sets: &Value) -> Self {
        Self::from(sets, |all, key, _, place| {
            let pattern = key.strip_prefix("+:").or(key.strip_prefix("-:")).unwrap_or(key);
            all.patterns.add_at_start(pattern, place);
        })
    }

    /// AutoRound's `extra_config`, whose keys are layers' names, or else patterns.
    pub fn extra_config(sets: &Value, is_layer: &dyn Fn(&str) -> bool) -> Self {
        Self::from(sets, |all, key, _, place| {
            match names(key, RENAMED).any(|name| is_layer(&name)) {
                true => all.named.entry(key.into()).or_default().push(place),
                false => all.patterns.add_anywhere(key, place),
            }
        })
    }

    /// compressed-tensors' `config_groups`. One may be for activations alone.
    pub fn config_groups(sets: &Value) -> Self {
        Self::from(sets, |all, _, group, place| match group["weights"] {
            Value::Null => {}
            _ => all.add_targets(group, place),
        })
    }

    /// The transforms of compressed-tensors that are applied to X or Y.
    pub fn rotations(transforms: &Value) -> Self {
        Self::from(&transforms["config_groups"], |all, _, group, place| {
            (group["apply"].as_array().into_iter().flatten())
                .filter(|step| step["location"] == "input" || step["location"] == "output")
                .for_each(|step| all.add_targets(step, place));
        })
    }

    fn from(sets: &Value, add: impl Fn(&mut Self, &str, &Value, usize)) -> Self {
        let mut all = Self::default();
        for (place, (key, set)) in sets.as_object().into_iter().flatten().enumerate() {
            add(&mut all, key, set, place);
            all.keys.push(key.clone());
        }
        all
    }

    fn add_targets(&mut self, set: &Value, place: usize) {
        for target in set["targets"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            match target.strip_prefix("re:") {
                Some(pattern) => self.patterns.add_at_start(pattern, place),
                None if target.starts_with(char::is_uppercase) => self.for_classes.push(place),
                None => self.named.entry(target.into()).or_default().push(place),
            }
        }
    }

    /// The key of the set that names `layer`, or else of the first that matches it.
    pub fn first(&self, layer: &str) -> Result<Option<&str>> {
        Ok(self.picks(layer)?.first().map(|&place| self.keys[place].as_str()))
    }

    pub fn may_pick(&self, layer: &str) -> Result<bool> {
        Ok(!self.for_classes.is_empty() || !self.picks(layer)?.is_empty())
    }

    /// The keys of the sets that pick `layer` most exactly. If none does, it has been renamed since
    /// they were written, and any may be its own.
    pub fn nearest(&self, layer: &str) -> Result<Vec<&str>> {
        let mut places = self.picks(layer)?;
        if places.is_empty() {
            places.extend(&self.for_classes);
        }
        if places.is_empty() {
            places.extend(0..self.keys.len());
        }
        places.dedup();
        Ok(places.into_iter().map(|place| self.keys[place].as_str()).collect())
    }

    /// The sets that name `layer`, or else those that match it, in order.
    fn picks(&self, layer: &str) -> Result<Vec<usize>> {
        let names = || names(layer, RENAMED.map(|(module, tensor)| (tensor, module)));
        if self.keys.is_empty() {
            return Ok(Vec::new());
        } else if let Some(places) = names().find_map(|name| self.named.get(&name)) {
            return Ok(places.clone());
        }
        let mut matches = names().map(|name| self.patterns.matches(&name));
        let found = matches.find(|places| !places.as_ref().is_ok_and(Vec::is_empty));
        found.unwrap_or(Ok(Vec::new()))
    }
}

/// `name`, and what each of the `changes` to its start makes of it.
fn names(name: &str, changes: [(&str, &str); RENAMED.len()]) -> impl Iterator<Item = String> {
    let change = move |(old, new): (&str, &str)| Some(format!("{new}{}", name.strip_prefix(old)?));
    [name.into()].into_iter().chain(changes.into_iter().filter_map(change))
}
