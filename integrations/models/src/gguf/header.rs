//! The header of one GGUF file, version 2 or 3. Arrays and long strings of its metadata are skipped.

use std::collections::HashMap;

use qgemm::Format;

use crate::Result;
use crate::error::{cut_off, invalid, unsupported};
use crate::tensor::{Kind, TensorInfo, place_in_file};

// Limits far above any real model, so that a damaged count is refused at once.
const MAX_TENSORS: usize = 1 << 20;
const MAX_KEYS: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 1 << 10;
const MAX_DIMENSIONS: usize = 16;
const MAX_NESTING: usize = 8;

const DEFAULT_ALIGNMENT: usize = 32;

/// ComfyUI reshapes a tensor to suit the blocks, and keeps its shape under this and its name.
const TRUE_SHAPE: &[u8] = b"comfy.gguf.orig_shape.";

// The numbers of the metadata types that need more than skipping a fixed size.
const U16: u32 = 2;
const U32: u32 = 4;
const I32: u32 = 5;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub struct Header {
    /// One whose type or shape gives it no size has no bytes.
    pub tensors: Vec<TensorInfo>,
    /// Its place among the parts of a split model, from zero, and how many there are.
    pub part: u16,
    pub parts: u16,
    /// The tensors, of any part, that are stored for an X that the model rotates first.
    pub rotated: Vec<String>,
    pub metadata: Vec<(String, String)>,
}

/// Every tensor of `file`, each checked to lie inside it. The file starts with `GGUF`.
pub fn read(file: &[u8]) -> Result<Header> {
    let mut reader = Reader(&file[4..]);
    match reader.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 1..=3) => {
            return Err(unsupported("big-endian GGUF"));
        }
        version => return Err(unsupported(format_args!("GGUF version {version}"))),
    }
    let tensor_count = within(reader.size()?, MAX_TENSORS, "tensors")?;
    let key_count = within(reader.size()?, MAX_KEYS, "metadata keys")?;

    let (mut alignment, mut part, mut parts) = (DEFAULT_ALIGNMENT, 0, 1);
    let (mut true_shapes, mut rotated, mut metadata) = (HashMap::new(), Vec::new(), Vec::new());
    for _ in 0..key_count {
        match (reader.string()?, reader.u32()?) {
            (b"general.alignment", U32) => alignment = reader.u32()? as usize,
            (b"split.no", U16) => part = reader.u16()?,
            (b"split.count", U16) => parts = reader.u16()?,
            (key @ (b"general.alignment" | b"split.no" | b"split.count"), _) => {
                return Err(invalid(format_args!("{} has the wrong type", key.escape_ascii())));
            }
            (key, ARRAY) if key.starts_with(TRUE_SHAPE) => {
                true_shapes.insert(&key[TRUE_SHAPE.len()..], reader.true_shape()?);
            }
            (b"prism.hadamard.weight_names" | b"prism.hadamard.inverse_weight_names", ARRAY) => {
                rotated.extend(reader.names()?);
            }
            (key, value_type) => {
                let value = reader.text(value_type)?.filter(|_| key.len() <= MAX_NAME_BYTES);
                metadata.extend(value.map(|value| (String::from_utf8_lossy(key).into(), value)));
            }
        }
    }
    // Merging a split model leaves a count of zero.
    let parts = parts.max(1);
    if part >= parts {
        return Err(invalid(format_args!("split.no is {part}, but split.count is only {parts}")));
    }
    let mut tensors = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<Vec<_>>>()?;
    for tensor in &mut tensors {
        if let Some(shape) = true_shapes.remove(tensor.name.as_bytes()) {
            tensor.shape = shape;
        }
    }
    let data_start = (file.len() - reader.0.len()).checked_next_multiple_of(alignment);
    let data_start = data_start.ok_or_else(|| invalid("general.alignment is zero"))?;
    place_in_file(&mut tensors, data_start, file.len())?;
    Ok(Header { tensors, part, parts, rotated, metadata })
}

fn within(count: usize, limit: usize, what: &str) -> Result<usize> {
    if count > limit {
        return Err(invalid(format_args!("{count} {what} are over the limit of {limit}")));
    }
    Ok(count)
}

/// The bytes that have not been read yet.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| cut_off("it ends inside its header"))
    }

    fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN]> {
        Ok(self.bytes(LEN)?.as_chunks().0[0])
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> Result<usize> {
        Ok(usize::try_from(u64::from_le_bytes(self.array()?)).unwrap_or(usize::MAX))
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.size()?;
        self.bytes(length)
    }

    /// A number or a short string, as text. Anything else is skipped.
    fn text(&mut self, value_type: u32) -> Result<Option<String>> {
        Ok(Some(match value_type {
            0 | 7 => self.array::<1>()?[0].to_string(),
            U16 => self.u16()?.to_string(),
            U32 => self.u32()?.to_string(),
            I32 => self.u32()?.cast_signed().to_string(),
            6 => f32::from_bits(self.u32()?).to_string(),
            10 => self.size()?.to_string(),
            STRING => {
                let short = Some(self.string()?).filter(|text| text.len() <= MAX_NAME_BYTES);
                return Ok(short.map(|text| String::from_utf8_lossy(text).into()));
            }
            _ => return self.skip_values(value_type, 1, 0).map(|()| None),
        }))
    }

    fn skip_values(&mut self, value_type: u32, count: usize, depth: usize) -> Result<()> {
        within(depth, MAX_NESTING, "levels of nested metadata")?;
        let size = match value_type {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            10..=12 => 8,
            STRING => return (0..count).try_for_each(|_| self.string().map(drop)),
            ARRAY => {
                return (0..count).try_for_each(|_| {
                    let (inner_type, inner_count) = (self.u32()?, self.size()?);
                    self.skip_values(inner_type, inner_count, depth + 1)
                });
            }
            _ => return Err(invalid(format_args!("the metadata type {value_type} is unknown"))),
        };
        self.bytes(count.saturating_mul(size)).map(drop)
    }

    /// An array of i32, outermost first.
    fn true_shape(&mut self) -> Result<Vec<usize>> {
        if self.u32()? != I32 {
            return Err(invalid(format_args!(
                "a {}* has the wrong type",
                TRUE_SHAPE.escape_ascii()
            )));
        }
        let rank = within(self.size()?, MAX_DIMENSIONS, "dimensions")?;
        (0..rank).map(|_| Ok(self.u32()? as usize)).collect()
    }

    fn name(&mut self) -> Result<String> {
        let name = self.string()?;
        within(name.len(), MAX_NAME_BYTES, "bytes in a tensor's name")?;
        Ok(String::from_utf8_lossy(name).into_owned())
    }

    /// An array of tensors' names.
    fn names(&mut self) -> Result<Vec<String>> {
        if self.u32()? != STRING {
            return Err(invalid("a list of tensors' names has the wrong type"));
        }
        (0..within(self.size()?, MAX_TENSORS, "tensors")?).map(|_| self.name()).collect()
    }

    /// Its bytes count from the start of the data.
    fn tensor(&mut self) -> Result<TensorInfo> {
        let name = self.name()?;
        let rank = within(self.u32()? as usize, MAX_DIMENSIONS, "dimensions")?;
        let mut shape = (0..rank).map(|_| self.size()).collect::<Result<Vec<_>>>()?;
        let (ggml_type, start) = (self.u32()?, self.size()?);
        let size = || {
            let format = Format::from_ggml_type(ggml_type).ok()?;
            let row = format.byte_len(1, shape.first().copied().unwrap_or(1)).ok()?;
            shape.iter().skip(1).try_fold(row, |all, &one| all.checked_mul(one))
        };
        let bytes = start..start.saturating_add(size().unwrap_or(0));
        shape.reverse();
        Ok(TensorInfo { name, kind: Kind::Ggml(ggml_type), shape, file: 0, bytes })
    }
}
