//! The two products of attention for few queries, which are bound by reading the cache.
//!
//! The lanes run along a head. A *run* of up to four heads that share their K and V meets each row as
//! it is loaded. A run's logits, and then its weights, lie as four *slots* for each key.
//!
//! A cache keeps all the heads of a token together. So a *sweep* takes a few keys through all heads
//! before it goes on, and reads memory nearly in order.

use std::ops::Range;

use bytemuck::{must_cast_slice, must_cast_slice_mut};

use super::entry::{BLOCK, HEADS_AT_ONCE as SLOTS, units};
use super::stored::{Ahead, F32, Q8_0, Steps, Stored, WholeF16, widen};
use crate::kernels::vector::{LANES, Lanes, unroll, with_height};
use crate::quant::{LINE_BYTES, Line};
use crate::types::{Format, Heads};

/// The keys that go through all heads together.
pub(super) const SLICE: usize = 8;

/// How far ahead rows are prefetched, into L1, unless a slice is longer.
const AHEAD_BYTES: usize = 16 << 10;

/// The slots of each key of a block.
pub(super) type Slots = [Line; BLOCK * SLOTS / LANES];

/// Some keys of one block, by their places in it.
pub(super) struct Keys {
    /// Those past `count` repeat the first.
    pub places: [u8; BLOCK],
    pub count: usize,
}

impl Keys {
    #[inline(always)]
    pub fn new(mut bits: u64) -> Self {
        let (first, count) = (bits.trailing_zeros() as u8, bits.count_ones() as usize);
        let mut places = [first; BLOCK];
        for place in &mut places[..count] {
            (*place, bits) = (bits.trailing_zeros() as u8, bits & (bits - 1));
        }
        Self { places, count }
    }

    /// With the padding that fills its last slice.
    #[inline(always)]
    pub fn padded_count(&self) -> usize {
        self.count.next_multiple_of(SLICE)
    }
}

/// Some heads of Q, counted from the first of them.
#[derive(Clone)]
pub(super) struct Run {
    pub index: usize,
    pub heads: Range<usize>,
    /// The head of K that they share.
    pub shared: usize,
}

/// Cuts some heads of Q into runs.
#[derive(Clone)]
pub(super) struct Runs {
    next: Run,
    group: usize,
    /// What is left of the next run's group, and of all heads.
    in_group: usize,
    left: usize,
}

impl Runs {
    #[inline(always)]
    pub fn new(heads: Range<usize>, group: usize) -> Self {
        let next = Run { index: 0, heads: 0..0, shared: heads.start / group };
        Self { next, group, in_group: group - heads.start % group, left: heads.len() }
    }
}

impl Iterator for Runs {
    type Item = Run;

    #[inline(always)]
    fn next(&mut self) -> Option<Run> {
        let (height, start) = (self.in_group.min(self.left).min(SLOTS), self.next.heads.end);
        let run = Run { heads: start..start + height, ..self.next };
        (self.in_group, self.left) = (self.in_group - height, self.left - height);
        self.next = Run { index: run.index + 1, ..run.clone() };
        if self.in_group == 0 {
            (self.in_group, self.next.shared) = (self.group, run.shared + 1);
        }
        (height > 0).then_some(run)
    }
}

/// The rows of some keys in K or V, for some runs.
pub(super) struct Sweep<'a> {
    pub heads: &'a Heads<'a>,
    pub sequence: usize,
    /// The first key of the block.
    pub first: usize,
    pub keys: &'a Keys,
    pub runs: Runs,
    /// What is read next, and from which key on.
    pub then: (&'a Heads<'a>, usize),
    /// The rarer formats and sizes are widened here. It has room for a slice.
    pub staging: &'a mut [Line],
}

/// The rows of a slice for one run, and where the next slice has them.
struct Slice<'a> {
    rows: [&'a [u8]; SLICE],
    next: [*const u8; SLICE],
}

/// Evaluates `$body` for each slice of a sweep and each run, with a type for the format of its rows and
/// a constant for the height of the run.
macro_rules! sweep {
    ($lanes:ident, $sweep:ident, |$number:ident, $run:ident, $slice:ident, $S:ident, $H:ident| $body:expr) => {
        let is_direct = $sweep.heads.size.is_multiple_of(2 * LANES);
        match $sweep.heads.format {
            Format::F16 if is_direct => sweep!(@ $lanes, $sweep, WholeF16, false, |$number, $run, $slice, $S, $H| $body),
            Format::Q8_0 => sweep!(@ $lanes, $sweep, Q8_0, false, |$number, $run, $slice, $S, $H| $body),
            format => sweep!(@ $lanes, $sweep, F32, format != Format::F32 || !is_direct, |$number, $run, $slice, $S, $H| $body),
        }
    };
    (@ $lanes:ident, $sweep:ident, $stored:ty, $is_staged:expr, |$number:ident, $run:ident, $slice:ident, $S:ident, $H:ident| $body:expr) => {{
        type $S = $stored;
        for $number in 0..$sweep.keys.padded_count() / SLICE {
            let (offsets, next) = $sweep.locate($number);
            for $run in $sweep.runs.clone() {
                let $slice = $sweep.slice($lanes, &offsets, &next, $run.shared, $is_staged);
                with_height!($H = $run.heads.len(), below SLOTS + 1 => $body);
            }
        }
    }};
}

/// Where the rows of the next slice are for head 0, and the bytes from one head to the next.
struct Next {
    rows: [*const u8; SLICE],
    stride: usize,
}

impl Sweep<'_> {
    /// The offsets of a slice's rows for head 0, and the slice after it.
    #[inline(always)]
    fn locate(&self, number: usize) -> ([usize; SLICE], Next) {
        let (own, then) = (
            Ahead::new(self.heads, self.sequence, self.first, 0),
            Ahead::new(self.then.0, self.sequence, self.then.1, 0),
        );
        let distance =
            (AHEAD_BYTES / (self.heads.heads * self.heads.row_bytes)).clamp(SLICE, BLOCK);
        let (mut offsets, mut rows) = ([0; SLICE], [std::ptr::null(); SLICE]);
        for (index, &place) in self.keys.places.as_chunks::<SLICE>().0[number].iter().enumerate() {
            let (place, later) = (usize::from(place), usize::from(place) + distance);
            offsets[index] = self.heads.offset(self.sequence, self.first + place, 0);
            rows[index] = if later < BLOCK { own.row(later) } else { then.row(later - BLOCK) };
        }
        let is_own = number * SLICE + distance < BLOCK;
        (offsets, Next { rows, stride: if is_own { self.heads } else { self.then.0 }.strides[2] })
    }

    #[inline(always)]
    fn slice<L: Lanes>(
        &mut self,
        lanes: L,
        offsets: &[usize; SLICE],
        next: &Next,
        head: usize,
        is_staged: bool,
    ) -> Slice<'_> {
        let Heads { format, bytes, size, row_bytes, strides: [.., stride], .. } = *self.heads;
        let (bytes, mut slice) =
            (&bytes[head * stride..], Slice { rows: [&[]; SLICE], next: next.rows });
        for ((row, ahead), offset) in slice.rows.iter_mut().zip(&mut slice.next).zip(offsets) {
            (*row, *ahead) =
                (&bytes[*offset..][..row_bytes], ahead.wrapping_add(head * next.stride));
        }
        if is_staged {
            for ahead in slice.next {
                for offset in (0..row_bytes).step_by(LINE_BYTES) {
                    lanes.prefetch_l1(ahead.wrapping_add(row_bytes - 1 - offset).cast());
                }
            }
            widen(
                lanes,
                format,
                &slice.rows,
                units(size),
                self.staging,
                Steps { row: units(size), unit: 1 },
            );
            for ((row, ahead), lines) in
                slice.rows.iter_mut().zip(&mut slice.next).zip(self.staging.chunks(units(size)))
            {
                // Asking for a line that is in the cache costs less than a branch.
                (*row, *ahead) = (must_cast_slice(lines), lines.as_ptr().cast());
            }
        }
        slice
    }
}

/// Writes a run's rows of Q times `factor`: the first unit of each, then the second, and so on.
#[inline(always)]
pub(super) fn load_queries<L: Lanes>(
    lanes: L,
    q: &Heads<'_>,
    [sequence, token]: [usize; 2],
    heads: Range<usize>,
    runs: Runs,
    factor: f32,
    out: &mut [Line],
) {
    let units = units(q.size);
    for run in runs {
        let (mut rows, height) = ([&[][..]; SLOTS], run.heads.len());
        for (row, head) in rows.iter_mut().zip(run.heads.clone()) {
            *row = q.row(sequence, token, heads.start + head);
        }
        widen(
            lanes,
            q.format,
            &rows[..height],
            units,
            &mut out[run.heads.start * units..],
            Steps { row: 1, unit: height },
        );
    }
    for line in &mut out[..heads.len() * units] {
        lanes.store_line(lanes.mul(lanes.load_line(line), lanes.splat_f32(factor)), line);
    }
}

/// Fills each run's slots with the products of its `queries` and the keys, `WIDTH` keys at a time.
#[inline(never)]
pub(super) fn multiply_keys<L: Lanes, const WIDTH: usize>(
    lanes: L,
    mut sweep: Sweep<'_>,
    queries: &[Line],
    slots: &mut [Slots],
) {
    let units = units(sweep.heads.size);
    lanes.enter(
        #[inline(always)]
        move || {
            sweep!(lanes, sweep, |number, run, slice, S, H| {
                let queries = queries[run.heads.start * units..].as_chunks::<H>().0;
                let slots = &mut must_cast_slice_mut::<_, [f32; SLOTS]>(&mut slots[run.index])
                    [number * SLICE..][..SLICE];
                for (part, slots) in slots.as_chunks_mut().0.iter_mut().enumerate() {
                    let (rows, next) =
                        (&slice.rows.as_chunks().0[part], &slice.next.as_chunks().0[part]);
                    dot::<L, S, H, WIDTH>(lanes, &queries[..units], rows, next, slots);
                }
            });
        },
    );
}

#[inline(always)]
fn dot<L: Lanes, S: Stored, const H: usize, const WIDTH: usize>(
    lanes: L,
    queries: &[[Line; H]],
    rows: &[&[u8]; WIDTH],
    next: &[*const u8; WIDTH],
    out: &mut [[f32; SLOTS]; WIDTH],
) {
    let mut sums = [[lanes.splat_f32(0.0); SLOTS]; WIDTH];
    for (block, queries) in queries.chunks_exact(S::UNITS).enumerate() {
        unroll!(unit < S::UNITS => {
            unroll!(row < WIDTH => {
                if unit == row % S::UNITS {
                    lanes.prefetch_l1(next[row].wrapping_add((block + 1) * S::BYTES - 1).cast());
                }
                let key = S::load(lanes, &rows[row][block * S::BYTES..(block + 1) * S::BYTES], unit);
                for (sum, query) in sums[row].iter_mut().zip(&queries[unit]) {
                    *sum = lanes.mul_add(lanes.load_line(query), key, *sum);
                }
            });
        });
    }
    unroll!(row < WIDTH => { out[row] = lanes.sum_four(sums[row]) });
}

/// Sets each head's `sums` to those of its weights times the values, `WIDTH` units at a time. The
/// weights of the padding must be zero.
#[inline(never)]
pub(super) fn multiply_values<L: Lanes, const WIDTH: usize>(
    lanes: L,
    mut sweep: Sweep<'_>,
    weights: &[Slots],
    sums: &mut [Line],
) {
    let units = units(sweep.heads.size);
    bytemuck::fill_zeroes(sums);
    lanes.enter(
        #[inline(always)]
        move || {
            sweep!(lanes, sweep, |number, run, slice, S, H| {
                let weights =
                    &must_cast_slice::<_, [f32; SLOTS]>(&weights[run.index]).as_chunks().0[number];
                let (sums, mut unit) = (&mut sums[run.heads.start * units..][..H * units], 0);
                while unit + WIDTH <= units {
                    add_units::<L, S, H, WIDTH>(lanes, weights, &slice, [unit, units], sums);
                    unit += WIDTH;
                }
                while WIDTH > 1 && unit < units {
                    add_units::<L, S, H, 1>(lanes, weights, &slice, [unit, units], sums);
                    unit += 1;
                }
            });
        },
    );
}

#[inline(always)]
fn add_units<L: Lanes, S: Stored, const H: usize, const WIDTH: usize>(
    lanes: L,
    weights: &[[f32; SLOTS]; SLICE],
    slice: &Slice<'_>,
    [first, units]: [usize; 2],
    lines: &mut [Line],
) {
    let mut sums = [[lanes.splat_f32(0.0); WIDTH]; H];
    for (slot, sums) in sums.iter_mut().enumerate() {
        for (sum, line) in sums.iter_mut().zip(&lines[slot * units + first..][..WIDTH]) {
            *sum = lanes.load_line(line);
        }
    }
    let (start, skipped) =
        (first / S::UNITS * S::BYTES, if WIDTH == 1 { first % S::UNITS } else { 0 });
    for ((row, next), weights) in slice.rows.iter().zip(slice.next).zip(weights) {
        let blocks = &row[start..start + WIDTH.div_ceil(S::UNITS) * S::BYTES];
        unroll!(unit < WIDTH => {
            let block = unit / S::UNITS;
            if unit.is_multiple_of(S::UNITS) {
                lanes.prefetch_l1(next.wrapping_add(start + (block + 1) * S::BYTES - 1).cast());
            }
            let value = S::load(lanes, &blocks[block * S::BYTES..][..S::BYTES], skipped + unit % S::UNITS);
            for (sums, &weight) in sums.iter_mut().zip(weights) {
                sums[unit] = lanes.pin(lanes.mul_add(value, lanes.splat_f32(weight), sums[unit]));
            }
        });
    }
    for (slot, sums) in sums.into_iter().enumerate() {
        for (line, sum) in lines[slot * units + first..][..WIDTH].iter_mut().zip(sums) {
            lanes.store_line(sum, line);
        }
    }
}
