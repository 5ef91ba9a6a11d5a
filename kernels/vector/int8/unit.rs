//! One unit of a tile's weights, packed or unpacked, and its products with X.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use super::super_block::RUNS;
use super::{Dot, Ints};
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::{Lanes, Prefetcher};
use crate::quant::{Levels, Line, PanelBlock};

pub(super) type Dots<D, const MR: usize, const NR: usize> = [[Ints<D>; NR]; MR];

pub(super) trait Unit<D: Dot> {
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D>;

    /// Asks for later weights.
    #[inline(always)]
    fn prefetch(&self, _: D::Lanes) {}
}

/// One block of each of a tile's panels. With a [`Prefetcher`], its units ask for every line ahead.
pub(super) struct Packed<'a, C, const NR: usize> {
    pub blocks: &'a [PanelBlock<'a>; NR],
    levels: Levels,
    prefetcher: Option<Prefetcher>,
    /// Lines that each run asks for besides its codes: its share of a long header.
    pub header_share: usize,
    codes: PhantomData<C>,
}

impl<'a, C, const NR: usize> Packed<'a, C, NR> {
    #[inline(always)]
    pub fn new(
        blocks: &'a [PanelBlock<'a>; NR],
        levels: Levels,
        prefetcher: Option<Prefetcher>,
    ) -> Self {
        Self { blocks, levels, prefetcher, header_share: 0, codes: PhantomData }
    }
}

/// The unit with this number.
pub(super) struct PackedUnit<'a, C, const NR: usize>(pub &'a Packed<'a, C, NR>, pub usize);

impl<D: Dot, C: Coded, const NR: usize> Unit<D> for PackedUnit<'_, C, NR> {
    #[inline(always)]
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D> {
        const { assert!(C::CODES.width() <= D::WIDTH) };
        if step.is_multiple_of(2) {
            // Or the compiler keeps lines that later steps share, and spills them.
            compiler_fence(Ordering::SeqCst);
        }
        let Self(packed, index) = *self;
        let quad = C::quad(
            lanes,
            D::levels(packed.levels),
            packed.blocks[panel].codes,
            index,
            step / D::PARTS,
        );
        D::operand(lanes, quad, step % D::PARTS)
    }

    #[inline(always)]
    fn prefetch(&self, lanes: D::Lanes) {
        let Self(packed, index) = *self;
        if let Some(prefetcher) = packed.prefetcher {
            let per_run = C::BITS + packed.header_share;
            let (mut first, odd) = ([std::ptr::null(); NR], per_run % 2);
            let line = index * (per_run / 2) + index / 2 * odd;
            // A long header comes before the codes. Starting further back would ask for them too late.
            let back = if packed.header_share > 0 { RUNS } else { 0 };
            unroll!(panel < NR => {
                let start = packed.blocks[panel].codes.as_ptr().wrapping_sub(back);
                first[panel] = start.wrapping_add(line);
            });
            prefetcher.prefetch_ahead(lanes, first, per_run / 2 + index % 2 * odd);
        }
    }
}

/// Unpacked: each panel in turn, with one line a step.
impl<D: Dot> Unit<D> for &[Line] {
    #[inline(always)]
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D> {
        lanes.load(&self[panel * D::STEPS + step])
    }
}

/// Writes the first panel of `unit` as panel number `panel` of the unpacked unit `out`.
#[inline(always)]
pub(super) fn unpack_unit<D: Dot>(
    lanes: D::Lanes,
    unit: &impl Unit<D>,
    panel: usize,
    out: &mut [Line],
) {
    let out = &mut out[panel * D::STEPS..][..D::STEPS];
    unroll!(step < D::STEPS => {
        lanes.store(unit.operand(lanes, 0, step), &mut out[step]);
    });
}

/// `x` has each row's words in turn.
#[inline(always)]
pub(super) fn add_unit<D: Dot, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    weights: &impl Unit<D>,
    x: &[u32],
    dots: &mut Dots<D, MR, NR>,
) {
    weights.prefetch(lanes);
    unroll!(pair < D::STEPS / 2 => {
        add_two_steps::<D, MR, NR>(lanes, weights, x, 2 * pair, dots);
    });
}

/// Two steps often come from one line, which then needs its register only briefly.
#[inline(always)]
fn add_two_steps<D: Dot, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    weights: &impl Unit<D>,
    x: &[u32],
    first: usize,
    dots: &mut Dots<D, MR, NR>,
) {
    let mut codes = [[lanes.splat(0); MR]; 2];
    for panel in 0..NR {
        for part in 0..2 {
            let operand = weights.operand(lanes, panel, first + part);
            for row in 0..MR {
                // Each word is loaded once, as late as it can be.
                if panel == 0 {
                    codes[part][row] = lanes.splat(x[row * D::STEPS + first + part]);
                }
                dots[row][panel] = D::step(lanes, dots[row][panel], operand, codes[part][row]);
            }
        }
    }
}
