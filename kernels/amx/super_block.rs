//! [`Precision::Int8`] on super-blocks, in full tiles.
//!
//! A centred code times its sub-scale fits in 16 bits. Written as `256 · high + low`, both signed
//! bytes, it gives two *planes* of weights whose dot products run through the whole block. A step
//! is one block:
//!
//! ```text
//! X       | scale of each row | each two sub-blocks' sums of codes | slice 0 | … | slice 3 |
//! a panel | low plane | high plane | scale | offset | pairs of sub-offsets |
//! ```

use std::marker::PhantomData;

use bytemuck::{Zeroable, must_cast, must_cast_ref};

use super::chores::Chores;
use super::int8::store_scale;
use super::method::{Pass, Sums, TileMethod};
use super::tiles::{FullInt8, MAX_DEPTH, TILE_M, Tiles, each_tile};
use super::{PANELS, TileLanes};
use crate::Precision;
use crate::activations::Calibration;
use crate::kernels::vector::codes::expand;
use crate::kernels::vector::int8::Rounding;
use crate::kernels::vector::{LANES, Slot, load_field};
use crate::quant::{
    Layout, Line, MAX_SUB_BLOCKS, PanelBlock, Panels, SUPER_BLOCK_LEN, Shift, UNIT_LEN,
};

const SLICES: usize = SUPER_BLOCK_LEN / MAX_DEPTH;
const SLICE_LINES: usize = MAX_DEPTH / 4;
const PLANE_LINES: usize = SLICES * SLICE_LINES;

/// `PAIRS` of sub-offsets are in a block.
pub(super) struct SuperBlock<L, const PAIRS: usize>(PhantomData<L>);

impl<L: TileLanes, const PAIRS: usize> TileMethod for SuperBlock<L, PAIRS> {
    type Lanes = L;
    type Shape = FullInt8;

    const PRECISION: Precision = Precision::Int8;
    const BLOCKS: usize = 1;
    const WORDS: usize = 1 + PAIRS + PLANE_LINES;
    const LINES: usize = 2 * PLANE_LINES + 2 + PAIRS;
    /// 17 KiB of weights, as for other blocks.
    const STRETCH: usize = 1;

    fn takes(layout: Layout) -> bool {
        let pairs = if layout.shift == Shift::Offset { layout.sub_blocks() / 2 } else { 0 };
        layout.sub_len.is_some() && pairs == PAIRS
    }

    #[inline(always)]
    fn block_len(_: Layout) -> usize {
        SUPER_BLOCK_LEN
    }

    #[inline(always)]
    fn prepare_block(
        lanes: L,
        units: &[[f32; LANES]],
        calibration: Option<Calibration>,
        mut slot: Slot<'_>,
    ) {
        let (rounding, scale) = Rounding::of(lanes, units, calibration);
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
            slot.part(1 + PAIRS + slice * LANES, LANES)
                .copy_from_slice(must_cast_ref::<_, [u32; LANES]>(&line));
        }
        slot.part(0, 1)[0] = scale.to_bits();
        slot.part(1, PAIRS)
            .copy_from_slice(&must_cast::<_, [u32; MAX_SUB_BLOCKS / 2]>(code_sums)[..PAIRS]);
    }

    fn unpack(
        lanes: L,
        weights: &Panels<'_>,
        pair: [&[Line]; PANELS],
        index: usize,
        out: &mut [Line],
    ) {
        lanes.enter(
            #[inline(always)]
            move || {
                for (panel, out) in pair.into_iter().zip(out.chunks_exact_mut(Self::LINES)) {
                    unpack(lanes, &weights.layout, weights.layout.place(index).of(panel), out);
                }
            },
        );
    }

    /// A tile is stored just before it is needed again, and a row of the step before is rescaled
    /// after each product.
    fn multiply<const HALVES: usize>(
        lanes: L,
        tiles: &Tiles<FullInt8>,
        pass: Pass<'_>,
        chores: &mut Chores<'_, '_, Self>,
    ) {
        lanes.enter(
            #[inline(always)]
            move || {
                let Pass { weights, x, half_words, sums, is_first, last_tile, ring } = pass;
                let [low, high, earlier_low, _] = ring;
                let (mut low, mut earlier_low) = (low, earlier_low);
                let pair = &weights[..PANELS * Self::LINES];
                let rows = |tile: usize| -> [&[u32]; HALVES] {
                    std::array::from_fn(|half| &x[(2 * tile + half) * half_words..][..TILE_M * Self::WORDS])
                };
                for tile in 0..=sums.len() {
                    let (earlier, is_past) = (tile.saturating_sub(1), tile == sums.len());
                    let (x, earlier_x) = (rows(if is_past { earlier } else { tile }), rows(earlier));
                    let mut pending = 0..if tile > 0 { HALVES * TILE_M } else { 0 };
                    let rescaler = Rescaler::<L, PAIRS>::new(lanes, pair, is_first);
                    if is_past {
                        each_tile!(HALF < HALVES, PANEL => {
                            tiles.store_sums::<HALF, PANEL>(&mut high[PANEL][HALF]);
                        });
                    } else {
                        chores.start_tile(tile);
                    }
                    for slice in 0..if is_past { 0 } else { 2 * SLICES } {
                        each_tile!(HALF < HALVES, PANEL => {
                            if PANEL == 0 {
                                tiles.load_x::<HALF>(&x[HALF][TILE_M * (1 + PAIRS + slice % SLICES * LANES)..]);
                            }
                            if HALF == 0 {
                                tiles.load_weights::<PANEL>(&pair[PANEL * Self::LINES + slice * SLICE_LINES..]);
                            }
                            if slice % SLICES == 0 {
                                let dots = if slice == 0 { &mut *high } else { &mut *low };
                                tiles.store_sums::<HALF, PANEL>(&mut dots[PANEL][HALF]);
                                tiles.zero_sums::<HALF, PANEL>();
                            }
                            tiles.multiply::<HALF, PANEL>();
                            if slice > 0 && let Some(row) = pending.next() {
                                rescaler.add(&earlier_x, row, [earlier_low, high], &mut sums[earlier]);
                            }
                        });
                    }
                    for row in pending {
                        rescaler.add(&earlier_x, row, [earlier_low, high], &mut sums[earlier]);
                    }
                    if tile > 0 {
                        chores.finish_tile(earlier, &sums[earlier]);
                    }
                    if !is_past {
                        chores.after_step();
                    }
                    std::mem::swap(&mut low, &mut earlier_low);
                }
                if last_tile < sums.len() {
                    chores.unpack(0, weights);
                }
            },
        );
    }
}

#[inline(always)]
fn unpack<L: TileLanes>(lanes: L, layout: &Layout, block: PanelBlock<'_>, out: &mut [Line]) {
    let (low, out) = out.split_at_mut(PLANE_LINES);
    let (high, factors) = out.split_at_mut(PLANE_LINES);
    for (unit, quads) in high.as_chunks_mut().0.iter_mut().enumerate() {
        expand(lanes, layout, block.codes, unit, quads);
    }
    let back = lanes.splat(must_cast([-layout.centre() as i16; 2]));
    let units = low.as_chunks_mut::<4>().0.iter_mut().zip(high.as_chunks_mut::<4>().0);
    for (unit, (low, high)) in units.enumerate() {
        let scales = &block.sub_header.scales()[layout.sub_block_of(unit * UNIT_LEN)];
        let scales = lanes.load_halves(scales);
        // With 128 added, the high byte of a product is `high`, and its low byte `low + 128`.
        let start = lanes.mul_add_halves(scales, back, lanes.splat(0x0080_0080));
        for (low, high) in low.iter_mut().zip(high) {
            let quad = lanes.load(high);
            let even = lanes.mul_add_halves(lanes.bits(quad, 0, 0x00ff_00ff), scales, start);
            let odd = lanes.mul_add_halves(lanes.odd_bytes(quad), scales, start);
            lanes.store(lanes.sub_bytes(lanes.low_bytes(even, odd), lanes.splat(0x8080_8080)), low);
            lanes.store(lanes.high_bytes(even, odd), high);
        }
    }
    store_scale(lanes, load_field(lanes, block.header.scales(*layout), 1.0), &mut factors[0]);
    lanes.store_line(load_field(lanes, block.header.shifts(*layout), 0.0), &mut factors[1]);
    for (pairs, out) in block.sub_header.offsets().iter().zip(&mut factors[2..]) {
        lanes.store(lanes.load_pairs(pairs), out);
    }
}

/// The factors of a pair of panels, in registers.
struct Rescaler<L: TileLanes, const PAIRS: usize> {
    lanes: L,
    scales: [L::Floats; PANELS],
    offsets: [L::Floats; PANELS],
    sub_offsets: [[L::Ints; PAIRS]; PANELS],
    /// Whether the sums start as garbage.
    is_first: bool,
}

impl<L: TileLanes, const PAIRS: usize> Rescaler<L, PAIRS> {
    #[inline(always)]
    fn new(lanes: L, pair: &[Line], is_first: bool) -> Self {
        let (zeros, sub_offsets) =
            ([lanes.splat_f32(0.0); PANELS], [[lanes.splat(0); PAIRS]; PANELS]);
        let mut this = Self { lanes, scales: zeros, offsets: zeros, sub_offsets, is_first };
        for panel in 0..PANELS {
            let factors = &pair[panel * SuperBlock::<L, PAIRS>::LINES + 2 * PLANE_LINES..];
            this.scales[panel] = lanes.load_line(&factors[0]);
            this.offsets[panel] = lanes.load_line(&factors[1]);
            for index in 0..PAIRS {
                this.sub_offsets[panel][index] = lanes.load(&factors[2 + index]);
            }
        }
        this
    }

    /// The recipe of `scalar/int8.rs` for one row, from the dot products of the two planes on.
    #[inline(always)]
    fn add(&self, x: &[&[u32]], row: usize, [low, high]: [&Sums; 2], sums: &mut Sums) {
        let (lanes, half, line) = (self.lanes, row / TILE_M % 2, row % TILE_M);
        let x_scale = lanes.splat_f32(f32::from_bits(x[half][line]));
        for panel in 0..PANELS {
            let high = lanes.mul_ints(lanes.load(&high[panel][half][line]), lanes.splat(256));
            let dot = lanes.convert(lanes.add_ints(high, lanes.load(&low[panel][half][line])));
            let mut term = lanes.mul_add(dot, self.scales[panel], lanes.splat_f32(0.0));
            if PAIRS > 0 {
                let mut total = lanes.splat(0);
                for index in 0..PAIRS {
                    let code_sums = lanes.splat(x[half][TILE_M + line * PAIRS + index]);
                    total = lanes.add_dot_halves(total, self.sub_offsets[panel][index], code_sums);
                }
                term = lanes.mul_add(lanes.convert(total), self.offsets[panel], term);
            }
            let sum = &mut sums[panel][half][line];
            let before = if self.is_first { lanes.splat_f32(0.0) } else { lanes.load_line(sum) };
            lanes.store_line(lanes.mul_add(term, x_scale, before), sum);
        }
    }
}
