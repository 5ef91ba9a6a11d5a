//! Walks rows of X in the order of the weights' blocks, and hands each block to a [`Method`].

use std::slice::ChunksExactMut;

use super::int8::Scales;
use super::method::{Block, RowWords};
use super::prefetch::prefetch;
use super::{LANES, Lanes, Method};
use crate::kernels::{Cpu, Rows};
use crate::quant::{MAX_BLOCK_LEN, Panels};
use crate::types::Precision;
use crate::types::Values;
use crate::types::element::Floats;

/// Values of a row that are widened or measured at a time, into 4 KiB of stack.
const BATCH_LEN: usize = 4 * MAX_BLOCK_LEN;

type Batch = [f32; BATCH_LEN];

pub(super) fn prepare<M: Method, const MR: usize>(cpu: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    in_tiles::<M>(cpu, rows, MR, out);
}

/// Tiles of every height share this.
#[inline(never)]
fn in_tiles<M: Method>(cpu: Cpu, rows: Rows<'_>, tile_rows: usize, out: &mut [u32]) {
    let lanes = M::Lanes::new(cpu);
    lanes.enter(
        #[inline(always)]
        move || {
            let layout = M::known(rows.weights.layout);
            let (words, blocks) =
                (M::block_words(layout), rows.weights.blocks_of(layout.block_len));
            let centre = layout.centre();
            let mut reader = BlockReader::new(lanes, &rows, rows.weights);
            for (index, tile) in out.chunks_mut(tile_rows * blocks * words).enumerate() {
                let height = tile.len() / (blocks * words);
                for row in 0..height {
                    reader.read_row(
                        M::PRECISION,
                        index * tile_rows + row,
                        layout.block_len,
                        &mut tile.chunks_exact_mut(height * words),
                        #[inline(always)]
                        |block, words| {
                            M::prepare_block(lanes, centre, block, RowWords { words, row, height })
                        },
                    );
                }
            }
        },
    );
}

/// Cuts rows of X into blocks.
pub(crate) struct BlockReader<'a, L> {
    lanes: L,
    rows: &'a Rows<'a>,
    /// The order along K, and the places to cover.
    weights: Panels<'a>,
    scales: Scales,
    buffer: Option<Batch>,
}

impl<'a, L: Lanes> BlockReader<'a, L> {
    #[inline(always)]
    pub fn new(lanes: L, rows: &'a Rows<'a>, weights: Panels<'a>) -> Self {
        Self { lanes, rows, weights, scales: Scales::default(), buffer: None }
    }

    /// Gives `write` each block of `row`, with the next of `slots`.
    #[inline(always)]
    pub fn read_row(
        &mut self,
        precision: Precision,
        row: usize,
        block_len: usize,
        slots: &mut ChunksExactMut<'_, u32>,
        write: impl Fn(Block<'_>, &mut [u32]),
    ) {
        let (values, calibration) = (self.rows.get(row), self.rows.x.calibration);
        let (block_units, mut done) = (block_len / LANES, 0);
        let needs_scales = matches!(precision, Precision::Int8 | Precision::Int8Fast);
        let at_once = Scales::MOST.min(BATCH_LEN / block_len);
        while done < self.weights.blocks * self.weights.layout.block_len {
            let batch = batch(self.lanes, values, &self.weights, done, &mut self.buffer);
            done += batch.len();
            for units in batch.as_chunks().0.chunks(at_once * block_units) {
                let is_usual = !needs_scales
                    || self.scales.measure(self.lanes, units, block_units) && calibration.is_none();
                let blocks =
                    (0..Scales::MOST).zip(units.chunks_exact(block_units)).zip(&mut *slots);
                // The usual case gets a loop with nothing to decide for each block.
                if is_usual {
                    for ((index, units), words) in blocks {
                        if needs_scales {
                            prefetch_x(self.lanes, units);
                        }
                        let (rounding, scale) = self.scales.usual(index);
                        write(Block { units, rounding, scale }, words);
                    }
                } else {
                    for ((index, units), words) in blocks {
                        prefetch_x(self.lanes, units);
                        let (rounding, scale) = self.scales.any(index, calibration);
                        write(Block { units, rounding, scale }, words);
                    }
                }
            }
        }
    }
}

/// Measuring reads X in bursts, which would each wait for memory.
#[inline(always)]
fn prefetch_x<L: Lanes>(lanes: L, units: &[[f32; LANES]]) {
    for unit in units {
        prefetch(lanes, unit.as_ptr().wrapping_add(2 * BATCH_LEN).cast());
    }
}

/// One or more whole blocks of `row` from place `start` on: in place if they can be.
#[inline(never)]
fn batch<'a, L: Lanes>(
    lanes: L,
    row: Values<'a>,
    weights: &Panels<'_>,
    start: usize,
    buffer: &'a mut Option<Batch>,
) -> &'a [f32] {
    let block_len = weights.layout.block_len;
    if let (Values::Floats(Floats::F32(row)), None) = (row, weights.order)
        && row.len() >= start + block_len
    {
        return &row[start..row.len() / block_len * block_len];
    }
    let len = (BATCH_LEN / block_len * block_len).min(weights.blocks * block_len - start);
    let out = &mut buffer.get_or_insert_with(|| [0.0; _])[..len];
    let order = weights.order.map(|order| &order[start..]);
    lanes.enter(
        #[inline(always)]
        || match row {
            Values::Floats(Floats::F32(row)) => arrange(row, start, order, out, 0.0),
            Values::Floats(Floats::F16(row)) => widen(
                lanes,
                row,
                start,
                order,
                out,
                #[inline(always)]
                |unit| lanes.load_f16(unit),
            ),
            Values::Floats(Floats::Bf16(row)) => widen(
                lanes,
                row,
                start,
                order,
                out,
                #[inline(always)]
                |unit| lanes.load_bf16(unit),
            ),
            Values::Codes(row, decoder) => {
                let mut codes = [0; BATCH_LEN];
                arrange(row, start, order, &mut codes[..len], decoder.zero());
                for (out, code) in out.iter_mut().zip(codes) {
                    *out = decoder.value(code);
                }
            }
        },
    );
    out
}

/// Fills `out` with the row's values in `order`, or else with those from `start` on.
#[inline(always)]
fn arrange<T: Copy>(row: &[T], start: usize, order: Option<&[u32]>, out: &mut [T], padding: T) {
    if let Some(order) = order {
        let (real, rest) = out.split_at_mut(out.len().min(order.len()));
        rest.fill(padding);
        for (out, &column) in real.iter_mut().zip(order) {
            *out = row.get(column as usize).copied().unwrap_or(padding);
        }
    } else {
        let row = row.get(start..).unwrap_or_default();
        let (real, rest) = out.split_at_mut(out.len().min(row.len()));
        real.copy_from_slice(&row[..real.len()]);
        rest.fill(padding);
    }
}

#[inline(always)]
fn widen<L: Lanes, T: Copy + Default>(
    lanes: L,
    row: &[T],
    start: usize,
    order: Option<&[u32]>,
    out: &mut [f32],
    load: impl Fn(&[T; LANES]) -> L::Floats,
) {
    let mut halves = [T::default(); BATCH_LEN];
    arrange(row, start, order, &mut halves[..out.len()], T::default());
    for (out, unit) in out.as_chunks_mut().0.iter_mut().zip(halves.as_chunks().0) {
        lanes.store_f32(load(unit), out);
    }
}
