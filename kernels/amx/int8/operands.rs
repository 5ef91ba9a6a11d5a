//! What unpacking gives the tiles, and what it leaves to rescaling.

use crate::kernels::amx::{NR, TileLanes};
use crate::quant::{Layout, Line};
use crate::types::Precision;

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
    Offset,
    Zero,
    /// The part of a power of two that goes to the scale of X.
    Power,
}

pub(crate) trait Rescale {
    const EXTRA: Extra;
    /// Lines for a block of a panel, and words for a block of a row.
    const FACTORS: usize = if matches!(Self::EXTRA, Extra::None) { 1 } else { 2 };
}

pub(crate) struct Plain;
pub(crate) struct Offset;
pub(crate) struct Zero;
pub(crate) struct Power;

impl Rescale for Plain {
    const EXTRA: Extra = Extra::None;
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
