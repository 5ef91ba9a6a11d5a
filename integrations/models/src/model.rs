//! A model's files, and the lists of what is in them.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use qgemm::woq::GptqZeros;

use crate::checkpoint::Settings;
use crate::files::{self, Found, MappedFile};
use crate::layer::LayerInfo;
use crate::tensor::TensorInfo;
use crate::{Error, ErrorKind, Layer, Result, Tensor, gguf, safetensors};

/// A GGUF model or a safetensors checkpoint, in one file or several.
///
/// Its files are mapped into memory, so they must not be changed until it is dropped. What has been
/// packed from it is a copy.
pub struct Model {
    pub(crate) contents: Contents,
    pub(crate) options: Options,
    tensor_places: HashMap<String, usize>,
    /// By a layer's own name, and by those of its tensors.
    layer_places: HashMap<String, usize>,
}

/// What either format's reader finds.
#[derive(Default)]
pub(crate) struct Contents {
    pub files: Vec<MappedFile>,
    /// The index and the settings.
    pub other_paths: Vec<PathBuf>,
    pub tensors: Vec<TensorInfo>,
    pub layers: Vec<LayerInfo>,
    pub settings: Settings,
    pub metadata: Vec<(String, String)>,
}

/// Choices that a checkpoint may leave to its reader.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) gptq_zeros: Option<GptqZeros>,
}

impl Options {
    /// Those of [`Model::open`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads GPTQ's zero points this way, whatever format or writer the checkpoint names.
    ///
    /// It is the answer to [`ErrorKind::Ambiguous`]. A layer that the settings and the stored values
    /// both show to be symmetric is still read as that.
    pub fn gptq_zeros(mut self, zeros: GptqZeros) -> Self {
        self.gptq_zeros = Some(zeros);
        self
    }

    /// [`Model::open`] with these choices.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Model> {
        let contents = match files::locate(path.as_ref())? {
            Found::Gguf(path) => gguf::read(&path)?,
            Found::Safetensors(shards) => safetensors::read(shards)?,
        };
        let names = contents.tensors.iter().map(|tensor| tensor.name.clone());
        let tensor_places = names.zip(0..).collect();
        let layers = contents.layers.iter().zip(0..);
        let by_tensor = layers
            .clone()
            .flat_map(|(layer, place)| layer.tensors.iter().map(move |&tensor| (tensor, place)));
        let layer_places = by_tensor
            .map(|(tensor, place)| (contents.tensors[tensor].name.clone(), place))
            .chain(layers.map(|(layer, place)| (layer.name.clone(), place)))
            .collect();
        Ok(Model { contents, options: self, tensor_places, layer_places })
    }
}

impl Model {
    /// Reads a model's headers and settings, and none of its weights.
    ///
    /// | `path` may be | Then |
    /// |---|---|
    /// | A GGUF file | The other parts of a split model must lie beside it |
    /// | A checkpoint's shard, index or `config.json` | The rest are read from beside it |
    /// | A folder | It must hold one model, or one folder that does |
    /// | A model's folder or blob in Hugging Face's cache | Its snapshot is opened, that of `main` if there are several |
    ///
    /// # Errors
    ///
    /// If `path` is none of those, or a file is missing, cut off or damaged.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    /// Every file that it is read from.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let files = self.contents.files.iter().map(|file| &file.path);
        files.chain(&self.contents.other_paths).map(PathBuf::as_path)
    }

    /// How many experts each token goes to, if it is a mixture and its files say.
    pub fn active_experts(&self) -> Option<usize> {
        let in_gguf = self.metadata().find(|(key, _)| key.ends_with(".expert_used_count"));
        let count = in_gguf.and_then(|(_, count)| count.parse().ok());
        count.or(self.contents.settings.active_experts).filter(|&count| count > 0)
    }

    /// The keys of a GGUF file whose values are single numbers or short strings, with those as text.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.contents.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// All that may be multiplied: each tensor of two dimensions or more, except that the tensors of
    /// a quantized layer are one layer. Those that cannot be run are listed too.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = Layer<'_>> {
        self.contents.layers.iter().map(|info| Layer::new(self, info))
    }

    /// The layer of this name, with or without `.weight`, or the one that has a tensor of this name.
    /// `NAME[3]` is an [expert](Layer::expert).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`], with a name that is like it.
    pub fn layer(&self, name: &str) -> Result<Layer<'_>> {
        let find = |name: &str| {
            let place = (self.layer_places.get(name))
                .or_else(|| self.layer_places.get(&format!("{name}.weight")))
                .or_else(|| self.layer_places.get(name.strip_suffix(".weight")?))?;
            Some(Layer::new(self, &self.contents.layers[*place]))
        };
        let expert = || {
            let (name, index) = name.strip_suffix(']')?.rsplit_once('[')?;
            Some(find(name)?.expert(index.parse().ok()?))
        };
        find(name).or_else(expert).ok_or_else(|| {
            let similar = self.contents.layers.iter().find(|layer| layer.name.contains(name));
            let hint = match similar {
                _ if self.tensor(name).is_some() => ", only a vector".into(),
                Some(layer) => format!("; it has {}", layer.name),
                None => String::new(),
            };
            Error::new(ErrorKind::NotFound, format_args!("the model has no layer {name}{hint}"))
        })
    }

    /// The tensors of fewer than two dimensions, such as norms and biases, that are not a part of a
    /// quantized layer.
    pub fn vectors(&self) -> impl Iterator<Item = Tensor<'_>> {
        let tensors = self.contents.tensors.iter();
        let others = tensors.filter(|info| !self.layer_places.contains_key(&info.name));
        others.map(|info| Tensor::new(self, info))
    }

    /// Any one tensor, as it is stored.
    pub fn tensor(&self, name: &str) -> Option<Tensor<'_>> {
        self.tensor_places.get(name).map(|&place| self.tensor_at(place))
    }

    pub(crate) fn tensor_at(&self, place: usize) -> Tensor<'_> {
        Tensor::new(self, &self.contents.tensors[place])
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.paths().next())
            .field("layers", &self.contents.layers.len())
            .finish_non_exhaustive()
    }
}
