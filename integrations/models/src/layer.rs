//! One matrix of a model, or a stack of them.

use std::borrow::Cow;
use std::fmt;

use qgemm::{Gemm, PackedWeights, Shard};

use crate::converted::{Converted, Role};
use crate::error::{invalid, unsupported};
use crate::{Error, ErrorKind, Model, Result, Tensor, Weights};
use crate::{checkpoint, gguf};

/// What opening a model finds of a layer.
pub(crate) struct LayerInfo {
    pub name: String,
    /// Places among the model's tensors. There is at least one.
    pub tensors: Vec<usize>,
    /// Whether it is a checkpoint's codes, scales and so on. Otherwise it is one tensor.
    pub has_parts: bool,
    /// How many matrices it has, if its tensors have a dimension for that.
    pub stack: Option<usize>,
    /// Whether each matrix is stored K × N.
    pub is_transposed: bool,
    /// Whether its file says that it is meant for a rotated X.
    pub is_rotated: bool,
}

/// A matrix of a [`Model`], or a stack of experts. Its tensors are not read until they are asked for.
#[derive(Clone)]
pub struct Layer<'a> {
    model: &'a Model,
    info: &'a LayerInfo,
    expert: Option<usize>,
    is_factor_split: bool,
    converted: Converted,
}

impl<'a> Layer<'a> {
    pub(crate) fn new(model: &'a Model, info: &'a LayerInfo) -> Self {
        Self { model, info, expert: None, is_factor_split: false, converted: Converted::default() }
    }

    /// That of its tensor, or what the names of a quantized layer's tensors start with. An expert's
    /// ends like `[3]`.
    pub fn name(&self) -> Cow<'a, str> {
        let name = self.info.name.as_str();
        self.expert.map_or(name.into(), |index| format!("{name}[{index}]").into())
    }

    /// Whether it is a checkpoint's quantized layer, with codes and scales in separate tensors.
    pub fn has_parts(&self) -> bool {
        self.info.has_parts
    }

    /// How many matrices it has, if it is a stack of several.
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
    /// A product with it leaves out the [`bias`](Self::bias). It runs on the calling thread.
    ///
    /// # Errors
    ///
    /// As [`weights`](Self::weights).
    pub fn pack(&self) -> Result<PackedWeights> {
        self.pack_with(|weights| weights.pack_shard(Shard::N(0..weights.n())))
    }

    /// [`pack`](Self::pack), on the threads of `gemm`.
    ///
    /// # Errors
    ///
    /// As [`weights`](Self::weights).
    pub fn pack_on(&self, gemm: &Gemm) -> Result<PackedWeights> {
        self.pack_with(|weights| weights.pack_on(gemm, None))
    }

    /// Packs each matrix of a stack, or the only one, as [`pack_on`](Self::pack_on) does. A GGUF
    /// tensor's then share their huge pages, and each lies on one memory node.
    ///
    /// # Errors
    ///
    /// As [`weights`](Self::weights) of any of them.
    pub fn pack_experts(&self, gemm: &Gemm) -> Result<Vec<PackedWeights>> {
        let Some(count) = self.experts() else { return Ok(vec![self.pack_on(gemm)?]) };
        match self.expert(0).weights()? {
            Weights::Blocks { format, n, k, .. } if !self.info.is_transposed => {
                let bytes = self.first().blocks()?;
                let packed = gemm.pack_stacked_blocks(format, bytes, count, n, k);
                self.first().release(bytes);
                packed.map_err(|error| self.blame(error.into()))
            }
            _ => (0..count).map(|index| self.expert(index).pack_on(gemm)).collect(),
        }
    }

    /// The matrix where it lies in the file, for a model that does not fit in memory: see
    /// [`qgemm::Weights::borrow_blocks`].
    ///
    /// # Errors
    ///
    /// As [`weights`](Self::weights), and if it is not in one of GGUF's formats.
    pub fn borrow(&self) -> Result<qgemm::Weights<'a>> {
        match self.weights()? {
            Weights::Blocks { format, bytes, n, k } if !self.info.is_transposed => {
                let bytes = &self.first().blocks()?[self.index()? * bytes.len()..][..bytes.len()];
                Ok(qgemm::Weights::borrow_blocks(format, bytes, n, k)?)
            }
            other => {
                Err(self.blame(unsupported(format_args!("borrowing {other:?} as it is stored"))))
            }
        }
    }

    fn pack_with(
        &self,
        pack: impl FnOnce(&Weights<'_>) -> Result<PackedWeights>,
    ) -> Result<PackedWeights> {
        let weights = self.weights()?;
        let packed = pack(&weights);
        match weights {
            Weights::Blocks { bytes, .. } if !self.info.is_transposed => {
                self.first().release(bytes)
            }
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
        let read = |()| if self.has_parts() { self.groups() } else { self.scaled_blocks() };
        self.check_x_is_unchanged().and_then(read).map_err(|error| self.blame(error))
    }

    /// The N values that the model adds to each row of Y, if there are any. A whole stack gives
    /// those of all its matrices in turn, or only N if they share them.
    ///
    /// # Errors
    ///
    /// If they are not floats, or memory runs out. For an expert, also as [`weights`](Self::weights).
    pub fn bias(&self) -> Result<Option<Vec<f32>>> {
        let Some(bias) = self.sibling("bias") else { return Ok(None) };
        let values = bias.to_f32()?;
        if self.expert.is_none() {
            return Ok(Some(values));
        }
        let own = || {
            let n = if self.has_parts() { self.groups() } else { self.blocks() }?.n();
            self.own_share(bias, &values, n).map(<[f32]>::to_vec)
        };
        own().map(Some).map_err(|error| self.blame(error))
    }

    /// Splits off the factor that a GGUF file may keep for the whole matrix, in the tensor
    /// `NAME.scale`. It is one if there is none. Pack the layer that this returns, and multiply Y by
    /// the factor before you add the bias. An engine can fold an expert's into its routing weight.
    ///
    /// Without this call NVFP4 and FP8 weights include the factor, and other layers that have one
    /// are refused.
    ///
    /// # Errors
    ///
    /// If it is a whole stack, or the factor is damaged.
    pub fn split_factor(self) -> Result<(Self, f32)> {
        let factor = self.index().and_then(|_| self.factor()).map_err(|error| self.blame(error))?;
        Ok((Self { is_factor_split: true, ..self }, factor.unwrap_or(1.0)))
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
        let start = match name.strip_suffix("weight") {
            // PyTorch's attention has `in_proj_weight` and `in_proj_bias`.
            Some(start) if !self.has_parts() => {
                return self.model.tensor(&format!("{start}{part}"));
            }
            _ => name,
        };
        // A stack of experts is often a parameter, and no module of its own.
        let names = ['.', '_'].map(|between| format!("{start}{between}{part}"));
        let own = self.tensors().find(|tensor| names.iter().any(|name| name == tensor.name()));
        own.or_else(|| self.info.stack.and_then(|_| self.model.tensor(&names[1])))
    }

    /// This matrix's `len` of the `values` of `tensor`, which a whole stack may have in common.
    fn own_share<'v>(
        &self,
        tensor: Tensor<'_>,
        values: &'v [f32],
        len: usize,
    ) -> Result<&'v [f32]> {
        let (place, count) = (self.index()?, self.stacked());
        if values.len() == len {
            Ok(values)
        } else if count.checked_mul(len) == Some(values.len()) {
            Ok(&values[place * len..][..len])
        } else {
            let (name, shape) = (tensor.name(), tensor.shape());
            let needed = if len == 1 { vec![count] } else { vec![count, len] };
            Err(invalid(format_args!("`{name}` has shape {shape:?}, but needs {needed:?}")))
        }
    }

    /// llama.cpp keeps a factor for a matrix, or for each expert, in the tensor `scale`. Gemma's
    /// routers give that name to a norm's weights.
    fn factor(&self) -> Result<Option<f32>> {
        let is_router = self.info.name.ends_with("ffn_gate_inp.weight");
        let is_factor = |scale: &Tensor<'_>| scale.is_ggml() && (scale.count() == 1 || !is_router);
        let Some(scale) =
            self.sibling("scale").filter(|scale| !self.is_factor_split && is_factor(scale))
        else {
            return Ok(None);
        };
        if self.stacked() == 1 && scale.count() != 1 {
            return Err(unsupported(format_args!("a tensor `scale` of shape {:?}", scale.shape())));
        }
        match self.own_share(scale, &scale.to_f32()?, 1)?[0] {
            factor if factor.is_finite() => Ok(Some(factor)),
            factor => Err(invalid(format_args!("`{}` has {factor}", scale.name()))),
        }
    }

    fn check_x_is_unchanged(&self) -> Result<()> {
        if self.info.is_rotated {
            return Err(unsupported("a Hadamard rotation of X"));
        }
        // Neural Compressor wraps a layer as `NAME.linear`, and multiplies X by `NAME.input_scale`.
        let wrapper = self.info.name.trim_end_matches(".weight").strip_suffix(".linear");
        match wrapper.and_then(|name| self.model.tensor(&format!("{name}.input_scale"))) {
            Some(scale) => Err(unsupported(format_args!("a factor for X, in `{}`,", scale.name()))),
            None => Ok(()),
        }
    }

    fn stacked(&self) -> usize {
        self.info.stack.unwrap_or(1)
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
        let (n, k) = match (tensor.shape(), self.info.stack.is_some()) {
            (&[n, k], _) | (&[_, n, k] | &[_, _, n, k], true) => (n, k),
            (shape, _) => return Err(checkpoint::not_a_matrix(shape.len())),
        };
        let (format, bytes) = (tensor.format()?, tensor.blocks()?);
        if bytes.is_empty() {
            return Err(unsupported("an empty tensor"));
        }
        let size = format.byte_len(n, k)?;
        let bytes = &bytes[self.index()? * size..][..size];
        if !self.info.is_transposed {
            return Ok(Weights::Blocks { format, bytes, n, k });
        }
        let bytes = self.converted.transposed(Role::Codes, bytes, [n, k])?;
        Ok(Weights::Blocks { format, bytes, n: k, k: n })
    }

    fn scaled_blocks(&self) -> Result<Weights<'_>> {
        match (self.blocks()?, self.factor()?) {
            (Weights::Blocks { format, bytes, n, k }, Some(factor)) => {
                gguf::scaled(format, bytes, [n, k], factor, &self.converted).map(Weights::Groups)
            }
            (weights, _) => Ok(weights),
        }
    }

    fn groups(&self) -> Result<Weights<'_>> {
        // What is wrong with one matrix says more than that it is not a stack.
        let place = if self.info.stack.is_some() { self.index()? } else { 0 };
        let layer = checkpoint::read(self.model, self.info, place, &self.converted)?;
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
