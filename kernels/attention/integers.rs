//! Many queries against a quantized K. Q is rounded to int8 in K's blocks, as X is in a product.
//!
//! A block of a query or a key becomes a *record*, which takes the place of its two lines of floats:
//!
//! ```text
//! query | codes, one word a step | scale | start of the sum        |
//! key   | codes, one word a step | scale | −FLOAT_BIAS · the scale |
//! ```

use bytemuck::{Zeroable, must_cast, must_cast_slice_mut};

use super::entry::BLOCK;
use super::multiplier::{Column, InF32, Multiplier, Operands, Prefetcher, Square};
use super::stored::{Centred, Iq4Nl, Q4_0, Q5_0, Q8_0};
use crate::kernels::Cpu;
use crate::kernels::vector::int8::Scales;
use crate::kernels::vector::int8::block::FLOAT_BIAS;
use crate::kernels::vector::int8::dot::Dot;
use crate::kernels::vector::{LANES, Lanes, unroll, with_height};
use crate::quant::Line;
use crate::types::{Features, Format, Heads, Precision};

/// What makes a key's codes unsigned.
const CENTRE: i32 = 128;

/// As [`InF32`], which adds the values. Only the dot products need the lanes of `D`.
pub(crate) struct InIntegers<L, D: Dot, const MR: usize, const NR: usize> {
    floats: InF32<L, MR, NR>,
    lanes: D::Lanes,
}

impl<L: Lanes, D: Dot, const MR: usize, const NR: usize> Multiplier for InIntegers<L, D, MR, NR> {
    type Lanes = L;

    const NEEDS: Features = D::Lanes::NEEDS;
    const PRECISION: Precision = Precision::Int8;
    const VECTORS: usize = NR;

    unsafe fn new(cpu: Cpu) -> Self {
        // SAFETY: the caller's promise.
        Self { floats: unsafe { InF32::new(cpu) }, lanes: D::Lanes::new(cpu) }
    }

    #[inline(always)]
    fn convert_queries(&self, _: L, columns: &mut [Column]) {
        for block in columns.as_chunks_mut().0 {
            round_queries::<D>(self.lanes, block);
        }
    }

    #[inline(never)]
    fn load_keys(&self, _: L, k: &Heads<'_>, rows: &[&[u8]], start: usize, out: &mut [Column]) {
        let (lanes, out) = (self.lanes, out.as_chunks_mut().0);
        lanes.enter(
            #[inline(always)]
            move || match k.format {
                Format::Q8_0 => load_keys::<D, Q8_0>(lanes, rows, start, out),
                Format::Q4_0 => load_keys::<D, Q4_0>(lanes, rows, start, out),
                Format::Q5_0 => load_keys::<D, Q5_0>(lanes, rows, start, out),
                Format::Iq4Nl => load_keys::<D, Iq4Nl>(lanes, rows, start, out),
                _ => unreachable!("selection gives it no other format"),
            },
        );
    }

    #[inline(never)]
    fn multiply_keys(
        &self,
        _: L,
        operands: Operands<'_>,
        queries: &[Square],
        logits: &mut [[Line; BLOCK]],
        prefetcher: &mut Prefetcher,
    ) {
        let lanes = self.lanes;
        lanes.enter(
            #[inline(always)]
            move || {
                with_height!(WIDTH = operands.vectors, below NR + 1 => {
                    multiply_keys::<D, MR, WIDTH>(lanes, operands, queries, logits, prefetcher)
                })
            },
        );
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
        self.floats.add_values(lanes, operands, weights, decays, sums, prefetcher);
    }
}

/// The line and the lane of a record's scale.
const fn scale_place<D: Dot>() -> (usize, usize) {
    (2 * D::STEPS / LANES, 2 * D::STEPS % LANES)
}

/// Makes one block of sixteen queries into records.
#[inline(never)]
fn round_queries<D: Dot>(lanes: D::Lanes, [first, second]: &mut [Column; 2]) {
    lanes.enter(
        #[inline(always)]
        move || {
            let blocks: [[[f32; LANES]; 2]; LANES] =
                std::array::from_fn(|row| must_cast([first[row], second[row]]));
            let mut scales = Scales::default();
            scales.measure(lanes, blocks.as_flattened(), 2);
            for (row, units) in blocks.iter().enumerate() {
                let ((rounding, scale), mut total) = (scales.get(row, None), lanes.splat(0));
                let mut record = [Line::zeroed(); 2];
                let words: &mut [u32] = must_cast_slice_mut(&mut record);
                for (unit, words) in units.iter().zip(words.chunks_exact_mut(D::STEPS)) {
                    let codes = rounding.apply(lanes, lanes.load_f32(unit));
                    D::store_codes(lanes, codes, words);
                    total = lanes.add_ints(total, codes);
                }
                let start = D::start(lanes.sum_quads(total), CENTRE);
                words[2 * D::STEPS] = scale.to_bits();
                words[2 * D::STEPS + 1] = start.wrapping_add(FLOAT_BIAS.to_bits());
                [first[row], second[row]] = record;
            }
        },
    );
}

/// An empty row leaves its records as they were. No query sees its key.
#[inline(always)]
fn load_keys<D: Dot, S: Centred>(
    lanes: D::Lanes,
    rows: &[&[u8]],
    start: usize,
    out: &mut [[Column; 2]],
) {
    let (line, lane) = scale_place::<D>();
    for (key, row) in (start..BLOCK).zip(rows) {
        for (block, columns) in row.chunks_exact(S::BYTES).zip(&mut *out) {
            let words: &mut [u32] = must_cast_slice_mut(&mut columns[0][key..=key]);
            unroll!(unit < 2 => {
                D::store_unsigned(lanes, S::codes(lanes, block, unit), &mut words[unit * D::STEPS..][..D::STEPS]);
            });
            let mut scales = [0.0; LANES];
            lanes.store_f32(S::scale(lanes, block), &mut scales);
            columns[line][key].floats_mut()[lane..lane + 2]
                .copy_from_slice(&[scales[0], scales[0] * -FLOAT_BIAS]);
        }
    }
}

#[inline(always)]
fn multiply_keys<D: Dot, const MR: usize, const NR: usize>(
    lanes: D::Lanes,
    Operands { block, keys, .. }: Operands<'_>,
    queries: &[Square],
    logits: &mut [[Line; BLOCK]],
    prefetcher: &mut Prefetcher,
) {
    const { assert!(D::OPENS_CENTRED) };
    let ((line, lane), logits) = (scale_place::<D>(), &mut logits[..NR]);
    let (blocks, queries) = (block.as_chunks::<2>().0, queries.as_chunks::<2>().0);
    for first in keys.step_by(MR) {
        prefetcher.step(lanes, MR / 4);
        for logits in &mut *logits {
            for logit in &mut logits[first..first + MR] {
                lanes.store_line(lanes.splat_f32(0.0), logit);
            }
        }
        for (index, columns) in blocks.iter().enumerate() {
            let (codes, heads) =
                (&columns[0][first..first + MR], &columns[line][first..first + MR]);
            let records: [_; NR] =
                std::array::from_fn(|vector| &queries[vector * blocks.len() + index]);
            let mut starts = [lanes.splat(0); NR];
            for (start, record) in starts.iter_mut().zip(records) {
                *start = lanes.load(&record[line][lane + 1]);
            }
            let mut dots = [starts; MR];
            for step in 0..2 * D::STEPS {
                let mut vectors = [lanes.splat(0); NR];
                for (vector, record) in vectors.iter_mut().zip(records) {
                    *vector = lanes.load(&record[0][step]);
                }
                unroll!(key < MR => {
                    let word = lanes.splat(u32::from_ne_bytes(codes[key].0[step]));
                    for (dot, vector) in dots[key].iter_mut().zip(vectors) {
                        *dot = D::step(lanes, *dot, word, vector);
                    }
                });
            }
            let mut query_scales = [lanes.splat_f32(0.0); NR];
            for (scale, record) in query_scales.iter_mut().zip(records) {
                *scale = lanes.load_line(&record[line][lane]);
            }
            unroll!(key < MR => {
                let head = heads[key].floats();
                let (scale, addend) = (lanes.splat_f32(head[lane]), lanes.splat_f32(head[lane + 1]));
                for (vector, logits) in logits.iter_mut().enumerate() {
                    let term = lanes.mul_add(lanes.as_floats(dots[key][vector]), scale, addend);
                    let logit = &mut logits[first + key];
                    lanes.store_line(lanes.mul_add(term, query_scales[vector], lanes.load_line(logit)), logit);
                }
            });
        }
    }
}
