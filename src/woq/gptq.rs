//! GPTQ's layout, whose writers disagree on how zero points are stored.

use std::fmt;
use std::str::FromStr;

use super::layer::{codes_in, floats_by_group};
use super::{Dtype, Layer, Scheme, Tensor};
use crate::quant::Codes;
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
    /// Less one, where a 0 borrows from the next field of its i32. GPTQModel writes these. In
    /// three bits it does not, and this is refused: `qgemm-models` reads what it writes there.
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
    /// GPTQ in 2, 3, 4 or 8 bits, with zero points that are known to be stored as `zeros` says.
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
        scheme
            .require(&[Codes::TwoBits, Codes::ThreeBits, Codes::Nibbles, Codes::Bytes], "GPTQ")?;
        let [words, n] = qweight.matrix_shape("qweight")?;
        let k = codes_in("qweight", scheme, words, n)?;
        let (groups, across) = (scheme.groups(k), scheme.words(n));

        let codes = qweight.check("qweight", &[Dtype::I32], &[words, n])?;
        let codes = Grid::new(codes, scheme.bits(), Packing::ColumnWords { stride: n });
        let scales = floats_by_group("scales", scales, n, groups)?;
        let stored = qzeros.check("qzeros", &[Dtype::I32], &[groups, across])?;
        let stored = Grid::new(stored, scheme.bits(), Packing::RowWords(Words { down: 1, across }));
        let zeros = match zeros {
            GptqZeros::Plain => Numbers::Integers(stored),
            GptqZeros::Borrow if scheme.bits() == 3 => {
                return Err(scheme.unsupported_by("zero points that borrow"));
            }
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
        layer.refuse_all(1, "`plain`, though its format is v1")?;
        layer.refuse_carries()?;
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
        layer.refuse_all(-1, "`borrow` or `wrap`, though its format is v2")?;
        Ok(layer)
    }

    /// Each zero point, with its row and its group, in the order of `qzeros`.
    fn zero_points(&self) -> impl Iterator<Item = (f32, [usize; 2])> {
        let (n, zeros) = (self.n(), self.parts.zeros);
        let places = (0..if n == 0 { 0 } else { self.parts.groups() })
            .flat_map(move |group| (0..n).map(move |row| [row, group]));
        places.filter_map(move |[row, group]| Some((zeros?.get(row, group), [row, group])))
    }

    /// Refuses zero points that are all so far `off` the middle code, as those of a symmetric layer
    /// are if it is stored in the `other` way.
    fn refuse_all(&self, off: i8, other: &str) -> Result<()> {
        let (middle, mut zeros) = (self.parts.centre(), self.zero_points().peekable());
        if zeros.peek().is_none() || !zeros.all(|(zero, _)| zero == middle + f32::from(off)) {
            return Ok(());
        }
        let stored = middle + f32::from(off.min(0));
        let reason = format_args!(
            "holds only {stored}s, as in a symmetric layer whose zero points are stored as {other}"
        );
        Err(ambiguous("qzeros", reason))
    }

    /// Refuses a zero point of 0 that has another after it in its word.
    fn refuse_carries(&self) -> Result<()> {
        let bits = self.scheme().bits();
        let is_last = |row: usize| row + 1 == self.n() || ((row + 1) * bits).is_multiple_of(32);
        let carry = self.zero_points().find(|&(zero, [row, _])| zero == 0.0 && !is_last(row));
        let Some((_, [row, group])) = carry.filter(|_| bits != 3) else { return Ok(()) };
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
