//! [`Precision::Int8`]: exact integer dot products, rescaled once a block.

mod dot;
mod records;
mod rounding;
mod tile;
mod weights;

use std::hint::black_box;
use std::marker::PhantomData;

pub(crate) use dot::Dot;
use records::Records;
pub(crate) use rounding::Rounding;
use tile::add_block;
use weights::{Packed, Unpacked};

use super::method::{Slot, Sums};
use super::{Decode, LANES, Lanes, Lookahead, Method, Prefill};
use crate::Precision;
use crate::activations::Calibration;
use crate::quant::{Layout, Line, PanelBlock, Shift, Table};

type Ints<D> = <<D as Dot>::Lanes as Lanes>::Ints;
type Floats<D> = <<D as Dot>::Lanes as Lanes>::Floats;

/// The blocks that a kernel is compiled for.
pub(crate) trait Blocks {
    /// The shift of [`Layout::short`] blocks, or `None` for any length and header but an offset.
    ///
    /// Rescaling is a tenth or more of a short block's work, so each kind has its own kernel.
    const SHORT: Option<Shift>;
    const ARE_SHORT: bool = Self::SHORT.is_some();
}

pub(crate) struct Centred;
pub(crate) struct WithOffset;
pub(crate) struct WithZero;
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

impl Blocks for Grouped {
    const SHORT: Option<Shift> = None;
}

pub(crate) struct Int8<D, B>(PhantomData<(D, B)>);

impl<D: Dot, B: Blocks> Method for Int8<D, B> {
    type Lanes = D::Lanes;

    const PRECISION: Precision = Precision::Int8;

    fn takes(layout: Layout) -> bool {
        layout == Self::known(layout)
    }

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        match (B::SHORT, layout.shift) {
            (Some(shift), _) => Layout::short(D::CODES, shift),
            (None, Shift::Offset) => Layout { codes: D::CODES, shift: Shift::None, ..layout },
            (None, _) => Layout { codes: D::CODES, ..layout },
        }
    }

    #[inline(always)]
    fn block_words(layout: Layout) -> usize {
        records::words::<D, B>(layout)
    }

    #[inline(always)]
    fn prepare_block(
        lanes: D::Lanes,
        layout: Layout,
        units: &[[f32; LANES]],
        calibration: Option<Calibration>,
        slot: Slot<'_>,
    ) {
        records::write::<D, B>(lanes, layout, units, calibration, slot);
    }
}

impl<D: Dot, B: Blocks> Decode for Int8<D, B> {
    const PREFETCHES: bool = !B::ARE_SHORT;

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
        let x = Records::new(layout, x);
        add_block::<D, B, ROWS, PANELS>(
            lanes,
            layout,
            &Packed(weights, D::Lanes::LOOKS_AHEAD.then_some(lookahead)),
            &x,
            sums,
        );
    }
}

impl<D: Dot, B: Blocks> Prefill for Int8<D, B> {
    const STRETCH_LINES: usize = D::Lanes::INT8_STRETCH_LINES;

    #[inline(always)]
    fn unpacked_lines(layout: Layout) -> usize {
        weights::unpacked_lines::<D, B>(layout)
    }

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
                let blocks = out.chunks_exact_mut(PANELS * Self::unpacked_lines(layout));
                for (index, out) in (first..).zip(blocks) {
                    for (panel, lines) in panels.iter().enumerate() {
                        let block = geometry.place(index).of(lines);
                        weights::unpack::<D, B, PANELS>(lanes, layout, block, panel, out);
                    }
                }
            },
        );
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
