//! GPTQ's layout, whose writers disagree on how zero points are stored.

use std::fmt;
use std::str::FromStr;

use super::layer::{INTEGERS, floats_by_group};
use super::{Dtype, Layer, Scheme, Tensor};
use crate::quant::grouped::{Grid, Numbers, Packing, Words};
use crate::types::error::ambiguous;
use crate::types::parse;
use crate::{Error, Result};

/// How a GPTQ checkpoint's `qzeros` holds its zero points.
///
/// It prints and parses as `plain`, `borrow` or `wrap`. The last two are both called v1, and differ
/// only where a zero point is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GptqZeros {
    /// As they are. That is `gptq_v2`.
    Plain,
    /// Less one, where a 0 borrows from the next field of its i32. GPTQModel writes these.
    Borrow,
    /// Less one, where a 0 becomes all ones. Neural Compressor writes these.
    ///
    /// AutoGPTQ reads them too. It writes a 0 by setting the rest of the i32 to all ones, so the
    /// zero points there are lost, and no reading gives the quantized weights back.
    Wrap,
}

impl GptqZeros {
    /// Every reading.
    pub const ALL: &'static [Self] = &[Self::Plain, Self::Borrow, Self::Wrap];
}

impl<'a> Layer<'a> {
    /// GPTQ in 4 or 8 bits, with zero points that are known to be stored as `zeros` says.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `qweight` | i32 | K/W × N | Lowest bits first |
    /// | `scales` | float | G × N | |
    /// | `qzeros` | i32 | G × ⌈N/W⌉ | Lowest bits first |
    /// | `g_idx` | i32 | K | Pass it whenever the checkpoint has it |
    pub fn gptq(
        scheme: Scheme,
        zeros: GptqZeros,
        qweight: Tensor<'a>,
        scales: Tensor<'a>,
        qzeros: Tensor<'a>,
        g_idx: Option<Tensor<'a>>,
    ) -> Result<Self> {
        scheme.require(INTEGERS, "GPTQ")?;
        let [words, n] = qweight.matrix_shape("qweight")?;
        let k = words.checked_mul(scheme.per_word());
        let k = k.ok_or(Error::TooLarge { rows: words, cols: n })?;
        let (groups, across) = (scheme.groups(k), n.div_ceil(scheme.per_word()));

        let codes = qweight.check("qweight", &[Dtype::I32], &[words, n])?;
        let codes = Grid::new(codes, scheme.bits(), Packing::ColumnWords { stride: n });
        let scales = floats_by_group("scales", scales, n, groups)?;
        let stored = qzeros.check("qzeros", &[Dtype::I32], &[groups, across])?;
        let stored = Grid::new(stored, scheme.bits(), Packing::RowWords(Words { down: 1, across }));
        let zeros = match zeros {
            GptqZeros::Plain => Numbers::Integers(stored),
            GptqZeros::Borrow => Numbers::LessOneBorrowing(stored),
            GptqZeros::Wrap => Numbers::LessOneWrapping(stored),
        };
        let layer = Self::assemble(scheme, [n, k], codes, scales, Some(("qzeros", zeros)))?;
        g_idx.map_or(Ok(layer), |g_idx| layer.with_g_idx(g_idx))
    }

    /// [`gptq`](Self::gptq), where all that is known is that `checkpoint_format` is `gptq` or absent.
    ///
    /// # Errors
    ///
    /// [`Error::Ambiguous`] if [`GptqZeros::Borrow`] and [`GptqZeros::Wrap`] differ on these zero
    /// points, or if they are just those of a symmetric layer in [`GptqZeros::Plain`].
    pub fn gptq_v1(
        scheme: Scheme,
        qweight: Tensor<'a>,
        scales: Tensor<'a>,
        qzeros: Tensor<'a>,
        g_idx: Option<Tensor<'a>>,
    ) -> Result<Self> {
        let layer = Self::gptq(scheme, GptqZeros::Wrap, qweight, scales, qzeros, g_idx)?;
        let stored = Stored { layer: &layer, bytes: qzeros.bytes };
        stored.refuse_all(0, "`plain`, though its format is v1")?;
        stored.refuse_carries()?;
        Ok(layer)
    }

    /// [`gptq`](Self::gptq), where `checkpoint_format` is `gptq_v2`.
    ///
    /// # Errors
    ///
    /// [`Error::Ambiguous`] if the zero points are just those of a symmetric layer in v1.
    pub fn gptq_v2(
        scheme: Scheme,
        qweight: Tensor<'a>,
        scales: Tensor<'a>,
        qzeros: Tensor<'a>,
        g_idx: Option<Tensor<'a>>,
    ) -> Result<Self> {
        let layer = Self::gptq(scheme, GptqZeros::Plain, qweight, scales, qzeros, g_idx)?;
        let stored = Stored { layer: &layer, bytes: qzeros.bytes };
        stored.refuse_all(1, "`borrow` or `wrap`, though its format is v2")?;
        Ok(layer)
    }
}

/// The `qzeros` of a layer that has been checked.
struct Stored<'a> {
    layer: &'a Layer<'a>,
    bytes: &'a [u8],
}

impl Stored<'_> {
    /// Each word, with its group, its first row, and the number of its fields that are not padding.
    fn words(&self) -> impl Iterator<Item = (u32, [usize; 3])> {
        let (n, per_word) = (self.layer.n(), self.layer.scheme().per_word());
        let groups = self.bytes.as_chunks().0.chunks(n.div_ceil(per_word).max(1));
        groups.enumerate().flat_map(move |(group, words)| {
            words.iter().zip((0..n).step_by(per_word)).map(move |(&word, row)| {
                (u32::from_le_bytes(word), [group, row, per_word.min(n - row)])
            })
        })
    }

    /// Refuses fields that are all so far `below` the middle code, as in a symmetric layer that is
    /// stored in the `other` way.
    fn refuse_all(&self, below: u32, other: &str) -> Result<()> {
        let bits = self.layer.scheme().bits();
        let (top, value) = ((1 << bits) - 1, (1 << (bits - 1)) - below);
        let is_uniform = |(word, [.., fields]): (u32, [usize; 3])| {
            (0..fields).all(|field| word >> (field * bits) & top == value)
        };
        if self.bytes.is_empty() || !self.words().all(is_uniform) {
            return Ok(());
        }
        let reason = format_args!(
            "holds only {value}s, as in a symmetric layer whose zero points are stored as {other}"
        );
        Err(ambiguous("qzeros", reason))
    }

    /// Refuses a field of all ones that has another after it in its word.
    fn refuse_carries(&self) -> Result<()> {
        let bits = self.layer.scheme().bits();
        let top = (1 << bits) - 1;
        let carry = self.words().find_map(|(word, [group, row, fields])| {
            let field = (0..fields - 1).find(|field| word >> (field * bits) & top == top)?;
            Some((row + field, group))
        });
        let Some((row, group)) = carry else { return Ok(()) };
        let reason = format_args!(
            "has a zero point of 0 for row {row}, group {group}, and writers store those beside it \
             in different ways: GPTQModel as `borrow`, and Neural Compressor as `wrap`"
        );
        Err(ambiguous("qzeros", reason))
    }
}

impl fmt::Display for GptqZeros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Plain => "plain",
            Self::Borrow => "borrow",
            Self::Wrap => "wrap",
        })
    }
}

impl FromStr for GptqZeros {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse("reading of zero points", name, Self::ALL)
    }
}
