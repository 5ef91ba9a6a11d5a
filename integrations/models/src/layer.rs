//! One matrix of a model, or a stack of them.

use std::borrow::Cow;
use std::fmt;
use std::iter::zip;

use qgemm::{PackedWeights, Shard};

use crate::checkpoint;
use crate::converted::{Converted, Role};
use crate::error::{invalid, unsupported};
use crate::{Error, ErrorKind, Model, Result, Tensor, Weights};

/// What opening a model finds of a layer.
pub(crate) struct LayerInfo {
    pub name: String,
    /// Places among the model's tensors. There is at least one.
    pub tensors: Vec<usize>,
    pub storage: Storage,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Storage {
    /// One tensor, N × K.
    Matrix,
    /// One tensor, K × N.
    Transposed,
    /// A checkpoint's codes, scales and so on.
    Parts,
}

/// A matrix of a [`Model`], or a stack of experts. Its tensors are not read until they are asked for.
pub struct Layer<'a> {
    model: &'a Model,
    info: &'a LayerInfo,
    expert: Option<usize>,
    converted: Converted,
}

impl<'a> Layer<'a> {
    pub(crate) fn new(model: &'a Model, info: &'a LayerInfo) -> Self {
        Self { model, info, expert: None, converted: Converted::default() }
    }

    /// That of its tensor, or what the names of a quantized layer's tensors start with. An expert's
    /// ends like `[3]`.
    pub fn name(&self) -> Cow<'a, str> {
        let name = self.info.name.as_str();
        self.expert.map_or(name.into(), |index| format!("{name}[{index}]").into())
    }

    /// Whether it is a checkpoint's quantized layer, with codes and scales in separate tensors.
    pub fn has_parts(&self) -> bool {
        self.info.storage == Storage::Parts
    }

    /// How many matrices it has, if it is a GGUF file's stack of several.
    pub fn experts(&self) -> Option<usize> {
        Some(self.stacked()).filter(|&count| count > 1 && self.expert.is_none())
    }

    /// One matrix of a stack. If there is none such, reading it fails.
    pub fn expert(&self, index: usize) -> Self {
        Self { expert: Some(index), ..Self::new(self.model, self.info) }
    }

    /// Packs the matrix, and lets the system have its pages of the file back. So a model that is
    /// packed layer by layer takes about the memory of its file.
    ///
    /// A product with it leaves out the [`bias`](Self::bias).
    ///
    /// # Errors
    ///
    /// As [`weights`](Self::weights).
    pub fn pack(&self) -> Result<PackedWeights> {
        let weights = self.weights()?;
        let packed = weights.pack_shard(Shard::N(0..weights.n()));
        match (weights, self.info.storage) {
            (Weights::Blocks { bytes, .. }, Storage::Matrix) => self.first().release(bytes),
            _ => self.tensors().for_each(|tensor| tensor.release(tensor.bytes())),
        }
        packed.map_err(|error| self.blame(error))
    }

    /// Checks the matrix, and gives it as it is stored. Where a checkpoint has a layout that
    /// [`qgemm`] lacks, this value keeps a converted copy.
    ///
    /// # Errors
    ///
    /// If it is [unsupported](ErrorKind::Unsupported), [ambiguous](ErrorKind::Ambiguous) or damaged,
    /// if it is a whole stack, or if memory runs out.
    pub fn weights(&self) -> Result<Weights<'_>> {
        let read = |()| if self.has_parts() { self.groups() } else { self.blocks() };
        self.check_x_is_unscaled().and_then(read).map_err(|error| self.blame(error))
    }

    /// The values that the model adds to each row of Y, if there are any.
    ///
    /// # Errors
    ///
    /// If they are not floats, or memory runs out.
    pub fn bias(&self) -> Result<Option<Vec<f32>>> {
        let Some(bias) = self.sibling("bias") else { return Ok(None) };
        let values = bias.to_f32()?;
        let Some(index) = self.expert.filter(|_| self.stacked() > 1) else {
            return Ok(Some(values));
        };
        let own = values.chunks_exact((values.len() / self.stacked()).max(1)).nth(index);
        let own = own.ok_or_else(|| self.blame(invalid("it has no bias for this expert")))?;
        Ok(Some(own.to_vec()))
    }

    /// What its tensors take in the file, without the bias.
    pub fn stored_bytes(&self) -> usize {
        let bias = self.sibling("bias").map(|bias| bias.name());
        let others = self.tensors().filter(|tensor| Some(tensor.name()) != bias);
        let bytes: usize = others.map(|tensor| tensor.bytes().len()).sum();
        if self.expert.is_some() { bytes / self.stacked().max(1) } else { bytes }
    }

    fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> {
        self.info.tensors.iter().map(|&place| self.model.tensor_at(place))
    }

    fn first(&self) -> Tensor<'a> {
        self.model.tensor_at(self.info.tensors[0])
    }

    /// Another tensor of the same module.
    fn sibling(&self, part: &str) -> Option<Tensor<'a>> {
        let name = &self.info.name;
        // PyTorch's attention has `in_proj_weight` and `in_proj_bias`.
        self.model.tensor(&match self.has_parts() {
            true => format!("{name}.{part}"),
            false => format!("{}{part}", name.strip_suffix("weight")?),
        })
    }

    /// Neural Compressor wraps a layer as `NAME.linear`, and multiplies X by `NAME.input_scale`.
    fn check_x_is_unscaled(&self) -> Result<()> {
        let wrapper = self.info.name.trim_end_matches(".weight").strip_suffix(".linear");
        match wrapper.and_then(|name| self.model.tensor(&format!("{name}.input_scale"))) {
            Some(scale) => Err(unsupported(format_args!("a factor for X, in `{}`,", scale.name()))),
            None => Ok(()),
        }
    }

    /// The matrices in a GGUF tensor. ggml has no more than four dimensions.
    fn stacked(&self) -> usize {
        match *self.first().shape() {
            _ if !self.first().is_ggml() => 1,
            [count, _, _] => count,
            [outer, inner, _, _] => outer.saturating_mul(inner),
            _ => 1,
        }
    }

    /// The place of this matrix in its stack.
    fn index(&self) -> Result<usize> {
        let missing = |reason: fmt::Arguments<'_>| Err(Error::new(ErrorKind::NotFound, reason));
        match (self.expert, self.stacked()) {
            (None, 1) => Ok(0),
            (Some(index), count) if index < count => Ok(index),
            (Some(_), 1) => missing(format_args!("it is one matrix, not a stack")),
            (Some(_), count) => missing(format_args!("it has only {count} matrices")),
            (None, count) => Err(Error::new(
                ErrorKind::Unsupported,
                format_args!(
                    "it is a stack of {count} matrices: name one, such as {}[0]",
                    self.info.name
                ),
            )),
        }
    }

    fn blocks(&self) -> Result<Weights<'_>> {
        let tensor = self.first();
        let (n, k) = match (tensor.shape(), tensor.is_ggml()) {
            (&[n, k], _) | (&[_, n, k] | &[_, _, n, k], true) => (n, k),
            (shape, _) => return Err(checkpoint::not_a_matrix(shape.len())),
        };
        let (format, bytes) = (tensor.format()?, tensor.blocks()?);
        if bytes.is_empty() {
            return Err(unsupported("an empty tensor"));
        }
        // llama.cpp keeps the one scale of a BitNet or NVFP4 matrix like this.
        if tensor.is_ggml() && self.sibling("scale").is_some_and(|scale| scale.count() == 1) {
            return Err(unsupported("a factor for the whole matrix, in its tensor `scale`,"));
        }
        let size = format.byte_len(n, k)?;
        let bytes = &bytes[self.index()? * size..][..size];
        if self.info.storage == Storage::Matrix {
            return Ok(Weights::Blocks { format, bytes, n, k });
        }
        let width = size / (n * k);
        let bytes = self.converted.keep(Role::Codes, size, |out| {
            for (row, out) in out.chunks_exact_mut(n * width).enumerate() {
                let elements = bytes[row * width..].chunks(k * width);
                zip(out.chunks_exact_mut(width), elements)
                    .for_each(|(out, element)| out.copy_from_slice(&element[..width]));
            }
            Ok(())
        })?;
        Ok(Weights::Blocks { format, bytes, n: k, k: n })
    }

    fn groups(&self) -> Result<Weights<'_>> {
        let layer = checkpoint::read(self.model, self.info, &self.converted)?;
        self.index()?;
        Ok(Weights::Groups(layer))
    }

    fn blame(&self, error: Error) -> Error {
        error.about(format_args!("layer {}", self.name()))
    }
}

impl fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Layer").field(&self.name()).finish()
    }
}
