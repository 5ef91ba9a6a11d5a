//! One array of a model, as it is stored.

use std::fmt;
use std::ops::Range;

use qgemm::{Format, MatMut};

use crate::error::{cut_off, invalid, unsupported, zeros};
use crate::files::MappedFile;
use crate::{Model, Result};

/// What a header says of a tensor.
pub(crate) struct TensorInfo {
    pub name: String,
    pub kind: Kind,
    /// Outermost first.
    pub shape: Vec<usize>,
    pub file: usize,
    /// They lie inside the file, but may not suit the shape.
    pub bytes: Range<usize>,
}

/// The type of its elements.
pub(crate) enum Kind {
    Ggml(u32),
    /// Such as `BF16`. New ones keep coming, so it is kept as text.
    Safetensors(String),
}

/// Moves the bytes of a header's tensors from the start of the data to that of the file, and checks
/// that they fit in it. Returns where the last one ends.
pub(crate) fn place_in_file(
    tensors: &mut [TensorInfo],
    data_start: usize,
    file_size: usize,
) -> Result<usize> {
    let (mut last, mut total) = (data_start, 0_usize);
    for TensorInfo { bytes, .. } in &mut *tensors {
        *bytes = bytes.start.saturating_add(data_start)..bytes.end.saturating_add(data_start);
        (last, total) = (last.max(bytes.end), total.saturating_add(bytes.len()));
    }
    if last > file_size && !tensors.is_empty() {
        return Err(cut_off(format_args!("it has {file_size} bytes, and its tensors need {last}")));
    }
    // Otherwise a small file could take any time to read.
    if total > file_size {
        return Err(invalid(format_args!("its tensors overlap: they need {total} bytes")));
    }
    Ok(last)
}

/// One array of a [`Model`], such as a norm's weights.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    info: &'a TensorInfo,
    file: &'a MappedFile,
}

impl<'a> Tensor<'a> {
    pub(crate) fn new(model: &'a Model, info: &'a TensorInfo) -> Self {
        Self { info, file: &model.contents.files[info.file] }
    }

    /// Its name in the file.
    pub fn name(&self) -> &'a str {
        &self.info.name
    }

    /// Its dimensions, outermost first. A GGUF file lists them the other way round.
    pub fn shape(&self) -> &'a [usize] {
        &self.info.shape
    }

    /// All its values, in row-major order.
    ///
    /// # Errors
    ///
    /// Unless its type is a [`Format`], or if memory runs out.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let read = || {
            let (format, k) = (self.format()?, self.shape().last().copied().unwrap_or(1));
            let (bytes, count) = (self.blocks()?, self.count());
            let mut values = zeros(count)?;
            format.dequantize(bytes, MatMut::new(&mut values, count / k.max(1), k)?)?;
            Ok(values)
        };
        read().map_err(|error: crate::Error| error.about(format_args!("tensor {}", self.name())))
    }

    /// Its elements. It saturates, and no file has room for that many.
    pub(crate) fn count(&self) -> usize {
        self.shape().iter().fold(1, |all, &one| one.saturating_mul(all))
    }

    pub(crate) fn is_ggml(&self) -> bool {
        matches!(self.info.kind, Kind::Ggml(_))
    }

    /// The name of a type in safetensors.
    pub(crate) fn dtype(&self) -> &'a str {
        self.info.dtype()
    }

    pub(crate) fn format(&self) -> Result<Format> {
        match (&self.info.kind, self.dtype()) {
            (Kind::Ggml(ggml_type), _) => Ok(Format::from_ggml_type(*ggml_type)?),
            (_, "F32") => Ok(Format::F32),
            (_, "F16") => Ok(Format::F16),
            (_, "BF16") => Ok(Format::Bf16),
            (_, other) => Err(unsupported(format_args!("the format {}", other.to_lowercase()))),
        }
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        &self.file.bytes()[self.info.bytes.clone()]
    }

    /// The bytes of a tensor in a [`Format`], checked against its shape.
    pub(crate) fn blocks(&self) -> Result<&'a [u8]> {
        let k = self.shape().last().copied().unwrap_or(1);
        let (format, bytes) = (self.format()?, self.bytes());
        format.byte_len(1, k)?;
        if self.count() == usize::MAX || format.byte_len(1, self.count()) != Ok(bytes.len()) {
            let (shape, size) = (self.shape(), bytes.len());
            return Err(invalid(format_args!(
                "its shape {shape:?} does not suit its {size} bytes"
            )));
        }
        Ok(bytes)
    }

    /// Lets the system have back the pages of `bytes`, which are a part of this tensor's.
    pub(crate) fn release(&self, bytes: &[u8]) {
        self.file.release(bytes);
    }
}

impl TensorInfo {
    /// The name of a type in safetensors.
    pub fn dtype(&self) -> &str {
        if let Kind::Safetensors(name) = &self.kind { name } else { "" }
    }

    pub fn is_float(&self) -> bool {
        matches!(self.dtype(), "F64" | "F32" | "F16" | "BF16")
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tensor").field(&self.name()).field(&self.shape()).finish()
    }
}
