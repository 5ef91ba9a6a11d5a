//! The method for blocks that have one scale.

mod records;
mod tile;
mod weights;

use std::hint::black_box;
use std::marker::PhantomData;

use records::Records;
use tile::add_block;
use weights::Unpacked;

use super::unit::Packed;
use super::{Dot, Floats};
use crate::Precision;
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::method::{Block, Slot, Sums};
use crate::kernels::vector::{
    BlockKind, Decode, Family, Lanes, Lookahead, Method, Prefill, Unpack,
};
use crate::quant::{Layout, Line, PanelBlock, ScaleType, Shift, Table};

/// The blocks that a kernel is compiled for.
pub(crate) trait Blocks {
    /// The shift of [`Layout::short`] blocks, or `None` for any length and header but an offset.
    ///
    /// Rescaling is a tenth or more of a short block's work, so each kind has its own kernel.
    const SHORT: Option<Shift>;
    const ARE_SHORT: bool = Self::SHORT.is_some();
    /// Whether scales are [`ScaleType::Power`].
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

pub(crate) struct Int8<D, B>(PhantomData<(D, B)>);

impl<D: Dot, B: Blocks> Method for Int8<D, B> {
    type Lanes = D::Lanes;

    const PRECISION: Precision = Precision::Int8;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        match (B::SHORT, layout.shift) {
            (Some(shift), _) => {
                let scale = if B::ARE_POWERS { ScaleType::Power } else { ScaleType::F16 };
                Layout { scale, ..Layout::short(layout.codes, shift) }
            }
            (None, Shift::Offset) => Layout { shift: Shift::None, sub_len: None, ..layout },
            (None, _) => Layout { sub_len: None, ..layout },
        }
    }

    #[inline(always)]
    fn block_words(layout: Layout) -> usize {
        records::words::<D, B>(layout)
    }

    #[inline(always)]
    fn prepare_block(lanes: D::Lanes, centre: i32, block: Block<'_>, slot: Slot<'_>) {
        records::write::<D, B>(lanes, centre, block, slot);
    }
}

/// The layouts of [`Int8`] that have codes `C`.
pub(crate) struct Int8Of<D, B, C>(PhantomData<(D, B, C)>);

impl<D: Dot, B: Blocks, C: Coded> Family for Int8Of<D, B, C> {
    type Lanes = D::Lanes;
    type Method = Int8<D, B>;

    const BLOCKS: BlockKind = if B::ARE_SHORT { BlockKind::Short } else { BlockKind::Long };

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        C::known(Self::Method::known(layout), layout)
    }
}

impl<D: Dot, B: Blocks, C: Coded> Decode for Int8Of<D, B, C> {
    const UNPACKS_CHEAPLY: bool = C::IS_CHEAP || D::HIDES_UNPACKING;

    /// Four panels of short blocks in step need none on Zen 3, but those of narrow codes gain a
    /// quarter on Zen 2.
    #[inline(always)]
    fn own_lookahead(panels: usize) -> Option<Lookahead> {
        if B::ARE_SHORT && panels >= 4 {
            (C::BITS < 8).then_some(Lookahead::TWO_TRIPS)
        } else {
            Some(Lookahead::ONE_TRIP)
        }
    }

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
        let is_eager = C::BITS == 8 && lookahead.is_eager;
        let lookahead = D::Lanes::LOOKS_AHEAD
            .then_some(lookahead)
            .or(Self::own_lookahead(PANELS))
            .or(is_eager.then_some(Lookahead::ONE_TRIP));
        let weights = Packed::<C, PANELS>::new(weights, layout.levels, lookahead);
        add_block::<D, B, ROWS, PANELS>(lanes, layout, &weights, &Records::new(layout, x), sums);
    }
}

impl<D: Dot, B: Blocks, C: Coded> Unpack for Int8Of<D, B, C> {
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
                let geometry = layout.geometry();
                let blocks = out.chunks_exact_mut(PANELS * weights::unpacked_lines::<D, B>(layout));
                for (index, out) in (first..).zip(blocks) {
                    for (panel, lines) in panels.iter().enumerate() {
                        let block = geometry.place(index).of(lines);
                        weights::unpack::<D, B, C, PANELS>(lanes, layout, block, panel, out);
                    }
                }
            },
        );
    }
}

impl<D: Dot, B: Blocks> Prefill for Int8<D, B> {
    const STRETCH_LINES: usize = D::Lanes::INT8_STRETCH_LINES;
    const PADS: bool = true;

    #[inline(always)]
    fn unpacked_lines(layout: Layout) -> usize {
        weights::unpacked_lines::<D, B>(layout)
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
            let weights = Unpacked::<PANELS>::new::<D, B>(layout, lines);
            let x = Records::new(layout, x);
            add_block::<D, B, ROWS, PANELS>(lanes, layout, &weights, &x, sums);
        }
    }
}
