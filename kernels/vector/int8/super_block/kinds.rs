//! The kinds of super-block that have kernels of their own, and what follows from each.

use crate::kernels::vector::int8::Dot;
use crate::quant::{RUN_LEN, SUPER_BLOCK_LEN, UNIT_LEN};

pub(crate) const RUNS: usize = SUPER_BLOCK_LEN / RUN_LEN;
pub(super) const RUN_UNITS: usize = RUN_LEN / UNIT_LEN;

/// The sub-blocks that a kernel is compiled for.
pub(crate) trait SubBlocks {
    const LEN: usize;
    /// Otherwise codes have a centre.
    const HAVE_OFFSETS: bool;

    const PER_RUN: usize = RUN_LEN / Self::LEN;
    /// Pairs of sub-offsets in a block.
    const PAIRS: usize = if Self::HAVE_OFFSETS { SUPER_BLOCK_LEN / Self::LEN / 2 } else { 0 };
}

pub(crate) struct Centred<const LEN: usize>;
pub(crate) struct WithOffsets<const LEN: usize>;

impl<const LEN: usize> SubBlocks for Centred<LEN> {
    const LEN: usize = LEN;
    const HAVE_OFFSETS: bool = false;
}

impl<const LEN: usize> SubBlocks for WithOffsets<LEN> {
    const LEN: usize = LEN;
    const HAVE_OFFSETS: bool = true;
}

/// The spans in a run. None is longer than a sub-block.
pub(super) const fn spans<D: Dot, S: SubBlocks>() -> usize {
    assert!(D::OPENS_CENTRED || S::HAVE_OFFSETS);
    if D::SPAN < RUN_UNITS { RUN_UNITS / D::SPAN } else { S::PER_RUN }
}
