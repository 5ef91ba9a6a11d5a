//! A packed block's scales, and its zero points or offsets: one of each for every column.

use bytemuck::{Pod, Zeroable, must_cast_mut, must_cast_ref, must_cast_slice, must_cast_slice_mut};
use half::{bf16, f16};

use super::e4m3::Factor;
use super::{LINE_BYTES, PANEL_COLUMNS};
use crate::types::halves::widen_f16;

/// One byte for each column. Headers are measured in these.
pub(crate) type Quarter = [u32; PANEL_COLUMNS / 4];

/// Quarters in a line.
pub(super) const QUARTERS: usize = LINE_BYTES / size_of::<Quarter>();

/// What the sub-offsets of a super-block take.
pub(super) const OFFSET_QUARTERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScaleType {
    /// Dense floats have no scale.
    None,
    F16,
    Bf16,
    F32,
    /// Any power of two that bf16 holds, and stored as one.
    Power,
    /// Times the layout's factor.
    E4m3,
}

/// What moves a block's weights, besides its scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shift {
    /// `(code − centre) · scale`
    None,
    /// `code · scale + offset`, with an f16 offset.
    Offset,
    /// `(code − zero) · scale`, with a byte for `zero`.
    Zero,
    /// The same with an f32.
    FloatZero,
    /// `code · scale + bias`, with a bias of the scale's type. Integer dot products take it for the
    /// zero point `−bias / scale`, which packing keeps finite.
    Bias,
}

impl ScaleType {
    #[inline(always)]
    pub(super) const fn quarters(self) -> usize {
        match self {
            Self::None => 0,
            Self::E4m3 => 1,
            Self::F16 | Self::Bf16 | Self::Power => 2,
            Self::F32 => 4,
        }
    }
}

impl Shift {
    /// Whether a weight is `code · scale + shift`.
    #[inline(always)]
    pub const fn is_added(self) -> bool {
        matches!(self, Self::Offset | Self::Bias)
    }

    /// Whether an integer dot product is corrected by a zero point.
    #[inline(always)]
    pub const fn gives_zero(self) -> bool {
        matches!(self, Self::Zero | Self::FloatZero | Self::Bias)
    }

    #[inline(always)]
    pub(super) const fn quarters(self, scale: ScaleType) -> usize {
        match self {
            Self::None => 0,
            Self::Zero => 1,
            Self::Offset => 2,
            Self::FloatZero => 4,
            Self::Bias => scale.quarters(),
        }
    }
}

/// One value for each column, as it is stored.
#[derive(Clone, Copy)]
pub(crate) enum Field<'a> {
    Absent,
    U8(&'a [u8; PANEL_COLUMNS]),
    F16(&'a [f16; PANEL_COLUMNS]),
    Bf16(&'a [bf16; PANEL_COLUMNS]),
    F32(&'a [f32; PANEL_COLUMNS]),
    E4m3(&'a [u8; PANEL_COLUMNS], Factor),
}

impl Field<'_> {
    pub(super) fn get(self, lane: usize) -> Option<f32> {
        match self {
            Self::Absent => None,
            Self::U8(values) => Some(values[lane].into()),
            Self::F16(values) => Some(widen_f16(values[lane])),
            Self::Bf16(values) => Some(values[lane].into()),
            Self::F32(values) => Some(values[lane]),
            Self::E4m3(values, factor) => Some(factor.scale(values[lane])),
        }
    }
}

/// A header and what follows it, to the length of the longest header. At least two lines of codes
/// follow, so they are always there, and a fixed length spares kernels a bounds check a field.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Header([Quarter; 2 * QUARTERS]);

impl Header {
    #[inline(always)]
    pub(super) fn at(panel: &[Quarter], start: usize) -> &Self {
        must_cast_ref(part::<{ 2 * QUARTERS }>(panel, start))
    }

    #[inline(always)]
    pub(super) fn at_mut(panel: &mut [Quarter], start: usize) -> &mut Self {
        must_cast_mut(part_mut::<{ 2 * QUARTERS }>(panel, start))
    }

    /// One of the header's fields, as it is stored: `QUARTERS` is the size of a `T`.
    #[inline(always)]
    pub(super) fn field<T: Pod, const QUARTERS: usize>(&self, start: usize) -> &[T; PANEL_COLUMNS] {
        must_cast_ref(part::<QUARTERS>(&self.0, start))
    }

    /// The same, to be filled.
    #[inline(always)]
    pub(super) fn field_mut<T: Pod, const QUARTERS: usize>(
        &mut self,
        start: usize,
    ) -> &mut [T; PANEL_COLUMNS] {
        must_cast_mut(part_mut::<QUARTERS>(&mut self.0, start))
    }
}

/// The end of a super-block's header. Other blocks have an empty one.
#[derive(Clone, Copy)]
pub(crate) struct SubHeader<Quarters> {
    pub(super) scales: Quarters,
    /// Empty unless the layout has offsets. It holds eight in bytes, or sixteen in nibbles.
    pub(super) offsets: Quarters,
}

impl<'a> SubHeader<&'a [Quarter]> {
    #[inline(always)]
    pub fn scales(self) -> &'a [[i8; PANEL_COLUMNS]] {
        must_cast_slice(self.scales)
    }

    /// Those of sub-blocks `2 · pair` and `2 · pair + 1`, and the shift and mask that give them.
    #[inline(always)]
    pub fn offsets(self, pair: usize) -> (&'a [[u8; 2]; PANEL_COLUMNS], u32, u8) {
        let (index, shift, mask) = find_offsets(self.scales.len(), pair);
        (&must_cast_slice(self.offsets.as_chunks::<2>().0)[index], shift, mask)
    }

    /// Copies out as many of one column's as there are.
    #[inline]
    pub(super) fn get(self, column: usize, scales: &mut [i8], offsets: &mut [u8]) {
        scales.iter_mut().zip(self.scales()).for_each(|(scale, stored)| *scale = stored[column]);
        let count = if self.offsets.is_empty() { 0 } else { self.scales.len() };
        for (pair, out) in offsets[..count].as_chunks_mut().0.iter_mut().enumerate() {
            let (stored, shift, mask) = self.offsets(pair);
            *out = stored[column].map(|byte| byte >> shift & mask);
        }
    }
}

impl SubHeader<&mut [Quarter]> {
    /// The column's must still be zeros.
    #[inline(always)]
    pub(super) fn set(&mut self, column: usize, scales: &[i8], offsets: &[u8]) {
        let sub_blocks = self.scales.len();
        let count = if self.offsets.is_empty() { 0 } else { sub_blocks };
        let stored: &mut [[i8; PANEL_COLUMNS]] = must_cast_slice_mut(self.scales);
        stored.iter_mut().zip(scales).for_each(|(stored, &scale)| stored[column] = scale);
        let stored: &mut [[[u8; 2]; PANEL_COLUMNS]] =
            must_cast_slice_mut(self.offsets.as_chunks_mut::<2>().0);
        for (sub, offset) in offsets[..count].iter().enumerate() {
            let (index, shift, _) = find_offsets(sub_blocks, sub / 2);
            stored[index][column][sub % 2] |= offset << shift;
        }
    }
}

/// The stored pair of bytes that holds a `pair` of sub-offsets, and their shift and mask in it.
#[inline(always)]
fn find_offsets(sub_blocks: usize, pair: usize) -> (usize, u32, u8) {
    if sub_blocks > OFFSET_QUARTERS {
        (pair / 2, pair as u32 % 2 * 4, 0xf)
    } else {
        (pair, 0, 0xff)
    }
}

#[inline(always)]
fn part<const LEN: usize>(quarters: &[Quarter], start: usize) -> &[Quarter; LEN] {
    &quarters[start..start + LEN].as_chunks().0[0]
}

#[inline(always)]
fn part_mut<const LEN: usize>(quarters: &mut [Quarter], start: usize) -> &mut [Quarter; LEN] {
    &mut quarters[start..start + LEN].as_chunks_mut().0[0]
}
