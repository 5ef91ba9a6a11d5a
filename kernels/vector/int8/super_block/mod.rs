//! The method for super-blocks. Sub-scales and sub-offsets stay integers, so floats are needed only
//! once in 256 values.

mod records;
mod tile;
mod weights;

use std::hint::black_box;
use std::marker::PhantomData;

use tile::add_block;
use weights::Unpacked;

use super::unit::Packed;
use super::{Dot, Floats, Ints};
use crate::Precision;
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::method::{Block, Slot, Sums};
use crate::kernels::vector::{
    BlockKind, Decode, Family, Lanes, Lookahead, Method, Prefill, Unpack,
};
use crate::quant::{Layout, Line, PanelBlock, RUN_LEN, SUPER_BLOCK_LEN, Shift, Table, UNIT_LEN};

pub(super) const RUNS: usize = SUPER_BLOCK_LEN / RUN_LEN;
const RUN_UNITS: usize = RUN_LEN / UNIT_LEN;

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
const fn spans<D: Dot, S: SubBlocks>() -> usize {
    assert!(D::OPENS_CENTRED || S::HAVE_OFFSETS);
    if D::SPAN < RUN_UNITS { RUN_UNITS / D::SPAN } else { S::PER_RUN }
}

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
    fn prepare_block(lanes: D::Lanes, centre: i32, block: Block<'_>, slot: Slot<'_>) {
        records::write::<D, S>(lanes, centre, block, slot);
    }
}

impl<D: Dot, S: SubBlocks> Prefill for Int8<D, S> {
    const STRETCH_LINES: usize = D::Lanes::INT8_STRETCH_LINES;
    const PADS: bool = true;

    #[inline(always)]
    fn unpacked_lines(_: Layout) -> usize {
        weights::unpacked_lines::<D, S>()
    }

    #[inline(always)]
    fn add_unpacked<'a, const ROWS: usize, const PANELS: usize>(
        lanes: D::Lanes,
        layout: Layout,
        blocks: impl Iterator<Item = (&'a [u32], &'a [Line])>,
        _: usize,
        sums: &mut Sums<ROWS, PANELS>,
    ) {
        // Hidden, the f32 sums stay in L1 and leave the registers to the integer ones.
        let sums = black_box(sums);
        for (x, lines) in blocks {
            add_block::<D, S, ROWS, PANELS>(lanes, layout, &Unpacked::<PANELS>(lines), x, sums);
        }
    }
}

/// The layouts of [`Int8`] that have codes `C`.
pub(crate) struct Int8Of<D, S, C>(PhantomData<(D, S, C)>);

impl<D: Dot, S: SubBlocks, C: Coded> Family for Int8Of<D, S, C> {
    type Lanes = D::Lanes;
    type Method = Int8<D, S>;

    const BLOCKS: BlockKind = BlockKind::Super;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        C::known(Self::Method::known(layout), layout)
    }
}

impl<D: Dot, S: SubBlocks, C: Coded> Decode for Int8Of<D, S, C> {
    /// Each needs a second register, for its total.
    const TILE_VECTORS: usize = D::Lanes::TILE_VECTORS / 2;
    const UNPACKS_CHEAPLY: bool = C::IS_CHEAP || D::HIDES_UNPACKING;

    #[inline(always)]
    fn add_packed<const ROWS: usize, const PANELS: usize>(
        lanes: D::Lanes,
        layout: Layout,
        lookahead: Lookahead,
        _: &<D::Lanes as Lanes>::Table,
        weights: &[PanelBlock<'_>; PANELS],
        x: &[u32],
        sums: &mut Sums<ROWS, PANELS>,
    ) {
        // Where arithmetic sets the pace, the hardware's prefetcher does not run ahead. Asking a
        // block earlier then gains up to a half on Zen 4. Where memory does, it costs a sixth.
        let is_bound_by_arithmetic = C::BITS <= 2 * ROWS + 1;
        let lookahead = lookahead.further(if is_bound_by_arithmetic { layout.lines(1) } else { 0 });
        let mut weights = Packed::<C, PANELS>::new(weights, layout.levels, Some(lookahead));
        weights.header_share = layout.header_lines().div_ceil(RUNS);
        add_block::<D, S, ROWS, PANELS>(lanes, layout, &weights, x, sums);
    }
}

impl<D: Dot, S: SubBlocks, C: Coded> Unpack for Int8Of<D, S, C> {
    fn unpack<const PANELS: usize>(
        lanes: D::Lanes,
        layout: Layout,
        _: &Table,
        panels: &[&[Line]; PANELS],
        first: usize,
        out: &mut [Line],
    ) {
        lanes.enter(
            #[inline(always)]
            move || {
                let layout = Self::known(layout);
                let blocks = out.chunks_exact_mut(PANELS * weights::unpacked_lines::<D, S>());
                for (index, out) in (first..).zip(blocks) {
                    for (panel, lines) in panels.iter().enumerate() {
                        let block = layout.place(index).of(lines);
                        weights::unpack::<D, S, C, PANELS>(lanes, layout, block, panel, out);
                    }
                }
            },
        );
    }
}
