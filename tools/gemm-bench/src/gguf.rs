//! Reads the tensors of a GGUF file, version 2 or 3. Metadata is skipped, not stored.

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
const U32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// ggml's types: number, name, and the values and bytes of a block.
#[rustfmt::skip]
const TYPES: &[(u32, &str, usize, usize)] = &[
    (0, "f32", 1, 4), (1, "f16", 1, 2), (2, "q4_0", 32, 18), (3, "q4_1", 32, 20),
    (6, "q5_0", 32, 22), (7, "q5_1", 32, 24), (8, "q8_0", 32, 34), (10, "q2_k", 256, 84),
    (11, "q3_k", 256, 110), (12, "q4_k", 256, 144), (13, "q5_k", 256, 176), (14, "q6_k", 256, 210),
    (15, "q8_k", 256, 292), (16, "iq2_xxs", 256, 66), (17, "iq2_xs", 256, 74),
    (18, "iq3_xxs", 256, 98), (19, "iq1_s", 256, 50), (20, "iq4_nl", 32, 18),
    (21, "iq3_s", 256, 110), (22, "iq2_s", 256, 82), (23, "iq4_xs", 256, 136), (24, "i8", 1, 1),
    (25, "i16", 1, 2), (26, "i32", 1, 4), (27, "i64", 1, 8), (28, "f64", 1, 8),
    (29, "iq1_m", 256, 56), (30, "bf16", 1, 2), (34, "tq1_0", 256, 54), (35, "tq2_0", 256, 66),
    (39, "mxfp4", 32, 17), (40, "nvfp4", 64, 36), (41, "q1_0", 128, 18),
];

pub struct Tensor<'a> {
    pub name: String,
    /// Innermost first, as the file lists them.
    pub dimensions: Vec<usize>,
    ggml_type: u32,
    offset: usize,
    /// Empty if the type is unknown.
    data: &'a [u8],
}

impl<'a> Tensor<'a> {
    /// The tensor as a matrix, or why it cannot be run.
    pub fn matrix(&self) -> Result<Source<'a>> {
        let Some(format) = Format::from_ggml_type(self.ggml_type) else {
            match self.known_type() {
                Some((_, name, ..)) => bail!(Unsupported::format(name)),
                None => bail!(Unsupported(format!("the ggml type {} is unknown", self.ggml_type))),
            }
        };
        let (k, n) = match self.dimensions[..] {
            [k] => (k, 1),
            [k, n] | [k, n, 1] | [k, n, 1, 1] => (k, n),
            _ => bail!(Unsupported::dimensions(self.dimensions.len())),
        };
        Ok(Source::from_blocks(format, self.data, n, k))
    }

    fn known_type(&self) -> Option<&'static (u32, &'static str, usize, usize)> {
        TYPES.iter().find(|known| known.0 == self.ggml_type)
    }

    fn locate(&mut self, data: &'a [u8]) -> Result<()> {
        let Some(&(_, name, block_len, block_bytes)) = self.known_type() else { return Ok(()) };
        let k = self.dimensions.first().copied().unwrap_or(1);
        ensure!(
            k.is_multiple_of(block_len),
            "K is {k}, but {name} needs a multiple of {block_len}"
        );
        let values = self.dimensions.iter().try_fold(1_usize, |all, &one| all.checked_mul(one));
        let bytes = values.and_then(|values| (values / block_len).checked_mul(block_bytes));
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
pub fn tensors(file: &[u8]) -> Result<Vec<Tensor<'_>>> {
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

    let mut alignment = DEFAULT_ALIGNMENT;
    for _ in 0..key_count {
        let (key, value_type) = (reader.string()?, reader.u32()?);
        if key == b"general.alignment" {
            ensure!(value_type == U32, "general.alignment is not a u32");
            alignment = reader.u32()? as usize;
            ensure!(alignment > 0, "general.alignment is zero");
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
    Ok(tensors)
}

/// The bytes that have not been read yet.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0
            .split_off(..count)
            .context("the file ends inside its header: it is truncated or damaged")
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
