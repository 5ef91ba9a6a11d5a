//! Attention for few queries, which is bound by reading the cache.
//!
//! The lanes run along a head. Up to four heads of one token, which share their K and V, meet each
//! row as it is loaded. Their logits lie as four *slots* for each key that they see. Hidden keys are
//! never read. A block is finished for all heads before the next, so memory is read nearly in order.

use std::ops::Range;

use bytemuck::{Zeroable, must_cast, must_cast_slice, must_cast_slice_mut};

use super::entry::{BLOCK, HEADS_AT_ONCE as SLOTS, Part, state_lines, units};
use super::mask::{self, Biases, Sight};
use super::softmax::{NO_LOGIT, exp2, query_factor, soft_cap};
use super::stored::{Ahead, F32, Q8_0, Steps, Stored, WholeF16, widen};
use crate::kernels::Cpu;
use crate::kernels::vector::{LANES, Lanes, unroll, with_height};
use crate::quant::Line;
use crate::types::{Attention, Format, Heads};

/// The slots of each key of a block.
pub(super) type Slots = [Line; BLOCK * SLOTS / LANES];

pub(super) fn scratch_lines(rows: usize, [k_size, v_size]: [usize; 2]) -> usize {
    rows * units(k_size) + BLOCK * units(k_size.max(v_size))
}

/// Evaluates `$body` with a type for `$format` and a constant for `$height`.
macro_rules! specialized {
    ($S:ident = $format:expr, $H:ident = $height:expr => $body:expr) => {
        match $format {
            Format::F16 => specialized!(@ $S = WholeF16, $H = $height => $body),
            Format::Q8_0 => specialized!(@ $S = Q8_0, $H = $height => $body),
            _ => specialized!(@ $S = F32, $H = $height => $body),
        }
    };
    (@ $S:ident = $stored:ty, $H:ident = $height:expr => $body:expr) => {{
        type $S = $stored;
        with_height!($H = $height, below 5 => $body)
    }};
}

/// Some keys of one block, by their places in it.
pub(super) struct Keys {
    /// Those past `count` repeat the first.
    places: [u8; BLOCK],
    count: usize,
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

    #[inline(always)]
    fn places(&self) -> &[u8] {
        &self.places[..self.count]
    }
}

/// The rows of one head for some [`Keys`], in a format that the loops below read.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    format: Format,
    bytes: &'a [u8],
    stride: usize,
    row_bytes: usize,
    keys: &'a Keys,
    is_staged: bool,
}

impl<'a> Rows<'a> {
    /// The rarer formats and sizes are widened into `staging`.
    #[inline(always)]
    pub fn new<L: Lanes>(
        lanes: L,
        heads: &Heads<'a>,
        [sequence, first, head]: [usize; 3],
        keys: &'a Keys,
        staging: &'a mut [Line],
    ) -> Self {
        let Heads { format, row_bytes, size, strides: [_, stride, _], .. } = *heads;
        if matches!(format, Format::F32 | Format::F16 | Format::Q8_0)
            && size.is_multiple_of(2 * LANES)
        {
            let bytes = &heads.bytes[heads.offset(sequence, first, head)..];
            return Self { format, bytes, stride, row_bytes, keys, is_staged: false };
        }
        let (mut rows, units) = ([&[][..]; BLOCK], units(size));
        let mut end = 0;
        for &place in keys.places() {
            end = usize::from(place) + 1;
            rows[end - 1] = heads.row(sequence, first + end - 1, head);
        }
        widen(lanes, format, &rows[..end], units, staging, Steps { row: units, unit: 1 });
        let stride = units * size_of::<Line>();
        Self {
            format: Format::F32,
            bytes: must_cast_slice(staging),
            stride,
            row_bytes: stride,
            keys,
            is_staged: true,
        }
    }
}

impl Rows<'_> {
    /// The loops below ask for a line of the rows `ahead` with each line that they read, which keeps
    /// memory busy without bursts. This asks for what they would miss, and returns what they are to use.
    #[inline(always)]
    fn pace<L: Lanes>(&self, lanes: L, ahead: Ahead) -> Ahead {
        let is_paced = ahead.is_something() && !self.is_staged;
        let rest = if is_paced { ahead.skip(self.row_bytes) } else { ahead };
        if rest.is_something() {
            for &place in self.keys.places() {
                rest.prefetch(lanes, place.into());
            }
        }
        // Asking for a line that is in the cache costs less than a branch.
        if is_paced { ahead } else { Ahead::in_place(self.bytes) }
    }
}

/// The heads of a part, cut into runs of at `most` so many that have one head of K.
#[inline(always)]
pub(super) fn runs(
    heads: Range<usize>,
    group: usize,
    most: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let run =
        move |start: usize| start..(start + most).min(start / group * group + group).min(heads.end);
    std::iter::successors(Some(run(heads.start)), move |last| {
        (last.end < heads.end).then(|| run(last.end))
    })
}

/// Writes a run's rows of Q times `factor`: the first unit of each, then the second, and so on.
#[inline(always)]
pub(super) fn load_queries<L: Lanes>(
    lanes: L,
    q: &Heads<'_>,
    [sequence, token]: [usize; 2],
    run: Range<usize>,
    factor: f32,
    out: &mut [Line],
) {
    let (mut rows, height) = ([&[][..]; SLOTS], run.len());
    for (row, head) in rows.iter_mut().zip(run) {
        *row = q.row(sequence, token, head);
    }
    widen(lanes, q.format, &rows[..height], units(q.size), out, Steps { row: 1, unit: height });
    for line in &mut out[..height * units(q.size)] {
        lanes.store_line(lanes.mul(lanes.load_line(line), lanes.splat_f32(factor)), line);
    }
}

pub(super) fn attend<L: Lanes, const WIDTH: usize>(
    cpu: Cpu,
    attention: &Attention<'_>,
    part: &Part,
    scratch: &mut [Line],
    states: &mut [Line],
) {
    let lanes = L::new(cpu);
    lanes.enter(
        #[inline(always)]
        move || {
            let (Attention { q, k, v, .. }, sequence, group) =
                (attention, part.sequence, attention.group());
            let (k_units, state_lines) = (units(k.size), state_lines(v.size));
            let (queries, staging) = scratch.split_at_mut(part.row_count() * k_units);
            let is_shared = mask::is_shared(attention);
            let runs = runs(part.heads.clone(), group, if is_shared { SLOTS } else { 1 });
            let row = |token: usize, head: usize| {
                (token - part.tokens.start) * part.heads.len() + head - part.heads.start
            };

            states[..part.row_count() * state_lines].fill(Line::zeroed());
            for state in states.chunks_exact_mut(state_lines).take(part.row_count()) {
                state[state_lines - 1].floats_mut()[0] = NO_LOGIT;
            }
            let factor = query_factor(attention);
            for token in part.tokens.clone() {
                for run in runs.clone() {
                    let out = &mut queries[row(token, run.start) * k_units..];
                    load_queries(lanes, q, [sequence, token], run, factor, out);
                }
            }

            let (mut biases, mut slots): (Biases, Slots) = Zeroable::zeroed();
            for first in mask::blocks(attention, part) {
                for token in part.tokens.clone() {
                    let (mut sight, mut keys) = (Sight::default(), Keys::new(0));
                    for run in runs.clone() {
                        if run.start == part.heads.start || !is_shared {
                            sight = mask::look(
                                lanes,
                                attention,
                                [sequence, token, run.start],
                                first,
                                &mut biases,
                            );
                            keys = Keys::new(sight.seen);
                        }
                        if sight.seen == 0 {
                            continue;
                        }
                        // The first run to read a head's K asks for its V, and the last for the next K.
                        let (head, is_first_token) =
                            (run.start / group, token == part.tokens.start);
                        let mut ahead = [Ahead::NOTHING; 2];
                        if is_first_token && run.start == (head * group).max(part.heads.start) {
                            ahead[0] = Ahead::new(v, sequence, first, head);
                        }
                        if run.end == part.heads.end && token + 1 == part.tokens.end {
                            ahead[1] =
                                Ahead::new(k, sequence, first + BLOCK, part.heads.start / group);
                        } else if is_first_token
                            && run.end.is_multiple_of(group)
                            && run.end < part.heads.end
                        {
                            ahead[1] = Ahead::new(k, sequence, first, head + 1);
                        }

                        let (row, place) = (row(token, run.start), [sequence, first, head]);
                        let queries = &queries[row * k_units..][..run.len() * k_units];
                        let states = &mut states[row * state_lines..][..run.len() * state_lines];
                        let rows = Rows::new(lanes, k, place, &keys, staging);
                        multiply_keys::<L, WIDTH>(
                            lanes,
                            queries,
                            run.len(),
                            &rows,
                            ahead[0],
                            &mut slots,
                        );
                        let biases = (sight.plain != sight.seen).then_some(&biases);
                        to_logits(lanes, attention, run.clone(), &keys, biases, &mut slots);
                        let decays = to_weights(lanes, keys.count, &mut slots, states, state_lines);
                        let rows = Rows::new(lanes, v, place, &keys, staging);
                        let sums =
                            Sums { lines: states, step: state_lines, height: run.len(), decays };
                        add_values::<L, WIDTH>(lanes, &slots, &rows, ahead[1], sums);
                    }
                }
            }
        },
    );
}

/// Fills the slots with the products of so many `queries` and each of `rows`, `WIDTH` rows at a time.
#[inline(never)]
pub(super) fn multiply_keys<L: Lanes, const WIDTH: usize>(
    lanes: L,
    queries: &[Line],
    height: usize,
    rows: &Rows<'_>,
    ahead: Ahead,
    slots: &mut Slots,
) {
    let (Rows { bytes, stride, row_bytes, keys, .. }, ahead) = (*rows, rows.pace(lanes, ahead));
    let places = keys.places[..keys.count.next_multiple_of(WIDTH)].as_chunks::<WIDTH>().0;
    lanes.enter(
        #[inline(always)]
        move || {
            let slots: &mut [[[f32; SLOTS]; WIDTH]] = bytemuck::cast_slice_mut(slots);
            specialized!(S = rows.format, H = height => {
                for (places, slots) in places.iter().zip(slots) {
                    let (mut rows, mut next) = ([bytes; WIDTH], [bytes.as_ptr(); WIDTH]);
                    for ((row, next), &place) in rows.iter_mut().zip(&mut next).zip(places) {
                        *row = &bytes[usize::from(place) * stride..][..row_bytes];
                        *next = ahead.row(place.into());
                    }
                    dot::<L, S, H, WIDTH>(lanes, queries.as_chunks().0, rows, next, slots);
                }
            });
        },
    );
}

#[inline(always)]
fn dot<L: Lanes, S: Stored, const H: usize, const WIDTH: usize>(
    lanes: L,
    queries: &[[Line; H]],
    rows: [&[u8]; WIDTH],
    next: [*const u8; WIDTH],
    out: &mut [[f32; SLOTS]; WIDTH],
) {
    let mut sums = [[lanes.splat_f32(0.0); SLOTS]; WIDTH];
    let blocks = rows[0].len() / S::BYTES;
    for (block, queries) in (0..blocks).zip(queries.chunks_exact(S::UNITS)) {
        unroll!(unit < S::UNITS => {
            unroll!(row < WIDTH => {
                if unit == row % S::UNITS {
                    lanes.prefetch_l2(next[row].wrapping_add((block + 1) * S::BYTES - 1).cast());
                }
                let key = S::load(lanes, &rows[row][block * S::BYTES..][..S::BYTES], unit);
                for (sum, query) in sums[row].iter_mut().zip(&queries[unit]) {
                    *sum = lanes.mul_add(lanes.load_line(query), key, *sum);
                }
            });
        });
    }
    unroll!(row < WIDTH => { out[row] = lanes.sum_four(sums[row]) });
}

#[inline(always)]
fn to_logits<L: Lanes>(
    lanes: L,
    attention: &Attention<'_>,
    run: Range<usize>,
    keys: &Keys,
    biases: Option<&Biases>,
    slots: &mut Slots,
) {
    let lines = &mut slots[..(keys.count * SLOTS).div_ceil(LANES)];
    if let Some(cap) = attention.options.soft_cap {
        for line in &mut *lines {
            lanes.store_line(soft_cap(lanes, lanes.load_line(line), cap), line);
        }
    }
    let (logits, padding) = must_cast_slice_mut::<_, [f32; SLOTS]>(lines).split_at_mut(keys.count);
    padding.fill([f32::NEG_INFINITY; SLOTS]);
    if let Some(biases) = biases {
        let (biases, mut factors): (&[f32], _) = (must_cast_slice(biases), [0.0; SLOTS]);
        for (factor, head) in factors.iter_mut().zip(run) {
            *factor = mask::bias_factor(attention, head);
        }
        for (logits, &place) in logits.iter_mut().zip(keys.places()) {
            for (logit, factor) in logits.iter_mut().zip(factors) {
                *logit = biases[usize::from(place)].mul_add(factor, *logit);
            }
        }
    }
}

/// Turns logits into weights, and brings the last line of each state up to date. Returns what the
/// sums so far must be multiplied by.
#[inline(always)]
fn to_weights<L: Lanes>(
    lanes: L,
    keys: usize,
    slots: &mut Slots,
    states: &mut [Line],
    state_lines: usize,
) -> [f32; SLOTS] {
    #[inline(always)]
    fn quarters<L: Lanes>(lanes: L, floats: L::Floats) -> [[f32; SLOTS]; 4] {
        let mut values = [0.0; LANES];
        lanes.store_f32(floats, &mut values);
        must_cast(values)
    }
    let (lines, mut before) = (&mut slots[..(keys * SLOTS).div_ceil(LANES)], [0.0; SLOTS]);
    for (before, state) in before.iter_mut().zip(states.chunks_exact(state_lines)) {
        *before = state[state_lines - 1].floats()[0];
    }
    let before = lanes.load_f32(&must_cast([before; 4]));
    let mut highest = before;
    for line in &*lines {
        highest = lanes.max(lanes.load_line(line), highest);
    }
    let [mut largest, others @ ..] = quarters(lanes, highest);
    for other in others {
        for (largest, other) in largest.iter_mut().zip(other) {
            *largest = if other > *largest { other } else { *largest };
        }
    }
    let (highest, mut total) = (lanes.load_f32(&must_cast([largest; 4])), lanes.splat_f32(0.0));
    for line in lines {
        let weights = exp2(lanes, lanes.sub(lanes.load_line(line), highest));
        lanes.store_line(weights, line);
        total = lanes.add(total, weights);
    }
    let ([decays, ..], [a, b, c, d]) =
        (quarters(lanes, exp2(lanes, lanes.sub(before, highest))), quarters(lanes, total));
    for (slot, state) in (0..SLOTS).zip(states.chunks_exact_mut(state_lines)) {
        let [old_largest, sum, ..] = state[state_lines - 1].floats_mut();
        *old_largest = largest[slot];
        *sum = sum.mul_add(decays[slot], (a[slot] + c[slot]) + (b[slot] + d[slot]));
    }
    decays
}

/// The sums of weighted values of so many heads, which start `step` lines apart.
pub(super) struct Sums<'a> {
    pub lines: &'a mut [Line],
    pub step: usize,
    pub height: usize,
    /// What each is multiplied by before a block is added.
    pub decays: [f32; SLOTS],
}

#[inline(never)]
pub(super) fn add_values<L: Lanes, const WIDTH: usize>(
    lanes: L,
    weights: &Slots,
    rows: &Rows<'_>,
    ahead: Ahead,
    mut sums: Sums<'_>,
) {
    let ahead = rows.pace(lanes, ahead);
    lanes.enter(
        #[inline(always)]
        move || {
            specialized!(S = rows.format, H = sums.height => {
                let units = rows.row_bytes / S::BYTES * S::UNITS;
                let mut unit = 0;
                while unit + WIDTH <= units {
                    add_units::<L, S, H, WIDTH>(lanes, weights, rows, unit, ahead, &mut sums);
                    unit += WIDTH;
                }
                while WIDTH > 1 && unit < units {
                    add_units::<L, S, H, 1>(lanes, weights, rows, unit, ahead, &mut sums);
                    unit += 1;
                }
            });
        },
    );
}

#[inline(always)]
fn add_units<L: Lanes, S: Stored, const H: usize, const WIDTH: usize>(
    lanes: L,
    weights: &Slots,
    rows: &Rows<'_>,
    first: usize,
    ahead: Ahead,
    sums: &mut Sums<'_>,
) {
    let mut block_sums = [[lanes.splat_f32(0.0); WIDTH]; H];
    let bytes = &rows.bytes[first / S::UNITS * S::BYTES..];
    let skipped = if WIDTH == 1 { first % S::UNITS } else { 0 };
    for (&place, weights) in
        rows.keys.places().iter().zip(must_cast_slice::<_, [f32; SLOTS]>(weights))
    {
        let next = ahead.row(place.into()).wrapping_add(first / S::UNITS * S::BYTES);
        let blocks =
            &bytes[usize::from(place) * rows.stride..][..WIDTH.div_ceil(S::UNITS) * S::BYTES];
        for unit in 0..WIDTH {
            if unit % S::UNITS == 0 {
                lanes.prefetch_l2(next.wrapping_add((unit / S::UNITS + 1) * S::BYTES - 1).cast());
            }
            let block = &blocks[unit / S::UNITS * S::BYTES..][..S::BYTES];
            let value = S::load(lanes, block, skipped + unit % S::UNITS);
            for (block_sums, &weight) in block_sums.iter_mut().zip(weights) {
                block_sums[unit] = lanes.mul_add(value, lanes.splat_f32(weight), block_sums[unit]);
            }
        }
    }
    for (slot, block_sums) in block_sums.into_iter().enumerate() {
        let decay = lanes.splat_f32(sums.decays[slot]);
        for (line, sum) in
            sums.lines[slot * sums.step + first..][..WIDTH].iter_mut().zip(block_sums)
        {
            lanes.store_line(lanes.mul_add(lanes.load_line(line), decay, sum), line);
        }
    }
}
