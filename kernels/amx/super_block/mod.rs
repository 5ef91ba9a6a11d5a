//! [`Precision::Int8`] on super-blocks, in full tiles.
//!
//! A centred code times its sub-scale fits in 16 bits. Its low and high bytes give two *planes* of
//! weights, whose dot products run through the whole block. The planes take the two tiles of
//! weights, so the panels alternate. A step is one block:
//!
//! ```text
//! X       | scale of each row | each two sub-blocks' sums of codes | slice 0 | … | slice 3 |
//! a panel | low plane | high plane | scale | offset | pairs of sub-offsets |
//! ```

mod pipeline;
mod planes;

use std::marker::PhantomData;

use bytemuck::{Zeroable, must_cast, must_cast_ref};

use super::prefetch::NextPass;
use planes::{PLANE_LINES, SLICES};

use super::method::{State, TileCall, TileMethod};
use super::tiles::SplitInt16;
use super::{NR, TileLanes};
use crate::kernels::vector::codes::with_codes;
use crate::kernels::vector::{Block, LANES, RowWords};
use crate::quant::{Layout, Line, MAX_SUB_BLOCKS, Panels, SUPER_BLOCK_LEN, Shift};
use crate::types::Precision;

/// `PAIRS` of sub-offsets are in a block.
pub(super) struct SuperBlock<L, const PAIRS: usize>(PhantomData<L>);

impl<L: TileLanes, const PAIRS: usize> TileMethod for SuperBlock<L, PAIRS> {
    type Lanes = L;
    type Shape = SplitInt16;
    type Pending = pipeline::Pending;

    const PRECISION: Precision = Precision::Int8;
    const BLOCKS: usize = 1;
    const WORDS: usize = 1 + PAIRS + PLANE_LINES;
    const LINES: usize = 2 * PLANE_LINES + 2 + PAIRS;
    const SHARES: usize = NR * SLICES;

    fn takes(layout: Layout) -> bool {
        let pairs = if layout.shift == Shift::Offset { layout.sub_blocks() / 2 } else { 0 };
        layout.sub_len.is_some() && pairs == PAIRS
    }

    #[inline(always)]
    fn block_len(_: Layout) -> usize {
        SUPER_BLOCK_LEN
    }

    #[inline(always)]
    fn prepare_block(lanes: L, Block { units, rounding, scale }: Block<'_>, mut out: RowWords<'_>) {
        let mut code_sums = [0_i16; MAX_SUB_BLOCKS];
        for (slice, units) in (0..SLICES).zip(units.as_chunks::<4>().0) {
            let (mut codes, mut line) = ([lanes.splat(0); 4], Line::zeroed());
            for unit in 0..4 {
                codes[unit] = rounding.apply(lanes, lanes.load_f32(&units[unit]));
                if PAIRS > 0 {
                    let sub = (4 * slice + unit) * 2 * PAIRS / MAX_SUB_BLOCKS;
                    code_sums[sub] += lanes.sum_quads(codes[unit]).iter().sum::<i32>() as i16;
                }
            }
            lanes.store(lanes.to_line(codes), &mut line);
            out.part(1 + PAIRS + slice * LANES, LANES)
                .copy_from_slice(must_cast_ref::<_, [u32; LANES]>(&line));
        }
        out.part(0, 1)[0] = scale.to_bits();
        out.part(1, PAIRS)
            .copy_from_slice(&must_cast::<_, [u32; MAX_SUB_BLOCKS / 2]>(code_sums)[..PAIRS]);
    }

    fn unpack(lanes: L, weights: &Panels<'_>, pair: [&[Line]; NR], index: usize, out: &mut [Line]) {
        let layout = &weights.layout;
        with_codes!(layout.codes, C => planes::unpack::<L, C>(lanes, layout, pair, index, out));
    }

    #[inline(always)]
    fn multiply(
        lanes: L,
        state: &mut State<'_, Self>,
        call: TileCall<'_>,
        next_pass: &mut NextPass<'_, L>,
    ) {
        pipeline::run::<Self, PAIRS>(lanes, state, call, next_pass);
    }
}
