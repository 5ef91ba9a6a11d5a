//! The kinds of block that have kernels of their own, and what follows from each.

use crate::kernels::vector::int8::Dot;
use crate::quant::{MAX_GROUP_BLOCK_LEN, Shift, UNIT_LEN};

/// The blocks that a kernel is compiled for.
pub(crate) trait Blocks {
    /// The shift of [`Layout::short`](crate::quant::Layout::short) blocks, or `None` for any
    /// length and header but an offset.
    ///
    /// Rescaling is a tenth or more of a short block's work, so each kind has its own kernel.
    const SHORT: Option<Shift>;
    const ARE_SHORT: bool = Self::SHORT.is_some();
    /// Whether scales are [`ScaleType::Power`](crate::quant::ScaleType::Power).
    const ARE_POWERS: bool = false;
}

pub(crate) struct Centred;
pub(crate) struct WithOffset;
pub(crate) struct WithZero;
pub(crate) struct WithPower;
pub(crate) struct Grouped;

impl Blocks for Centred {
    const SHORT: Option<Shift> = Some(Shift::None);
}

impl Blocks for WithOffset {
    const SHORT: Option<Shift> = Some(Shift::Offset);
}

impl Blocks for WithZero {
    const SHORT: Option<Shift> = Some(Shift::Zero);
}

impl Blocks for WithPower {
    const SHORT: Option<Shift> = Some(Shift::None);
    const ARE_POWERS: bool = true;
}

impl Blocks for Grouped {
    const SHORT: Option<Shift> = None;
}

/// 1.5 · 2²³. Floats near it are one apart, so adding an integer below 2²² to its *bits* gives
/// the float `FLOAT_BIAS + integer`. A short block's sums start from these bits and never need
/// converting.
pub(crate) const FLOAT_BIAS: f32 = 12_582_912.0;

/// The most spans in a block.
pub(super) const fn spans<D: Dot, B: Blocks>() -> usize {
    let longest = if B::ARE_SHORT { 2 } else { MAX_GROUP_BLOCK_LEN / UNIT_LEN };
    assert!(longest <= 2 * D::SPAN);
    longest.div_ceil(D::SPAN)
}
