//! A checkpoint's settings, from every place that writers put them.
//!
//! No place outranks another. They are compared setting by setting, as a layer asks for each, so
//! that two which disagree on something of no effect do no harm.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::overrides::Overrides;
use crate::error::invalid;
use crate::{Error, Result, files};

/// What holds settings in `config.json`, at its top or in the configuration of a part of the model.
const KEYS: [&str; 2] = ["quantization_config", "compression_config"];
const MAX_NESTING: usize = 4;

/// The files that hold nothing else: AutoGPTQ's, AutoAWQ's, AutoRound's and ModelOpt's.
const SIDE_FILES: [&str; 4] = [
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    "hf_quant_config.json",
];

/// What models call the number of experts that a token goes to.
const ACTIVE_EXPERTS: [&str; 5] =
    ["num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts", "moe_k"];

pub const METHOD: &[&str] = &["quant_method", "method"];
pub const BITS: &[&str] = &["bits", "w_bit", "wbits"];
pub const GROUP_SIZE: &[&str] = &["group_size", "q_group_size", "groupsize"];

#[derive(Default)]
pub struct Settings {
    places: Vec<Place>,
    may_be_swizzled: bool,
    pub active_experts: Option<usize>,
}

struct Place {
    /// For messages.
    name: String,
    /// An object.
    values: Value,
    dynamic: Overrides,
    extra_config: Overrides,
    config_groups: Overrides,
    rotations: Overrides,
}

/// Who wrote a checkpoint, as far as that decides how it is read.
#[derive(PartialEq)]
pub enum Method {
    /// There are no settings.
    Unknown,
    Gptq,
    Awq,
    AutoRound,
    /// Its own methods. It calls its GPTQ and AWQ by those names.
    NeuralCompressor,
    CompressedTensors,
    /// Words for one that is not supported.
    Other(String),
}

impl Settings {
    /// AutoGPTQ repeats its settings in a shard's metadata, as Python prints them.
    pub fn add_metadata(&mut self, shard: &Path, metadata: &Map<String, Value>) {
        // ComfyUI's files have these, as does ModelOpt's export for it. Neither says if it is swizzled.
        self.may_be_swizzled |= ["quantization_config", "_quantization_metadata"]
            .iter()
            .any(|&key| metadata.contains_key(key));
        let setting = |(key, text): (&String, &Value)| {
            let value = text.as_str()?.to_ascii_lowercase().parse::<Value>().ok()?;
            Some((key.strip_prefix("gptq_")?.to_owned(), value))
        };
        let values = Value::Object(metadata.iter().filter_map(setting).collect());
        let is_new = !self.places.iter().any(|place| place.values == values);
        if values.get("bits").is_some() && is_new {
            self.add(format!("the metadata of {}", shard.display()), values, &|_| false);
        }
    }

    /// Reads those of the files that `folder` has, and returns their paths.
    pub fn add_files(
        &mut self,
        folder: &Path,
        is_layer: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for name in ["config.json"].into_iter().chain(SIDE_FILES) {
            let path = folder.join(name);
            // A link to a blob that is gone must not pass for a checkpoint without settings.
            if path.symlink_metadata().is_err() {
                continue;
            }
            let mut json: Value = files::read_json(&path)?;
            let has_nested = self.add_nested(name, "", &mut json, is_layer);
            if name == "config.json" {
                self.active_experts = [&json, &json["text_config"]]
                    .iter()
                    .flat_map(|part| ACTIVE_EXPERTS.map(|key| &part[key]))
                    .find_map(|count| count.as_u64()?.try_into().ok());
                // MLX's.
                let values = json.get_mut("quantization").map(Value::take).unwrap_or_default();
                self.add(format!("{name}'s quantization"), values, is_layer);
            } else if !has_nested {
                let values = json.get_mut("quantization").map(Value::take).unwrap_or(json);
                self.add(name.into(), values, is_layer);
            }
            paths.push(path);
        }
        Ok(paths)
    }

    /// Returns whether `json`, which is at the `path` of keys in `file`, has any settings.
    fn add_nested(
        &mut self,
        file: &str,
        path: &str,
        json: &mut Value,
        is_layer: &dyn Fn(&str) -> bool,
    ) -> bool {
        let before = self.places.len();
        let objects =
            json.as_object_mut().into_iter().flatten().filter(|entry| entry.1.is_object());
        for (key, value) in objects.filter(|(key, _)| key.ends_with("config")) {
            if path.matches('.').count() < MAX_NESTING {
                self.add_nested(file, &format!("{path}{key}."), value, is_layer);
            }
            if KEYS.contains(&key.as_str()) {
                self.add(format!("{file}'s {path}{key}"), value.take(), is_layer);
            }
        }
        self.places.len() > before
    }

    fn add(&mut self, name: String, values: Value, is_layer: &dyn Fn(&str) -> bool) {
        if values.as_object().is_none_or(Map::is_empty) {
            return;
        }
        // The order of the patterns counts. transformers sorts them in config.json, which is read
        // first, and GPTQModel's own file has them as they were.
        for earlier in &mut self.places {
            if earlier.values["dynamic"] == values["dynamic"] {
                earlier.dynamic = Overrides::default();
            }
        }
        self.places.push(Place {
            dynamic: Overrides::dynamic(&values["dynamic"]),
            extra_config: Overrides::extra_config(&values["extra_config"], is_layer),
            config_groups: Overrides::config_groups(&values["config_groups"]),
            rotations: Overrides::rotations(&values["transform_config"]),
            name,
            values,
        });
    }

    pub fn of<'a>(&'a self, layer: &'a str) -> Result<LayerSettings<'a>> {
        let mut own = Vec::new();
        for place in &self.places {
            for (key, rules) in [("dynamic", &place.dynamic), ("extra_config", &place.extra_config)]
            {
                let rule = rules.first(layer)?;
                own.extend(rule.map(|rule| Set { place, rule: Some((key, rule)) }));
            }
            // MLX lists layers among its settings.
            let rule = place.values[layer].is_object().then_some(("", layer));
            own.extend(rule.map(|rule| Set { place, rule: Some(rule) }));
        }
        let shared = self.places.iter().map(|place| Set { place, rule: None }).collect();
        Ok(LayerSettings { may_be_swizzled: self.may_be_swizzled, layer, ranks: [own, shared] })
    }
}

/// A place, or one of the rules in it.
#[derive(Clone, Copy)]
pub struct Set<'a> {
    place: &'a Place,
    rule: Option<(&'static str, &'a str)>,
}

/// A value that is not null, and where it stands.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub value: &'a Value,
    key: &'a str,
    set: Set<'a>,
}

/// The settings that hold for one layer.
pub struct LayerSettings<'a> {
    /// Whether block scales may lie in the tiles that cuBLAS reads.
    pub may_be_swizzled: bool,
    layer: &'a str,
    /// Those for this layer, which come before those for all.
    ranks: [Vec<Set<'a>>; 2],
}

impl<'a> LayerSettings<'a> {
    /// The setting that goes by any of these `keys`. All that give it must agree.
    pub fn get(&self, keys: &[&'static str]) -> Result<Option<Setting<'a>>> {
        self.get_by(keys, |value| value.as_str().map(str::to_lowercase))
    }

    /// Two values also agree if they have the same `meaning`.
    fn get_by<T: PartialEq>(
        &self,
        keys: &[&'static str],
        meaning: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<Setting<'a>>> {
        for sets in &self.ranks {
            let mut all = sets.iter().flat_map(|set| keys.iter().filter_map(|key| set.get(key)));
            let Some(first) = all.next() else { continue };
            let wanted = meaning(first.value);
            let agrees = |other: &Setting<'_>| {
                other.value == first.value || (wanted.is_some() && meaning(other.value) == wanted)
            };
            return match all.find(|other| !agrees(other)) {
                None => Ok(Some(first)),
                Some(other) => {
                    Err(invalid(format_args!("its settings disagree: {first}, but {other}")))
                }
            };
        }
        Ok(None)
    }

    /// Whether any place has a value at this JSON pointer of which `test` holds.
    pub fn any(&self, pointer: &str, test: impl Fn(&Value) -> bool) -> bool {
        self.ranks[1].iter().any(|set| set.place.values.pointer(pointer).is_some_and(&test))
    }

    /// In lower case.
    pub fn text(&self, keys: &[&'static str]) -> Result<Option<String>> {
        let text = |setting: Setting<'_>| {
            setting.value.as_str().map(str::to_lowercase).ok_or_else(|| setting.is_not("text"))
        };
        self.get(keys)?.map(text).transpose()
    }

    pub fn flag(&self, key: &'static str) -> Result<Option<bool>> {
        let flag = |setting: Setting<'_>| {
            setting.value.as_bool().ok_or_else(|| setting.is_not("true or false"))
        };
        self.get(&[key])?.map(flag).transpose()
    }

    /// A whole number that must be there.
    pub fn integer(&self, keys: &[&'static str]) -> Result<i64> {
        let setting = self.get(keys)?;
        let setting =
            setting.ok_or_else(|| invalid(format_args!("its settings have no `{}`", keys[0])))?;
        whole(setting.value).ok_or_else(|| setting.is_not("a whole number"))
    }

    pub fn method(&self) -> Result<Method> {
        if let Some(method) = self.get_by(METHOD, |name| name.as_str().map(Method::named))? {
            return method.value.as_str().map(Method::named).ok_or_else(|| method.is_not("text"));
        }
        // The oldest files of each kind name no method.
        let has = |pointer| self.any(pointer, |value| !value.is_null());
        Ok(match self.text(&["quant_algo"])? {
            Some(name) => Method::Other(format!("ModelOpt's {name:?}")),
            None if has("/config_groups") => Method::CompressedTensors,
            None if has("/w_bit") => Method::Awq,
            None if has("/bits") || has("/wbits") => Method::Gptq,
            None => Method::Unknown,
        })
    }

    /// The setting, if any, by which the model turns this layer's X or Y as it runs. A rotation
    /// that has been folded into the weights needs nothing.
    pub fn rotation(&self) -> Result<Option<&'static str>> {
        if self.layer.ends_with(".down_proj") && self.any("/rotation", Value::is_string) {
            return Ok(Some("rotation"));
        }
        for set in &self.ranks[1] {
            if set.place.rotations.may_pick(self.layer)? {
                return Ok(Some("transform_config"));
            }
        }
        Ok(None)
    }

    /// The groups of compressed-tensors that may be this layer's.
    pub fn config_groups(&self) -> Result<Vec<&'a Value>> {
        let groups = self.get(&["config_groups"])?;
        let Setting { value, set, .. } =
            groups.ok_or_else(|| invalid("its settings have no `config_groups`"))?;
        let keys = set.place.config_groups.nearest(self.layer)?;
        let groups = keys.into_iter().map(|key| &value[key]);
        Ok(groups.filter(|group| !group["weights"].is_null()).collect())
    }
}

/// A number may be written as `4.0`.
pub fn whole(value: &Value) -> Option<i64> {
    value
        .as_i64()
        .or(value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64))
}

impl Method {
    fn named(name: &str) -> Self {
        match name.to_lowercase().replace('_', "-").as_str() {
            // vLLM's names for its kernels find their way into files.
            "gptq" | "gptq-marlin" => Self::Gptq,
            "awq" | "awq-marlin" => Self::Awq,
            "auto-round" | "autoround" | "intel/auto-round" => Self::AutoRound,
            "rtn" | "teq" => Self::NeuralCompressor,
            "compressed-tensors" | "sparseml" => Self::CompressedTensors,
            other => Self::Other(format!("the quant_method {other:?}")),
        }
    }
}

impl<'a> Set<'a> {
    fn get(self, key: &'static str) -> Option<Setting<'a>> {
        let values = match self.rule {
            None => &self.place.values,
            Some(("", layer)) => &self.place.values[layer],
            Some((key, rule)) => &self.place.values[key][rule],
        };
        values.get(key).filter(|value| !value.is_null()).map(|value| Setting {
            value,
            key,
            set: self,
        })
    }
}

impl Setting<'_> {
    fn is_not(&self, expected: &str) -> Error {
        invalid(format_args!("{self}, not {expected}"))
    }
}

impl Display for Setting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { value, key, set: Set { place, rule } } = self;
        write!(f, "`{key}` is {:.200} in {}", value.to_string(), place.name)?;
        match rule {
            None => Ok(()),
            Some(("", layer)) => write!(f, ", under {layer:?}"),
            Some((key, rule)) => write!(f, ", under `{key}`'s {rule:?}"),
        }
    }
}
