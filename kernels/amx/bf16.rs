//! [`Precision::Bf16`]: weights are dequantized and rounded once for all rows, and the sums stay
//! in tiles for a whole KC. A step is 32 values: a line for each row of X, and for each two
//! places along K of a panel.

use std::marker::PhantomData;

use bytemuck::Zeroable;
use half::bf16;

use super::method::{State, TileCall, TileMethod};
use super::prefetch::NextPass;
use super::tiles::{FullBf16, MAX_DEPTH, TILE_M, each_tile};
use super::{MR, NR, TileLanes};
use crate::kernels::vector::bf16::{Bf16Lanes, UNIT_PAIRS, round_units, weight_pair};
use crate::kernels::vector::float::{Source, with_source};
use crate::kernels::vector::{Block, LANES, RowWords, unroll};
use crate::quant::{Layout, Line, Panels, UNIT_LEN};
use crate::types::Precision;

const TILE_K: usize = MAX_DEPTH / size_of::<bf16>();
const STEP_LINES: usize = TILE_K / 2;

/// The next tile's sums are fetched into L1 during the last steps of this one.
const SUMS_STEPS: usize = 8;
const SUMS_PACE: usize = NR * MR / SUMS_STEPS;

/// The sums that are in the tiles.
#[derive(Clone, Copy, PartialEq, Zeroable)]
pub(super) struct Held {
    rows: usize,
    place: usize,
}

pub(super) struct Bf16<L>(PhantomData<L>);

impl<L: TileLanes + Bf16Lanes> TileMethod for Bf16<L> {
    type Lanes = L;
    type Shape = FullBf16;
    type Pending = Held;

    const PRECISION: Precision = Precision::Bf16;
    const BLOCKS: usize = 1;
    const WORDS: usize = LANES;
    const LINES: usize = STEP_LINES;
    const SHARES: usize = 1;

    fn takes(_: Layout) -> bool {
        true
    }

    #[inline(always)]
    fn block_len(_: Layout) -> usize {
        TILE_K
    }

    #[inline(always)]
    fn prepare_block(lanes: L, Block { units, .. }: Block<'_>, mut out: RowWords<'_>) {
        out.part(0, LANES).copy_from_slice(&round_units(lanes, [&units[0], &units[1]]));
    }

    #[inline(always)]
    fn unpack(lanes: L, weights: &Panels<'_>, pair: [&[Line]; NR], index: usize, out: &mut [Line]) {
        with_source!(weights.layout, S => dequantize::<L, S>(lanes, weights, pair, index * TILE_K, out));
    }

    #[inline(always)]
    fn multiply(
        lanes: L,
        state: &mut State<'_, Self>,
        call: TileCall<'_>,
        next_pass: &mut NextPass<'_, L>,
    ) {
        let TileCall { weights, x, rows, place, is_first, is_last } = call;
        let State { tiles, sums, pending, .. } = state;
        let held = std::mem::replace(pending, Held { rows, place });
        let [top, bottom] = x.map(|x| x.as_chunks::<{ TILE_M * LANES }>().0);
        let next_sums = sums.as_ptr().wrapping_add(place + 1).cast::<Line>();
        for (step, x) in top.iter().zip(bottom).enumerate() {
            let (x, pair) = ([x.0, x.1], &weights[step * NR * STEP_LINES..][..NR * STEP_LINES]);
            let changes_sums = step == 0 && held != *pending;
            each_tile!(HALF, PANEL => {
                let is_used = rows > HALF * TILE_M;
                if PANEL == 0 && is_used {
                    tiles.load_x::<HALF>(x[HALF]);
                }
                if HALF == 0 {
                    tiles.load_weights::<PANEL>(&pair[PANEL * STEP_LINES..]);
                }
                if changes_sums && held.rows > HALF * TILE_M {
                    tiles.store_sums::<HALF, PANEL>(&mut sums[held.place][PANEL][HALF]);
                }
                if is_used {
                    if changes_sums && is_first {
                        tiles.zero_sums::<HALF, PANEL>();
                    } else if changes_sums {
                        tiles.load_sums::<HALF, PANEL>(&sums[place][PANEL][HALF]);
                    }
                    tiles.multiply::<HALF, PANEL>();
                }
            });
            next_pass.prefetch_weights(1);
            next_pass.prefetch_rows();
            if is_last {
                Self::unpack_next(lanes, next_pass, step, weights);
            } else if let Some(share) = (step + SUMS_STEPS).checked_sub(top.len()) {
                let first = next_sums.wrapping_add(share * SUMS_PACE);
                (0..SUMS_PACE).for_each(|line| lanes.prefetch_l1(first.wrapping_add(line)));
            }
        }
    }
}

/// Writes a step from place `first` on. Its two units may be of different blocks.
#[inline(never)]
fn dequantize<L: Bf16Lanes, S: Source>(
    lanes: L,
    weights: &Panels<'_>,
    pair: [&[Line]; NR],
    first: usize,
    out: &mut [Line],
) {
    lanes.enter(
        #[inline(always)]
        move || {
            let (layout, table) = (S::known(weights.layout), lanes.table(weights.table));
            let (geometry, mut buffer) = (layout.geometry(), Zeroable::zeroed());
            let (mut index, mut place) = (first / layout.block_len, first % layout.block_len);
            for unit in 0..TILE_K / UNIT_LEN {
                let at = geometry.place(index);
                for (panel, out) in pair.into_iter().zip(out.as_chunks_mut::<STEP_LINES>().0) {
                    let out = &mut out.as_chunks_mut::<UNIT_PAIRS>().0[unit];
                    if index == weights.blocks {
                        *out = Zeroable::zeroed();
                        continue;
                    }
                    let block = at.of(panel);
                    let factors = S::factors(lanes, layout, &block);
                    let (lines, factors) = S::unit(lanes, &layout, &block, factors, place / UNIT_LEN, &mut buffer);
                    unroll!(k < UNIT_PAIRS => {
                        let weights = weight_pair::<L, S>(lanes, layout, &table, &factors, lines, k);
                        lanes.store(weights, &mut out[k]);
                    });
                }
                place += UNIT_LEN;
                if place == layout.block_len {
                    (index, place) = (index + 1, 0);
                }
            }
        },
    );
}
