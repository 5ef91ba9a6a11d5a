//! Settings that hold for some layers only, and each writer's way to say for which.

use std::collections::HashMap;

use serde_json::Value;

use super::pattern::Pattern;
use crate::Result;

/// An object whose values are sets of settings, with what picks among them.
#[derive(Default)]
pub struct Overrides {
    /// Those of the sets.
    keys: Vec<String>,
    /// The sets that name a layer, by their places.
    named: HashMap<String, Vec<usize>>,
    patterns: Vec<(Pattern, usize)>,
    /// The sets for a class of modules, such as `Linear`, which a checkpoint does not record.
    for_classes: Vec<usize>,
}

impl Overrides {
    /// GPTQModel's `dynamic`, whose keys are patterns. One that starts with `-:` is for layers that
    /// were left as floats.
    pub fn dynamic(sets: &Value) -> Self {
        Self::from(sets, |all, key, _, place| {
            let pattern = key.strip_prefix("+:").or(key.strip_prefix("-:")).unwrap_or(key);
            all.patterns.push((Pattern::at_start(pattern), place));
        })
    }

    /// AutoRound's `extra_config`, whose keys are layers' names, or else patterns.
    pub fn extra_config(sets: &Value, is_layer: &dyn Fn(&str) -> bool) -> Self {
        Self::from(sets, |all, key, _, place| match is_layer(key) {
            true => all.named.entry(key.into()).or_default().push(place),
            false => all.patterns.push((Pattern::anywhere(key), place)),
        })
    }

    /// compressed-tensors' `config_groups`, each of which has `targets`.
    pub fn config_groups(sets: &Value) -> Self {
        Self::from(sets, |all, _, group, place| {
            for target in
                group["targets"].as_array().into_iter().flatten().filter_map(Value::as_str)
            {
                match target.strip_prefix("re:") {
                    Some(pattern) => all.patterns.push((Pattern::at_start(pattern), place)),
                    None if target.starts_with(char::is_uppercase) => all.for_classes.push(place),
                    None => all.named.entry(target.into()).or_default().push(place),
                }
            }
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

    /// The key of the set that names `layer`, or else of the first that matches it.
    pub fn first(&self, layer: &str) -> Result<Option<&str>> {
        let named = self.named.get(layer).map(|places| Ok(places[0]));
        let place = named.or_else(|| self.matches(layer).next()).transpose()?;
        Ok(place.map(|place| self.keys[place].as_str()))
    }

    /// The keys of the sets that pick `layer` most exactly. If none does, it has been renamed since
    /// they were written, and any may be its own.
    pub fn nearest(&self, layer: &str) -> Result<Vec<&str>> {
        let mut places = match self.named.get(layer) {
            Some(named) => named.clone(),
            None => self.matches(layer).collect::<Result<_>>()?,
        };
        if places.is_empty() {
            places.extend(&self.for_classes);
        }
        if places.is_empty() {
            places.extend(0..self.keys.len());
        }
        places.dedup();
        Ok(places.into_iter().map(|place| self.keys[place].as_str()).collect())
    }

    fn matches(&self, layer: &str) -> impl Iterator<Item = Result<usize>> {
        let place = |(pattern, place): &(Pattern, usize)| {
            pattern.matches(layer).map(|is_match| is_match.then_some(*place)).transpose()
        };
        self.patterns.iter().filter_map(place)
    }
}
