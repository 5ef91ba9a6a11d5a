//! The method for super-blocks. Sub-scales and sub-offsets stay integers, so floats are needed only
//! once in 256 values.

mod kinds;
mod records;
mod tile;
mod weights;

use std::hint::black_box;
use std::marker::PhantomData;

pub(crate) use kinds::{Centred, RUNS, SubBlocks, WithOffsets};
use kinds::{RUN_UNITS, spans};
use tile::add_block;
use weights::Unpacked;

use super::unit::Packed;
use super::{Dot, Floats, Ints};
use crate::kernels::Class;
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::method::{Block, Partial, RowWords, Sums, accumulators};
use crate::kernels::vector::{Decode, Family, Lanes, Method, Prefetcher, Unpack};
use crate::quant::{Codes, Layout, Line, PanelBlock, Panels, ScaleType, Shift};
use crate::types::Precision;

pub(crate) struct Int8<D, S>(PhantomData<(D, S)>);

impl<D: Dot, S: SubBlocks> Method for Int8<D, S> {
    type Lanes = D::Lanes;

    const PRECISION: Precision = Precision::Int8;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        let shift = if S::HAVE_OFFSETS { Shift::Offset } else { Shift::None };
        Layout::short(layout.codes, shift).with_sub_blocks(S::LEN)
    }

    #[inline(always)]
    fn block_words(_: Layout) -> usize {
        records::head_words::<S>() + RUNS * records::run_words::<D, S>()
    }

    #[inline(always)]
    fn prepare_block(lanes: D::Lanes, centre: i32, block: Block<'_>, out: RowWords<'_>) {
        records::write::<D, S>(lanes, centre, block, out);
    }

    const PADS: bool = true;

    #[inline(always)]
    fn unpacked_lines(_: Layout) -> usize {
        weights::unpacked_lines::<D, S>()
    }

    #[inline(always)]
    fn add_unpacked<'a, const MR: usize, const NR: usize>(
        lanes: D::Lanes,
        layout: Layout,
        blocks: impl ExactSizeIterator<Item = (&'a [u32], &'a [Line])>,
        _: usize,
        sums: &mut Sums<MR, NR>,
    ) {
        // `black_box` keeps the f32 sums in L1, which leaves the registers to the integer ones.
        let sums = black_box(sums);
        for (x, lines) in blocks {
            add_block::<D, S, MR, NR>(lanes, layout, &Unpacked::<NR>(lines), x, sums);
        }
    }
}

/// The layouts of [`Int8`] that have codes `C`.
pub(crate) struct Int8Of<D, S, C>(PhantomData<(D, S, C)>);

impl<D: Dot, S: SubBlocks, C: Coded> Family for Int8Of<D, S, C> {
    type Lanes = D::Lanes;
    type Method = Int8<D, S>;

    const CLASS: Class =
        if C::IS_CHEAP || D::HIDES_UNPACKING { Class::Super } else { Class::SuperCostly };

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        let scale = if matches!(C::CODES, Codes::NarrowLevels | Codes::MediumLevels) {
            ScaleType::F32
        } else {
            ScaleType::F16
        };
        C::known(Layout { scale, ..Self::Method::known(layout) }, layout)
    }
}

impl<D: Dot, S: SubBlocks, C: Coded> Decode for Int8Of<D, S, C> {
    /// Each needs a second register, for its total.
    const ACCUMULATORS: usize = accumulators::<D::Lanes>() / 2;

    #[inline(always)]
    fn add_packed<const MR: usize, const NR: usize>(
        lanes: D::Lanes,
        layout: Layout,
        prefetcher: Prefetcher,
        _: &<D::Lanes as Lanes>::Table,
        weights: &[PanelBlock<'_>; NR],
        x: &[u32],
        (sums, _): (&mut Sums<MR, NR>, Partial<'_, MR>),
    ) {
        // Where arithmetic sets the pace, the hardware's prefetcher does not run ahead. Asking a
        // block earlier then gains up to a half. Where memory does, it costs a sixth.
        let is_bound_by_arithmetic = C::BITS <= 2 * MR + 1;
        let prefetcher =
            prefetcher.further(if is_bound_by_arithmetic { layout.lines(1) } else { 0 });
        let mut weights = Packed::<C, NR>::new(weights, layout.levels, Some(prefetcher));
        weights.header_share = layout.header_lines().div_ceil(RUNS);
        add_block::<D, S, MR, NR>(lanes, layout, &weights, x, sums);
    }
}

impl<D: Dot, S: SubBlocks, C: Coded> Unpack for Int8Of<D, S, C> {
    fn unpack<const NR: usize>(
        lanes: D::Lanes,
        &Panels { layout, .. }: &Panels<'_>,
        panels: &[&[Line]; NR],
        first: usize,
        out: &mut [Line],
    ) {
        lanes.enter(
            #[inline(always)]
            move || {
                let layout = Self::known(layout);
                let blocks = out.chunks_exact_mut(NR * weights::unpacked_lines::<D, S>());
                for (index, out) in (first..).zip(blocks) {
                    for (panel, lines) in panels.iter().enumerate() {
                        let block = layout.place(index).of(lines);
                        weights::unpack::<D, S, C, NR>(lanes, layout, block, panel, out);
                    }
                }
            },
        );
    }
}
