//! Reads the tensors of one GGUF file, version 2 or 3. Metadata is skipped, not stored.

use anyhow::{Context, Result, bail, ensure};
use bench_kit::source::Source;
use qgemm::Format;

use crate::model_file::Unsupported;

// Limits far above any real model, so that a damaged count is refused at once.
const MAX_TENSORS: u64 = 1 << 20;
const MAX_KEYS: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 1 << 10;
const MAX_DIMENSIONS: u32 = 4;
const MAX_NESTING: usize = 8;

const DEFAULT_ALIGNMENT: usize = 32;

// The numbers of the metadata types that need more than skipping a fixed size.
const U16: u32 = 2;
const U32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub struct File<'a> {
    pub tensors: Vec<Tensor<'a>>,
    /// Its place among the parts of a split model, from zero, and how many there are.
    pub part: u16,
    pub parts: u16,
}

pub struct Tensor<'a> {
    pub name: String,
    /// Innermost first, as the file lists them.
    pub dimensions: Vec<usize>,
    ggml_type: u32,
    offset: usize,
    /// Empty if qgemm lacks the type.
    data: &'a [u8],
}

impl<'a> Tensor<'a> {
    /// How many matrices it holds: one for each expert.
    pub fn count(&self) -> usize {
        self.dimensions.iter().skip(2).fold(1, |all, &one| one.saturating_mul(all))
    }

    /// One of those, or why it cannot be run.
    pub fn matrix(&self, index: usize) -> Result<Source<'a>> {
        let format = Format::from_ggml_type(self.ggml_type)?;
        ensure!(!self.data.is_empty(), Unsupported("it is empty".into()));
        let [k, n] = [0, 1].map(|axis| self.dimensions.get(axis).copied().unwrap_or(1));
        let data = self.data.chunks(format.byte_len(n, k)?).nth(index);
        let data = data.with_context(|| format!("it has only {} matrices", self.count()))?;
        Ok(Source::from_blocks(format, data, n, k))
    }

    fn locate(&mut self, data: &'a [u8]) -> Result<()> {
        let Ok(format) = Format::from_ggml_type(self.ggml_type) else { return Ok(()) };
        let row_bytes = format.byte_len(1, self.dimensions.first().copied().unwrap_or(1))?;
        let bytes =
            self.dimensions.iter().skip(1).try_fold(row_bytes, |all, &one| all.checked_mul(one));
        let bytes =
            bytes.with_context(|| format!("its shape {:?} is too large", self.dimensions))?;
        let rest = data.get(self.offset..).unwrap_or_default();
        self.data = rest.get(..bytes).with_context(|| {
            format!(
                "it needs {bytes} bytes and only {} are left: the file is truncated",
                rest.len()
            )
        })?;
        Ok(())
    }
}

/// Every tensor of `file`, each checked to lie inside it.
pub fn read(file: &[u8]) -> Result<File<'_>> {
    let mut reader = Reader(file.strip_prefix(b"GGUF").context("not a GGUF file")?);
    match reader.u32()? {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 1..=3) => {
            bail!("big-endian GGUF is not supported")
        }
        version => bail!("GGUF version {version} is not supported, only 2 and 3"),
    }
    let (tensor_count, key_count) = (reader.u64()?, reader.u64()?);
    ensure!(
        tensor_count <= MAX_TENSORS,
        "{tensor_count} tensors are over the limit of {MAX_TENSORS}"
    );
    ensure!(key_count <= MAX_KEYS, "{key_count} metadata keys are over the limit of {MAX_KEYS}");

    let (mut alignment, mut part, mut parts) = (DEFAULT_ALIGNMENT, 0, 1);
    for _ in 0..key_count {
        let (key, value_type) = (reader.string()?, reader.u32()?);
        if key == b"general.alignment" {
            ensure!(value_type == U32, "general.alignment is not a u32");
            alignment = reader.u32()? as usize;
            ensure!(alignment > 0, "general.alignment is zero");
        } else if let b"split.no" | b"split.count" = key {
            ensure!(value_type == U16, "split.no or split.count is not a u16");
            *if key == b"split.no" { &mut part } else { &mut parts } = reader.u16()?;
        } else {
            reader.skip_values(value_type, 1, 0)?;
        }
    }
    let mut tensors = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<Vec<_>>>()?;
    let data_start = (file.len() - reader.0.len()).next_multiple_of(alignment);
    let data = file.get(data_start..).unwrap_or_default();
    for tensor in &mut tensors {
        tensor.locate(data).with_context(|| format!("tensor {}", tensor.name))?;
    }
    let total = tensors.iter().map(|tensor| tensor.data.len()).fold(0, usize::saturating_add);
    ensure!(total <= data.len(), "tensors overlap: they need {total} bytes of {}", data.len());
    // Merging a split model leaves a count of zero.
    let parts = parts.max(1);
    ensure!(part < parts, "split.no is {part}, but split.count is only {parts}");
    Ok(File { tensors, part, parts })
}

/// The bytes that have not been read yet.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0
            .split_off(..count)
            .context("the file ends inside its header: it is truncated or damaged")
    }

    fn u16(&mut self) -> Result<u16> {
        Ok(u16::from_le_bytes(self.bytes(2)?.try_into()?))
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.bytes(4)?.try_into()?))
    }

    fn u64(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.bytes(8)?.try_into()?))
    }

    fn size(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.u64()?).unwrap_or(usize::MAX))
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.size()?;
        self.bytes(length)
    }

    fn skip_values(&mut self, value_type: u32, count: usize, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_NESTING, "metadata is nested over the limit of {MAX_NESTING} deep");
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
            _ => bail!("the metadata type {value_type} is unknown"),
        };
        self.bytes(count.saturating_mul(size)).map(drop)
    }

    fn tensor(&mut self) -> Result<Tensor<'a>> {
        let name = self.string()?;
        ensure!(
            name.len() <= MAX_NAME_BYTES,
            "a tensor's name is over {MAX_NAME_BYTES} bytes long"
        );
        let name = String::from_utf8_lossy(name).replace(char::is_control, "\u{fffd}");
        let rank = self.u32()?;
        ensure!(
            rank <= MAX_DIMENSIONS,
            "tensor {name} has {rank} dimensions, over {MAX_DIMENSIONS}"
        );
        let dimensions = (0..rank).map(|_| self.size()).collect::<Result<_>>()?;
        Ok(Tensor { name, dimensions, ggml_type: self.u32()?, offset: self.size()?, data: &[] })
    }
}
