//! What unpacking gives the tiles, and what it leaves to rescaling.

use crate::kernels::amx::{NR, TileLanes};
use crate::quant::{Layout, Line};
use crate::types::Precision;

/// Tile products along K in a step.
pub(super) const SLICES: usize = 2;

/// One packed panel.
#[derive(Clone, Copy)]
pub(crate) struct Panel<'a> {
    pub layout: Layout,
    pub blocks: usize,
    pub lines: &'a [Line],
}

/// One block of one panel.
pub(crate) struct Unpacked<'a> {
    pub codes: &'a mut [Line],
    /// The scale, and the [`Extra`] if there is room.
    pub factors: &'a mut [Line],
}

/// How packed weights become signed bytes.
pub(crate) trait Operands {
    const PRECISION: Precision;

    /// The length of the blocks that it makes, and what they leave to rescaling.
    fn blocks(layout: Layout) -> Option<(usize, Extra)>;

    /// Writes block number `index` of what it makes of each panel.
    fn unpack<L: TileLanes>(
        lanes: L,
        pair: [Panel<'_>; NR],
        index: usize,
        outs: [Unpacked<'_>; NR],
    );
}

/// What is left for rescaling to apply, besides the two scales.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extra {
    None,
    /// Nothing, and blocks are short enough for [`Rescale::IS_BIASED`] to pay: up to 64, with f16 scales.
    Short,
    Offset,
    Zero,
    /// The part of a power of two that goes to the scale of X.
    Power,
}

pub(crate) trait Rescale {
    const EXTRA: Extra;
    /// Lines for a block of a panel, and words for a block of a row.
    const FACTORS: usize = if matches!(Self::EXTRA, Extra::None | Extra::Short) { 1 } else { 2 };
    /// Whether an integer addition stands in for the conversion of dot products. While tiles are in
    /// use, conversions and multiply-adds share one port. A scale times the bias must be exact.
    const IS_BIASED: bool = matches!(Self::EXTRA, Extra::Short | Extra::Offset | Extra::Power);
}

pub(crate) struct Plain;
pub(crate) struct Short;
pub(crate) struct Offset;
pub(crate) struct Zero;
pub(crate) struct Power;

impl Rescale for Plain {
    const EXTRA: Extra = Extra::None;
}

impl Rescale for Short {
    const EXTRA: Extra = Extra::Short;
}

impl Rescale for Offset {
    const EXTRA: Extra = Extra::Offset;
}

impl Rescale for Zero {
    const EXTRA: Extra = Extra::Zero;
}

impl Rescale for Power {
    const EXTRA: Extra = Extra::Power;
}

/// A scale as the rescaling wants it: NaN if it is not finite, as `scale − scale` is in the recipe.
#[inline(always)]
pub(crate) fn store_scale<L: TileLanes>(lanes: L, scale: L::Floats, line: &mut Line) {
    lanes.store_line(lanes.add(scale, lanes.sub(scale, scale)), line);
}
