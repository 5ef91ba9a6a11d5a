//! The two products of attention on tiles. A tile of X is sixteen keys, or sixteen places of V, and a
//! tile of weights is a vector of queries.

use std::marker::PhantomData;

use bytemuck::{Zeroable, must_cast_slice};

use super::tiles::{FullBf16, MR, NR, TILE_M, TileSums, Tiles, each_tile};
use crate::kernels::Cpu;
use crate::kernels::attention::{BLOCK, Multiplier, Operands, Prefetcher, Square, transpose};
use crate::kernels::vector::bf16::Bf16Lanes;
use crate::quant::Line;
use crate::types::{Backend, Features, Precision};

pub(super) struct OnTiles<L>(Tiles<FullBf16>, PhantomData<L>);

impl<L: Bf16Lanes> Multiplier for OnTiles<L> {
    type Lanes = L;

    const BACKEND: Backend = Backend::Amx;
    const NEEDS: Features = L::NEEDS.with(Features::TILES_CHECKED).with(Features::AMX_BF16);
    const PRECISION: Precision = Precision::Bf16;
    const VECTORS: usize = NR;
    const KEYS: usize = MR;

    unsafe fn new(cpu: Cpu) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Tiles::new(cpu) }, PhantomData)
    }

    #[inline(always)]
    fn pair(lanes: L, first: L::Floats, second: L::Floats) -> L::Ints {
        lanes.pair_halves(lanes.to_bf16(first, second))
    }

    /// A row of a tile runs along the sum, and so along the keys.
    #[inline(always)]
    fn arrange_values(lanes: L, square: &mut Square) {
        transpose(lanes, square);
    }

    #[inline(always)]
    fn multiply_keys(
        &self,
        lanes: L,
        operands: Operands<'_>,
        queries: &[Square],
        logits: &mut [[Line; BLOCK]],
        prefetcher: &mut Prefetcher,
    ) {
        let (Self(tiles, _), Operands { block, keys, vectors }) = (self, operands);
        for first in keys.step_by(MR) {
            prefetcher.step(lanes, MR / 8);
            each_tile!(HALF, PANEL => { tiles.zero_sums::<HALF, PANEL>() });
            for (unit, column) in block.iter().enumerate() {
                each_tile!(HALF, PANEL => {
                    if PANEL == 0 {
                        tiles.load_x::<HALF>(must_cast_slice(&column[first + HALF * TILE_M..]));
                    }
                    if vectors > PANEL {
                        if HALF == 0 {
                            tiles.load_weights::<PANEL>(&queries[PANEL * block.len() + unit]);
                        }
                        tiles.multiply::<HALF, PANEL>();
                    }
                });
            }
            each_tile!(HALF, PANEL => {
                if vectors > PANEL {
                    tiles.store_sums::<HALF, PANEL>(&mut logits[PANEL].as_chunks_mut().0[first / TILE_M + HALF]);
                }
            });
        }
    }

    #[inline(always)]
    fn add_values(
        &self,
        lanes: L,
        operands: Operands<'_>,
        weights: &[[Line; BLOCK]],
        decays: &[Line],
        sums: &mut [Square],
        prefetcher: &mut Prefetcher,
    ) {
        let (Self(tiles, _), Operands { block, keys, vectors }) = (self, operands);
        let mut block_sums: [[TileSums; NR]; 2] = Zeroable::zeroed();
        for (pair, columns) in block.chunks(2).enumerate() {
            prefetcher.step(lanes, MR / 8);
            each_tile!(HALF, PANEL => { tiles.zero_sums::<HALF, PANEL>() });
            for line in (keys.start / 2..keys.end / 2).step_by(TILE_M) {
                each_tile!(HALF, PANEL => {
                    if columns.len() > HALF && vectors > PANEL {
                        if PANEL == 0 {
                            tiles.load_x::<HALF>(must_cast_slice(&columns[HALF][line..]));
                        }
                        if HALF == 0 {
                            tiles.load_weights::<PANEL>(&weights[PANEL][line..]);
                        }
                        tiles.multiply::<HALF, PANEL>();
                    }
                });
            }
            each_tile!(HALF, PANEL => { tiles.store_sums::<HALF, PANEL>(&mut block_sums[HALF][PANEL]) });
            for (half, block_sums) in block_sums[..columns.len()].iter().enumerate() {
                for (vector, (block_sums, decay)) in
                    block_sums.iter().zip(&decays[..vectors]).enumerate()
                {
                    for (line, sum) in
                        sums[vector * block.len() + 2 * pair + half].iter_mut().zip(block_sums)
                    {
                        let sum = lanes.mul_add(
                            lanes.load_line(line),
                            lanes.load_line(decay),
                            lanes.load_line(sum),
                        );
                        lanes.store_line(sum, line);
                    }
                }
            }
        }
    }
}
