//! The checked view of one matrix, and the checks that all layouts share.

use std::fmt;

use super::{Dtype, Scheme, Tensor};
use crate::quant::grouped::{Grid, Grouped, Numbers, Packing};
use crate::quant::{Codes, PANEL_COLUMNS, ScaleType};
use crate::types::Output;
use crate::types::error::{check_dimension, invalid};
use crate::types::memory::try_filled;
use crate::{Element, Error, MatMut, Result};

/// With these two limits, a block's integer dot product times its scale cannot overflow.
pub(super) const LARGEST_SCALE: f32 = (1_u128 << 96) as f32;
const LARGEST_ZERO: f32 = 65536.0;

/// An N × K matrix of group-wise quantized weights, borrowed from its tensors.
///
/// There is a constructor for each checkpoint layout. In their shapes, G is the number of groups,
/// B is 8 / bits and W is 32 / bits: the codes in a byte and in an i32. Codes of 3, 5 or 6 bits run
/// on across those. Scales may be f32, f16 or bf16.
///
/// # Errors
///
/// Each constructor refuses, by name, a scheme that its layout does not have, a tensor of the
/// wrong type, shape or length, a scale beyond ±2⁹⁶, a zero point that is not a code or a float
/// within ±65536, and a NaN in either.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    scheme: Scheme,
    pub(crate) parts: Grouped<'a>,
}

/// Scales or zero points whose shape has been checked, and the tensor that they came from.
pub(super) type Named<'a> = (&'static str, Numbers<'a>);

impl<'a> Layer<'a> {
    /// The plain layout, which [`Quantized`](super::Quantized) has too.
    ///
    /// | Tensor | Type | Shape | Content |
    /// |---|---|---|---|
    /// | `codes` | u8 | N × ⌈K/B⌉ | Lowest bits first |
    /// | `scales` | float | N × G | |
    /// | `zero_points` | as `codes`, or float | N × G | One to an element; not for tables |
    ///
    /// Eight-bit `codes` may be i8 instead. They then count from zero, and so do their zero
    /// points, which must be i8 too. FP8's may be [`Dtype::F8E4m3`], and have no zero points.
    pub fn new(
        scheme: Scheme,
        n: usize,
        k: usize,
        codes: Tensor<'a>,
        scales: Tensor<'a>,
        zero_points: Option<Tensor<'a>>,
    ) -> Result<Self> {
        if scheme.codes.are_levels() {
            return Err(scheme.unsupported_by("the plain layout"));
        }
        let dtype = match (codes.dtype, scheme.codes) {
            (Dtype::I8, Codes::Bytes) | (Dtype::F8E4m3, Codes::E4m3) => codes.dtype,
            _ => Dtype::U8,
        };
        let (row_bytes, groups, is_signed) =
            (scheme.bytes(k), scheme.groups(k), dtype == Dtype::I8);
        let bytes = codes.check("codes", &[dtype], &[n, row_bytes])?;
        let codes = Grid { is_signed, ..rows(bytes, scheme.bits(), row_bytes) };
        let scales = floats_by_row("scales", scales, n, groups)?;
        let zeros = zero_points.map(|zeros| {
            scheme.require(Scheme::INTEGERS, "zero points")?;
            if zeros.dtype.as_float().is_some() && !is_signed {
                return floats_by_row("zero_points", zeros, n, groups);
            }
            let bytes = zeros.check("zero_points", &[dtype], &[n, groups])?;
            Ok(("zero_points", Numbers::Integers(Grid { is_signed, ..rows(bytes, 8, groups) })))
        });
        Self::assemble(scheme, [n, k], codes, scales, zeros.transpose()?)
    }

    pub(super) fn assemble(
        scheme: Scheme,
        [n, k]: [usize; 2],
        codes: Grid<'a>,
        scales: Named<'a>,
        zeros: Option<Named<'a>>,
    ) -> Result<Self> {
        check_k(n, k)?;
        let shape = [n, scheme.groups(k)];
        check_range(scales, shape, LARGEST_SCALE)?;
        match zeros {
            Some(zeros @ (_, Numbers::Floats { .. })) => check_range(zeros, shape, LARGEST_ZERO)?,
            Some(zeros @ (_, Numbers::Integers(grid))) if grid.bits > scheme.bits() => {
                check_range(zeros, shape, ((1 << scheme.bits()) - 1) as f32)?;
            }
            _ => {}
        }
        let parts = Grouped {
            n,
            k,
            kind: scheme.codes,
            table: scheme.table,
            group_size: scheme.group_len(k),
            group_index: None,
            codes,
            scales: scales.1,
            zeros: zeros.map(|zeros| zeros.1),
            has_biases: false,
            factor: None,
        };
        Ok(Self { scheme, parts })
    }

    /// Gives each column of W its group, for checkpoints quantized in activation order.
    ///
    /// `g_idx` is K elements of i32. Products still take X in its own order.
    ///
    /// # Errors
    ///
    /// If `g_idx` has another type or length, names a group that does not exist, or leaves a
    /// group with no column, as a placeholder of zeros does.
    pub fn with_g_idx(mut self, g_idx: Tensor<'a>) -> Result<Self> {
        let groups = self.parts.groups();
        let index = g_idx.check("g_idx", &[Dtype::I32], &[self.k()])?.as_chunks().0;
        let mut is_used = try_filled(groups, false)?;
        for (column, group) in index.iter().copied().map(i32::from_le_bytes).enumerate() {
            if !usize::try_from(group).is_ok_and(|group| group < groups) {
                let reason = format_args!("has {group} at {column}, but there are {groups} groups");
                return Err(invalid("g_idx", reason));
            }
            is_used[group as usize] = true;
        }
        let used = is_used.into_iter().filter(|&is_used| is_used).count();
        if used < groups {
            return Err(invalid("g_idx", format_args!("uses only {used} of the {groups} groups")));
        }
        self.parts.group_index = Some(index);
        Ok(self)
    }

    /// The kind of codes, and the size of a group.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Whether every zero point is the middle code, or there are none. With biases, it is not.
    pub fn is_symmetric(&self) -> bool {
        let (parts, rows) = (&self.parts, if self.k() == 0 { 0 } else { self.n() });
        !parts.has_biases
            && parts.zeros.is_none_or(|zeros| {
                (0..rows)
                    .all(|row| (0..parts.groups()).all(|at| zeros.get(row, at) == parts.centre()))
            })
    }

    /// Whether its `g_idx` takes the columns out of order.
    pub fn has_act_order(&self) -> bool {
        self.parts.group_index.is_some()
            && !(0..self.k()).map(|column| self.parts.group_of(column)).is_sorted()
    }

    /// The rows of W, which are the columns of Y.
    pub fn n(&self) -> usize {
        self.parts.n
    }

    /// The columns of W and of X.
    pub fn k(&self) -> usize {
        self.parts.k
    }

    /// Decodes the layer into the N × K matrix `weights`, one weight at a time.
    ///
    /// # Errors
    ///
    /// If `weights` has another shape.
    pub fn dequantize<T: Element>(&self, weights: MatMut<'_, T>) -> Result<()> {
        self.dequantize_erased(weights.erase())
    }

    fn dequantize_erased(&self, Output { mut data, shape }: Output<'_>) -> Result<()> {
        check_dimension("weights", "rows", self.n(), shape.rows)?;
        check_dimension("weights", "columns", self.k(), shape.cols)?;
        for row in 0..if shape.cols == 0 { 0 } else { shape.rows } {
            for column in 0..shape.cols {
                data.narrow(row * shape.stride + column, &[self.parts.weight(row, column)]);
            }
        }
        Ok(())
    }
}

/// Packing lists the columns in 32 bits.
pub(super) fn check_k(n: usize, k: usize) -> Result<()> {
    if k < u32::MAX as usize { Ok(()) } else { Err(Error::TooLarge { rows: n, cols: k }) }
}

/// The codes in so many `words`, of a matrix that has `n` rows.
pub(super) fn codes_in(
    name: &'static str,
    scheme: Scheme,
    words: usize,
    n: usize,
) -> Result<usize> {
    let bits = words.checked_mul(32).ok_or(Error::TooLarge { rows: n, cols: words })?;
    if !bits.is_multiple_of(scheme.bits()) {
        let reason = format_args!(
            "has {words} words along K, which codes of {} bits do not fill",
            scheme.bits()
        );
        return Err(invalid(name, reason));
    }
    Ok(bits / scheme.bits())
}

/// Fields that lie row after row, `row_bytes` apart.
pub(super) fn rows(bytes: &[u8], bits: usize, row_bytes: usize) -> Grid<'_> {
    // It saturates only where there are no rows.
    Grid::new(bytes, bits, Packing::Rows { stride: row_bytes.saturating_mul(8) })
}

/// An N × G tensor of floats.
pub(super) fn floats_by_row<'a>(
    name: &'static str,
    tensor: Tensor<'a>,
    n: usize,
    groups: usize,
) -> Result<Named<'a>> {
    floats(name, tensor, [n, groups], [groups, 1])
}

/// A G × N tensor of floats.
pub(super) fn floats_by_group<'a>(
    name: &'static str,
    tensor: Tensor<'a>,
    n: usize,
    groups: usize,
) -> Result<Named<'a>> {
    floats(name, tensor, [groups, n], [1, n])
}

fn floats<'a>(
    name: &'static str,
    tensor: Tensor<'a>,
    shape: [usize; 2],
    [down, across]: [usize; 2],
) -> Result<Named<'a>> {
    let bytes = tensor.check(name, &Dtype::FLOATS, &shape)?;
    let kind = tensor.dtype.as_float().unwrap_or(ScaleType::F32);
    Ok((name, Numbers::Floats { bytes, kind, down, across }))
}

pub(super) fn check_range(
    (name, numbers): Named<'_>,
    [n, groups]: [usize; 2],
    largest: f32,
) -> Result<()> {
    // Any finite f16 is within the usual limit, which its exponent alone shows.
    let is_finite = |&bits: &[u8; 2]| u16::from_le_bytes(bits) & 0x7c00 != 0x7c00;
    if let Numbers::Floats { bytes, kind: ScaleType::F16, .. } = numbers
        && largest >= crate::f16::MAX.to_f32_const()
        && bytes.as_chunks().0.iter().fold(true, |all, bits| all & is_finite(bits))
    {
        return Ok(());
    }
    for first in (0..if groups == 0 { 0 } else { n }).step_by(PANEL_COLUMNS) {
        for group in 0..groups {
            let values = numbers.of_panel(first, n, group, 0.0);
            let fits = |value: &f32| value.abs() <= largest;
            // Without a branch for each, the test is vectorized.
            if !values.iter().fold(true, |all, value| all & fits(value)) {
                let lane = values.iter().take_while(|value| fits(value)).count();
                let (value, row) = (values[lane], first + lane);
                let place = format_args!("for row {row}, group {group}");
                let reason = format_args!("has {value:?} {place}, but the limit is {largest:?}");
                return Err(invalid(name, reason));
            }
        }
    }
    Ok(())
}

impl fmt::Debug for Layer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer")
            .field("scheme", &self.scheme)
            .field("n", &self.n())
            .field("k", &self.k())
            .finish_non_exhaustive()
    }
}
