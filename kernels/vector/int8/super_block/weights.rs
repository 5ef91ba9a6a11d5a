//! One super-block of a tile's weights: as they are packed, or unpacked for the prefill kernel.
//! Unpacked, each part has every panel in turn.
//!
//! ```text
//! block   | run 0 | run 1 | … | factors |
//! run     | unit 0 | unit 1 | multiplier of each sub-block |
//! factors | scale | offset and pairs of sub-offsets, if there are any |
//! ```

use super::{Dot, Floats, Ints, RUN_UNITS, RUNS, SubBlocks};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::header::{load_field, load_sub_offsets};
use crate::kernels::vector::int8::unit::{Packed, PackedUnit, Unit, unpack_unit};
use crate::kernels::vector::macros::unroll;
use crate::quant::{Layout, Line, PanelBlock};

/// `unit` and `sub` count within the run.
pub(super) trait Weights<D: Dot, S: SubBlocks> {
    fn unit(&self, run: usize, unit: usize) -> impl Unit<D>;
    /// [`Dot::multiplier`].
    fn multiplier(&self, lanes: D::Lanes, panel: usize, run: usize, sub: usize) -> Ints<D>;
    fn scale(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D>;
    fn offset(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D>;
    fn sub_offsets(&self, lanes: D::Lanes, panel: usize, pair: usize) -> Ints<D>;
}

impl<D: Dot, S: SubBlocks, C: Coded, const NR: usize> Weights<D, S> for Packed<'_, C, NR> {
    #[inline(always)]
    fn unit(&self, run: usize, unit: usize) -> impl Unit<D> {
        PackedUnit(self, run * RUN_UNITS + unit)
    }

    #[inline(always)]
    fn multiplier(&self, lanes: D::Lanes, panel: usize, run: usize, sub: usize) -> Ints<D> {
        let scales = &self.blocks[panel].sub_header.scales()[run * S::PER_RUN + sub];
        D::multiplier(lanes, scales)
    }

    #[inline(always)]
    fn scale(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D> {
        load_field(lanes, self.blocks[panel].header.scales(layout), 1.0)
    }

    #[inline(always)]
    fn offset(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D> {
        load_field(lanes, self.blocks[panel].header.shifts(layout), 0.0)
    }

    #[inline(always)]
    fn sub_offsets(&self, lanes: D::Lanes, panel: usize, pair: usize) -> Ints<D> {
        load_sub_offsets(lanes, self.blocks[panel].sub_header, pair)
    }
}

const fn run_lines<D: Dot, S: SubBlocks>() -> usize {
    RUN_UNITS * D::STEPS + S::PER_RUN
}

/// Lines that one block of one panel takes.
pub(super) const fn unpacked_lines<D: Dot, S: SubBlocks>() -> usize {
    RUNS * run_lines::<D, S>() + 1 + S::HAVE_OFFSETS as usize + S::PAIRS
}

pub(super) struct Unpacked<'a, const NR: usize>(pub &'a [Line]);

/// Where each part starts.
impl<const NR: usize> Unpacked<'_, NR> {
    #[inline(always)]
    fn unit_at<D: Dot, S: SubBlocks>(run: usize, unit: usize) -> usize {
        NR * (run * run_lines::<D, S>() + unit * D::STEPS)
    }

    #[inline(always)]
    fn multiplier_at<D: Dot, S: SubBlocks>(run: usize, sub: usize) -> usize {
        Self::unit_at::<D, S>(run, RUN_UNITS) + NR * sub
    }

    #[inline(always)]
    fn factor_at<D: Dot, S: SubBlocks>(index: usize) -> usize {
        Self::unit_at::<D, S>(RUNS, 0) + NR * index
    }
}

impl<D: Dot, S: SubBlocks, const NR: usize> Weights<D, S> for Unpacked<'_, NR> {
    #[inline(always)]
    fn unit(&self, run: usize, unit: usize) -> impl Unit<D> {
        &self.0[Self::unit_at::<D, S>(run, unit)..][..NR * D::STEPS]
    }

    #[inline(always)]
    fn multiplier(&self, lanes: D::Lanes, panel: usize, run: usize, sub: usize) -> Ints<D> {
        lanes.load(&self.0[Self::multiplier_at::<D, S>(run, sub) + panel])
    }

    #[inline(always)]
    fn scale(&self, lanes: D::Lanes, _: Layout, panel: usize) -> Floats<D> {
        lanes.load_line(&self.0[Self::factor_at::<D, S>(0) + panel])
    }

    #[inline(always)]
    fn offset(&self, lanes: D::Lanes, _: Layout, panel: usize) -> Floats<D> {
        lanes.load_line(&self.0[Self::factor_at::<D, S>(1) + panel])
    }

    #[inline(always)]
    fn sub_offsets(&self, lanes: D::Lanes, panel: usize, pair: usize) -> Ints<D> {
        lanes.load(&self.0[Self::factor_at::<D, S>(2 + pair) + panel])
    }
}

/// Writes `block` as panel number `panel` of the unpacked block `out`.
#[inline(always)]
pub(super) fn unpack<D: Dot, S: SubBlocks, C: Coded, const NR: usize>(
    lanes: D::Lanes,
    layout: Layout,
    block: PanelBlock<'_>,
    panel: usize,
    out: &mut [Line],
) {
    let blocks = [block];
    let packed = Packed::<C, 1>::new(&blocks, layout.levels, None);
    for run in 0..RUNS {
        unroll!(unit < RUN_UNITS => {
            let out = &mut out[Unpacked::<NR>::unit_at::<D, S>(run, unit)..];
            unpack_unit(lanes, &Weights::<D, S>::unit(&packed, run, unit), panel, out);
        });
        unroll!(sub < S::PER_RUN => {
            let out = &mut out[Unpacked::<NR>::multiplier_at::<D, S>(run, sub) + panel];
            lanes.store(Weights::<D, S>::multiplier(&packed, lanes, 0, run, sub), out);
        });
    }
    let out = &mut out[Unpacked::<NR>::factor_at::<D, S>(0)..].as_chunks_mut::<NR>().0;
    lanes.store_line(Weights::<D, S>::scale(&packed, lanes, layout, 0), &mut out[0][panel]);
    if const { S::HAVE_OFFSETS } {
        lanes.store_line(Weights::<D, S>::offset(&packed, lanes, layout, 0), &mut out[1][panel]);
        for (pair, out) in out[2..].iter_mut().enumerate() {
            lanes.store(Weights::<D, S>::sub_offsets(&packed, lanes, 0, pair), &mut out[panel]);
        }
    }
}
