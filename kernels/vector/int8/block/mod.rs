//! The method for blocks that have one scale.

mod fast;
mod kinds;
mod records;
mod tile;
mod weights;

use std::hint::black_box;
use std::marker::PhantomData;

use bytemuck::Zeroable;
pub(crate) use fast::Fast;
use kinds::Requantized;
pub(crate) use kinds::{
    Blocks, Centred, FLOAT_BIAS, Groups, SmallGroups, WithE4m3, WithOffset, WithPower, WithZero,
};
use records::Records;
use tile::add_block;
use weights::Unpacked;

use super::unit::Packed;
use super::{Dot, Floats};
use crate::kernels::Class;
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::method::{Block, Partial, RowWords, Sums};
use crate::kernels::vector::prefetch::prefetches_every_line;
use crate::kernels::vector::{Decode, Family, Lanes, Method, Prefetcher, Unpack};
use crate::quant::{Codes, Layout, Line, PanelBlock, Panels, ScaleType, Shift};
use crate::types::Precision;

pub(crate) struct Int8<D, B>(PhantomData<(D, B)>);

impl<D: Dot, B: Blocks> Method for Int8<D, B> {
    type Lanes = D::Lanes;

    const PRECISION: Precision = B::PRECISION;

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        let layout = Layout {
            block_len: layout.block_len.clamp(B::LENGTHS[0], B::LENGTHS[1]),
            sub_len: None,
            ..layout
        };
        match (B::SHORT, layout.shift) {
            (Some(shift), _) => Layout {
                scale: B::SCALE,
                block_len: B::LENGTHS[0],
                ..Layout::short(layout.codes, shift)
            },
            _ if const { matches!(B::PRECISION, Precision::Int8Fast) } => {
                Layout { codes: Codes::Bytes, scale: ScaleType::F32, shift: Shift::None, ..layout }
            }
            (None, Shift::Offset) => Layout { shift: Shift::None, ..layout },
            (None, _) if layout.scale == ScaleType::E4m3 => {
                Layout { scale: ScaleType::F16, ..layout }
            }
            (None, _) => layout,
        }
    }

    #[inline(always)]
    fn block_words(layout: Layout) -> usize {
        records::words::<D, B>(layout)
    }

    #[inline(always)]
    fn prepare_block(lanes: D::Lanes, centre: i32, block: Block<'_>, out: RowWords<'_>) {
        records::write::<D, B>(lanes, centre, block, out);
    }

    const HAS_PARTIAL_SUMS: bool = B::SHARE;

    const PADS: bool = true;

    #[inline(always)]
    fn unpacked_lines(layout: Layout) -> usize {
        weights::unpacked_lines::<D, B>(layout)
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
        let (sums, step) = (black_box(sums), layout.blocks_per_rescale());
        let mut partial = &mut Sums::<MR, NR>::zeroed();
        // So are the partial ones, unless they fit beside those and two words of each row.
        if const { B::SHARE && 2 * MR * (NR + 1) + 2 > <D::Lanes as Lanes>::REGISTERS } {
            partial = black_box(partial);
        }
        let (mut all, mut left) = (blocks.len(), step);
        for (x, lines) in blocks {
            (all, left) = (all - 1, if left == 0 { step } else { left } - 1);
            let (weights, x) =
                (Unpacked::<NR>::new::<D, B>(layout, lines), Records::new(layout, x));
            let partial = Partial { sums: partial, ends: left == 0 || all == 0 };
            add_block::<D, B, MR, NR>(lanes, layout, &weights, &x, sums, partial);
        }
    }
}

/// The layouts of [`Int8`] that have codes `C`.
pub(crate) struct Int8Of<D, B, C>(PhantomData<(D, B, C)>);

impl<D: Dot, B: Blocks, C: Coded> Family for Int8Of<D, B, C> {
    type Lanes = D::Lanes;
    type Method = Int8<D, B>;

    const CLASS: Class = match (B::ARE_SHORT, C::IS_CHEAP || D::HIDES_UNPACKING) {
        _ if B::ARE_POWERS => Class::Power,
        (true, true) => Class::Short,
        (true, false) => Class::ShortCostly,
        (false, _) => Class::Group,
    };

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        C::known(Self::Method::known(layout), layout)
    }

    fn takes(layout: Layout) -> bool {
        let is_short = |shift| layout == Layout::short(C::CODES, shift);
        // These have faster kernels of their own.
        let has_own = match C::CODES {
            Codes::Nibbles => is_short(Shift::None) || is_short(Shift::Zero),
            Codes::FiveBits | Codes::Bytes => is_short(Shift::None),
            _ => false,
        };
        layout == Self::known(layout) && (B::ARE_SHORT || !has_own)
    }
}

impl<D: Dot, B: Blocks, C: Coded> Decode for Int8Of<D, B, C> {
    /// Memory bounds bytes at more rows than it does narrower codes. With single bits it is no bound,
    /// and two sums at a time would wait for each other's dot products.
    const TWO_STREAM_ROWS: usize = match C::BITS {
        1 => 0,
        8 if prefetches_every_line::<D::Lanes>() => 4,
        _ => 1,
    };

    /// The hardware's prefetcher follows four panels of short blocks that are read in step, but
    /// narrow codes can gain a quarter from help.
    #[inline(always)]
    fn own_prefetcher(panels: usize) -> Option<Prefetcher> {
        if B::ARE_SHORT && panels >= 4 {
            (C::BITS < 8).then_some(Prefetcher::TWO_TRIPS)
        } else {
            Some(Prefetcher::ONE_TRIP)
        }
    }

    #[inline(always)]
    fn add_packed<const MR: usize, const NR: usize>(
        lanes: D::Lanes,
        layout: Layout,
        prefetcher: Prefetcher,
        _: &<D::Lanes as Lanes>::Table,
        weights: &[PanelBlock<'_>; NR],
        x: &[u32],
        (sums, partial): (&mut Sums<MR, NR>, Partial<'_, MR>),
    ) {
        let is_eager = C::BITS == 8 && prefetcher.is_eager;
        let prefetcher = prefetches_every_line::<D::Lanes>()
            .then_some(prefetcher)
            .or(Self::own_prefetcher(NR))
            .or(is_eager.then_some(Prefetcher::ONE_TRIP));
        let weights = Packed::<C, NR>::new(weights, layout.levels, prefetcher);
        add_block::<D, B, MR, NR>(lanes, layout, &weights, &Records::new(layout, x), sums, partial);
    }
}

impl<D: Dot, B: Blocks, C: Coded> Unpack for Int8Of<D, B, C> {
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
                let geometry = layout.geometry();
                let blocks = out.chunks_exact_mut(NR * weights::unpacked_lines::<D, B>(layout));
                for (index, out) in (first..).zip(blocks) {
                    for (panel, lines) in panels.iter().enumerate() {
                        let block = geometry.place(index).of(lines);
                        weights::unpack::<D, B, C, NR>(lanes, layout, block, panel, out);
                    }
                }
            },
        );
    }
}
