//! The kinds of block that have kernels of their own, and what follows from each.

use crate::kernels::scalar::fast;
use crate::kernels::vector::int8::Dot;
use crate::quant::{MAX_GROUP_BLOCK_LEN, RUN_LEN, ScaleType, Shift, UNIT_LEN};
use crate::types::Precision;

/// The blocks that a kernel is compiled for.
pub(crate) trait Blocks {
    /// The shift of [`Layout::short`](crate::quant::Layout::short) blocks, or `None` for any
    /// header but an offset.
    ///
    /// Rescaling is a tenth or more of a short block's work, so each kind has its own kernel.
    const SHORT: Option<Shift>;
    const ARE_SHORT: bool = Self::SHORT.is_some();
    /// The scales of such blocks.
    const SCALE: ScaleType = ScaleType::F16;
    const ARE_POWERS: bool = matches!(Self::SCALE, ScaleType::Power);
    /// The least and the most values in one.
    const LENGTHS: [usize; 2] = [RUN_LEN; 2];
    const PRECISION: Precision = Precision::Int8;
    /// Whether several are rescaled together.
    const SHARE: bool = !Self::ARE_POWERS && Self::LENGTHS[1] <= MAX_GROUP_BLOCK_LEN / 2;
}

pub(crate) struct Centred;
pub(crate) struct WithOffset;
pub(crate) struct WithZero;
pub(crate) struct WithPower;
pub(crate) struct WithE4m3;
pub(crate) struct SmallGroups;
pub(crate) struct Groups<const LONGEST: usize>;
/// What `Int8Fast` makes of any weights.
pub(crate) struct Requantized;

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
    const SCALE: ScaleType = ScaleType::Power;
}

impl Blocks for WithE4m3 {
    const SHORT: Option<Shift> = Some(Shift::None);
    const SCALE: ScaleType = ScaleType::E4m3;
    const LENGTHS: [usize; 2] = [UNIT_LEN; 2];
}

impl Blocks for SmallGroups {
    const SHORT: Option<Shift> = None;
    const LENGTHS: [usize; 2] = [UNIT_LEN, MAX_GROUP_BLOCK_LEN / 2];
}

impl<const LONGEST: usize> Blocks for Groups<LONGEST> {
    const SHORT: Option<Shift> = None;
    const LENGTHS: [usize; 2] = [MAX_GROUP_BLOCK_LEN / 2 + UNIT_LEN, LONGEST];
}

impl Blocks for Requantized {
    const SHORT: Option<Shift> = None;
    const LENGTHS: [usize; 2] = [fast::BLOCK_LEN; 2];
    const PRECISION: Precision = Precision::Int8Fast;
}

/// 1.5 · 2²³. Floats near it are one apart, so adding an integer below 2²² to its *bits* gives
/// the float `FLOAT_BIAS + integer`. Sums that start from these bits need no converting, if a
/// multiply-add takes the bias out again.
pub(crate) const FLOAT_BIAS: f32 = 12_582_912.0;

/// The most spans in a block.
pub(super) const fn spans<D: Dot, B: Blocks>() -> usize {
    let longest = B::LENGTHS[1] / UNIT_LEN;
    assert!(longest <= 2 * D::SPAN);
    longest.div_ceil(D::SPAN)
}

/// The units in a short block, whose loop is unrolled.
pub(super) const fn short_units<B: Blocks>() -> usize {
    if B::ARE_SHORT { B::LENGTHS[0] / UNIT_LEN } else { 0 }
}
