//! Walks rows of X in the order of the weights' blocks, and hands each block to a [`Method`].

use std::ops::Range;
use std::slice::ChunksExactMut;

use super::int8::outliers::take_out;
use super::int8::{Rounding, Scales};
use super::method::{Block, RowWords};
use super::prefetch::{prefetch, prefetch_words};
use super::{LANES, Lanes, Method};
use crate::kernels::outliers::{List, Lists};
use crate::kernels::{Cpu, Rows};
use crate::quant::{Layout, MAX_BLOCK_LEN, Panels};
use crate::types::Precision;
use crate::types::Values;
use crate::types::element::Floats;

/// Values of a row that are widened or measured at a time, into 4 KiB of stack.
const BATCH_LEN: usize = 4 * MAX_BLOCK_LEN;

type Batch = [f32; BATCH_LEN];

/// Cuts each `span` of the rows into the fewest tiles of up to `most`, as even as they can be.
#[inline(always)]
pub(super) fn tiles(rows: usize, most: usize, span: usize) -> impl Iterator<Item = Range<usize>> {
    let (mut start, mut end) = (0, 0);
    std::iter::from_fn(move || {
        if start == end {
            end = rows.min(end + span);
        }
        let left = end - start;
        let height = if left <= most { left } else { left.div_ceil(left.div_ceil(most)) };
        start += height;
        (height > 0).then_some(start - height..start)
    })
}

/// Tiles of every height share this.
#[inline(never)]
pub(super) fn prepare<M: Method>(
    cpu: Cpu,
    rows: Rows<'_>,
    [most, span]: [usize; 2],
    out: &mut [u32],
    lists: Lists<'_>,
) {
    let lanes = M::Lanes::new(cpu);
    lanes.enter(
        #[inline(always)]
        move || {
            let layout = M::known(rows.weights.layout);
            let (words, blocks) =
                (M::block_words(layout), rows.weights.blocks_of(layout.block_len));
            let centre = layout.centre();
            let mut reader =
                BlockReader::new(lanes, &rows, rows.weights.in_blocks_of(layout.block_len), lists);
            for places in tiles(out.len() / (blocks * words), most, span) {
                let (tile, height) = (
                    &mut out[places.start * blocks * words..places.end * blocks * words],
                    places.len(),
                );
                for row in 0..height {
                    // The next tile's scratch may have left the cache.
                    if rows.count() > most {
                        let next = tile.as_ptr().wrapping_add((height + row) * blocks * words);
                        prefetch_words(lanes, next, blocks * words);
                    }
                    reader.read_row(
                        M::PRECISION,
                        places.start + row,
                        layout,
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
    lists: Lists<'a>,
    scales: Scales,
    buffer: Option<Batch>,
    /// Blocks without their outliers.
    trimmed: Option<Batch>,
}

impl<'a, L: Lanes> BlockReader<'a, L> {
    #[inline(always)]
    pub fn new(lanes: L, rows: &'a Rows<'a>, weights: Panels<'a>, lists: Lists<'a>) -> Self {
        Self { lanes, rows, weights, lists, scales: Scales::default(), buffer: None, trimmed: None }
    }

    /// Gives `write` what meets each block of `layout` in `row`, with the next of `slots`.
    #[inline(always)]
    pub fn read_row(
        &mut self,
        precision: Precision,
        row: usize,
        layout: Layout,
        slots: &mut ChunksExactMut<'_, u32>,
        write: impl Fn(Block<'_>, &mut [u32]),
    ) {
        let Self { lanes, rows, weights, lists, scales, buffer, trimmed } = self;
        let (lanes, values, calibration) = (*lanes, rows.get(row), rows.x.calibration);
        let rounds = precision.rounds_to_int8();
        let x_len = if rounds { layout.x_block_len() } else { layout.block_len };
        let (block_units, x_units, mut done) = (layout.block_len / LANES, x_len / LANES, 0);
        let ahead = rows.jump_after(row).unwrap_or(2 * BATCH_LEN);
        prefetch_words(
            lanes,
            lists.words.as_ptr().wrapping_add((row + 1) * lists.row_words),
            2 * LANES,
        );
        let mut list = lists.start(row).filter(|_| calibration.is_none());
        while done < weights.blocks * layout.block_len {
            let batch = batch(lanes, values, weights, done, x_len, buffer);
            if !rounds {
                for (units, words) in batch.as_chunks().0.chunks_exact(block_units).zip(&mut *slots)
                {
                    write(Block { units, rounding: Rounding::Zeros, scale: 0.0 }, words);
                }
                done += batch.len();
                continue;
            }
            for units in batch.as_chunks().0.chunks(Scales::MOST.min(BATCH_LEN / x_len) * x_units) {
                let suspects = scales.measure(lanes, units, x_units);
                let mut copies: (u32, &[[f32; LANES]]) = (0, &[]);
                if suspects != 0
                    && let Some(list) = &mut list
                {
                    let out = trimmed.get_or_insert_with(|| [0.0; _]).as_chunks_mut().0;
                    let blocks = Suspects { units, first: done, x_len, bits: suspects };
                    copies = (blocks.trim(lanes, &rows.weights.layout, scales, list, out), out);
                }
                for (index, mut units) in units.chunks(x_units).enumerate() {
                    prefetch_x(lanes, units, ahead);
                    if copies.0 >> index & 1 != 0 {
                        units = &copies.1[index * x_units..][..units.len()];
                    }
                    let blocks = units.chunks_exact(block_units).zip(&mut *slots);
                    // The usual case gets a loop with nothing to decide for each block.
                    match scales.get(index, calibration) {
                        (Rounding::Multiply(inverse), scale) => {
                            for (units, words) in blocks {
                                write(
                                    Block { units, rounding: Rounding::Multiply(inverse), scale },
                                    words,
                                );
                            }
                        }
                        (rounding, scale) => {
                            for (units, words) in blocks {
                                write(Block { units, rounding, scale }, words);
                            }
                        }
                    }
                }
                done += units.len() * LANES;
            }
        }
    }
}

/// Blocks of X from place `first` on, with a bit for each that may have outliers.
struct Suspects<'a> {
    units: &'a [[f32; LANES]],
    first: usize,
    x_len: usize,
    bits: u32,
}

impl Suspects<'_> {
    /// Lists their outliers, and copies the rest to the same places in `out`. Returns a bit for each copy.
    #[inline(never)]
    fn trim<L: Lanes>(
        self,
        lanes: L,
        layout: &Layout,
        scales: &mut Scales,
        list: &mut List<'_>,
        out: &mut [[f32; LANES]],
    ) -> u32 {
        let (Self { units, first, x_len, bits }, mut copies) = (self, 0);
        lanes.enter(
            #[inline(always)]
            || {
                let blocks = units.chunks(x_len / LANES).zip(out.chunks_mut(x_len / LANES));
                for (index, (units, out)) in blocks.enumerate() {
                    let largest = scales.largest(index);
                    if bits >> index & 1 != 0 && largest.is_finite() {
                        let found =
                            |place, value| list.push(layout, first + index * x_len + place, value);
                        scales.set(index, take_out(lanes, units, x_len, largest, out, found));
                        copies |= 1 << index;
                    }
                }
            },
        );
        copies
    }
}

/// Measuring reads X in bursts, which would each wait for memory.
#[inline(always)]
fn prefetch_x<L: Lanes>(lanes: L, units: &[[f32; LANES]], ahead: usize) {
    for unit in units {
        prefetch(lanes, unit.as_ptr().wrapping_add(ahead).cast());
    }
}

/// Some of `row` from place `start` on, in place if it can be: whole `step`s, or all that is left.
#[inline(never)]
fn batch<'a, L: Lanes>(
    lanes: L,
    row: Values<'a>,
    weights: &Panels<'_>,
    start: usize,
    step: usize,
    buffer: &'a mut Option<Batch>,
) -> &'a [f32] {
    let places = weights.blocks * weights.layout.block_len;
    if let (Values::Floats(Floats::F32(row)), None) = (row, weights.order) {
        let end = if row.len() == places { places } else { row.len() / step * step };
        if end > start {
            return &row[start..end];
        }
    }
    let len = (BATCH_LEN / step * step).min(places - start);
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
