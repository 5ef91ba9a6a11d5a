//! [`Precision::Bf16`]: weights are dequantized and rounded once for all rows, and the sums stay
//! in tiles for a whole stretch. A step is 32 values: a line for each row of X, and for each two
//! places along K of a panel.

use std::marker::PhantomData;

use bytemuck::Zeroable;
use half::bf16;

use super::chores::Chores;
use super::method::{Pass, TileMethod};
use super::tiles::{FullBf16, MAX_DEPTH, TILE_M, Tiles, each_tile};
use super::{PANELS, ROWS, TileLanes};
use crate::Precision;
use crate::activations::Calibration;
use crate::kernels::vector::bf16::{Bf16Lanes, UNIT_PAIRS, round_units, weight_pair};
use crate::kernels::vector::float::{Source, with_source};
use crate::kernels::vector::{LANES, Slot, unroll};
use crate::quant::{Layout, Line, Panels, UNIT_LEN};

const TILE_K: usize = MAX_DEPTH / size_of::<bf16>();
const STEP_LINES: usize = TILE_K / 2;

/// The next tile's sums are fetched into L1 during the last steps of this one.
const SUMS_STEPS: usize = 8;
const SUMS_PACE: usize = PANELS * ROWS / SUMS_STEPS;

pub(super) struct Bf16<L>(PhantomData<L>);

impl<L: TileLanes + Bf16Lanes> TileMethod for Bf16<L> {
    type Lanes = L;
    type Shape = FullBf16;

    const PRECISION: Precision = Precision::Bf16;
    const BLOCKS: usize = 1;
    const WORDS: usize = LANES;
    const LINES: usize = STEP_LINES;
    /// 20 KiB of weights. Half as much of X and two tiles' sums pass through L1 beside them.
    const STRETCH: usize = 10;

    fn takes(_: Layout) -> bool {
        true
    }

    #[inline(always)]
    fn block_len(_: Layout) -> usize {
        TILE_K
    }

    #[inline(always)]
    fn prepare_block(lanes: L, units: &[[f32; LANES]], _: Option<Calibration>, mut slot: Slot<'_>) {
        slot.part(0, LANES).copy_from_slice(&round_units(lanes, [&units[0], &units[1]]));
    }

    #[inline(always)]
    fn unpack(
        lanes: L,
        weights: &Panels<'_>,
        pair: [&[Line]; PANELS],
        index: usize,
        out: &mut [Line],
    ) {
        with_source!(weights.layout, S => dequantize::<L, S>(lanes, weights, pair, index * TILE_K, out));
    }

    fn multiply<const HALVES: usize>(
        lanes: L,
        tiles: &Tiles<FullBf16>,
        pass: Pass<'_>,
        chores: &mut Chores<'_, '_, Self>,
    ) {
        lanes.enter(
            #[inline(always)]
            move || {
                let Pass { weights, x, half_words, sums, is_first, last_tile, .. } = pass;
                let steps = weights.len() / (PANELS * STEP_LINES);
                for index in 0..sums.len() {
                    chores.start_tile(index);
                    let next_sums = sums.as_ptr().wrapping_add(index + 1).cast::<Line>();
                    each_tile!(HALF < HALVES, PANEL => {
                        if is_first {
                            tiles.zero_sums::<HALF, PANEL>();
                        } else {
                            tiles.load_sums::<HALF, PANEL>(&sums[index][PANEL][HALF]);
                        }
                    });
                    let half = |half| {
                        &x[(2 * index + half) * half_words..].as_chunks::<{ TILE_M * LANES }>().0
                            [..steps]
                    };
                    let x: [_; HALVES] = std::array::from_fn(half);
                    for step in 0..steps {
                        let pair = &weights[step * PANELS * STEP_LINES..][..PANELS * STEP_LINES];
                        each_tile!(HALF < HALVES, PANEL => {
                            if PANEL == 0 {
                                tiles.load_x::<HALF>(&x[HALF][step]);
                            }
                            if HALF == 0 {
                                tiles.load_weights::<PANEL>(&pair[PANEL * STEP_LINES..]);
                            }
                            tiles.multiply::<HALF, PANEL>();
                        });
                        chores.after_step();
                        if index == last_tile {
                            chores.unpack(step, weights);
                        } else if let Some(turn) = (step + SUMS_STEPS).checked_sub(steps) {
                            let first = next_sums.wrapping_add(turn * SUMS_PACE);
                            (0..SUMS_PACE)
                                .for_each(|line| lanes.prefetch_near(first.wrapping_add(line)));
                        }
                    }
                    each_tile!(HALF < HALVES, PANEL => {
                        tiles.store_sums::<HALF, PANEL>(&mut sums[index][PANEL][HALF]);
                    });
                    // One tile late, so that nothing waits for the stores above.
                    if let Some(previous) = index.checked_sub(1) {
                        chores.finish_tile(previous, &sums[previous]);
                    }
                }
                chores.finish_tile(sums.len() - 1, &sums[sums.len() - 1]);
            },
        );
    }
}

/// Writes a step from place `first` on. Its two units may be of different blocks.
fn dequantize<L: Bf16Lanes, S: Source>(
    lanes: L,
    weights: &Panels<'_>,
    pair: [&[Line]; PANELS],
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
