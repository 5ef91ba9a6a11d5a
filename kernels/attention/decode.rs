//! Attention for few queries: the softmax between the two products of `sweep`.
//!
//! Hidden keys are left out of a block from the start, and so are never read.

use std::ops::Range;

use bytemuck::{Zeroable, must_cast, must_cast_slice, must_cast_slice_mut};

use super::entry::{BLOCK, HEADS_AT_ONCE as SLOTS, Part, state_lines, units};
use super::mask::{self, Biases};
use super::softmax::{NO_LOGIT, exp2, query_factor, soft_cap};
use super::sweep::{Keys, Runs, SLICE, Slots, Sweep, load_queries, multiply_keys, multiply_values};
use crate::kernels::Cpu;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::Line;
use crate::types::Attention;

pub(super) struct Scratch<'a> {
    pub queries: &'a mut [Line],
    /// One block's, for the heads of one token.
    pub sums: &'a mut [Line],
    pub staging: &'a mut [Line],
    pub slots: &'a mut [Slots],
}

pub(super) fn scratch_lines(rows: usize, [k_size, v_size]: [usize; 2]) -> usize {
    rows * (units(k_size) + units(v_size) + BLOCK * SLOTS / LANES)
        + SLICE * units(k_size.max(v_size))
}

impl<'a> Scratch<'a> {
    #[inline(always)]
    pub fn new(lines: &'a mut [Line], part: &Part, [k_size, v_size]: [usize; 2]) -> Self {
        let (queries, rest) = lines.split_at_mut(part.row_count() * units(k_size));
        let (sums, rest) = rest.split_at_mut(part.heads.len() * units(v_size));
        let (staging, rest) = rest.split_at_mut(SLICE * units(k_size.max(v_size)));
        Self { queries, sums, staging, slots: rest.as_chunks_mut().0 }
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
            let (Attention { q, k, v, .. }, sequence) = (attention, part.sequence);
            let (k_units, v_units, state_lines) =
                (units(k.size), units(v.size), state_lines(v.size));
            let Scratch { queries, sums, staging, slots } =
                Scratch::new(scratch, part, [k.size, v.size]);
            // Heads that have one mask go together. This is the first row, the token and the heads of each set.
            let together = if mask::is_shared(attention) { part.heads.len() } else { 1 };
            let sets = || {
                part.rows()
                    .enumerate()
                    .step_by(together)
                    .map(|(row, (token, head))| (row, token, head..head + together))
            };

            bytemuck::fill_zeroes(&mut states[..part.row_count() * state_lines]);
            for state in states.chunks_exact_mut(state_lines).take(part.row_count()) {
                state[v_units].floats_mut()[0] = NO_LOGIT;
            }
            for (row, token, heads) in sets() {
                let (runs, out) =
                    (Runs::new(heads.clone(), attention.group()), &mut queries[row * k_units..]);
                load_queries(
                    lanes,
                    q,
                    [sequence, token],
                    heads,
                    runs,
                    query_factor(attention),
                    out,
                );
            }

            let mut biases: Biases = Zeroable::zeroed();
            for first in mask::blocks(attention, part) {
                for (row, token, heads) in sets() {
                    let sight = mask::look(
                        lanes,
                        attention,
                        [sequence, token, heads.start],
                        first,
                        &mut biases,
                    );
                    if sight.seen == 0 {
                        continue;
                    }
                    let (keys, runs) =
                        (&Keys::new(sight.seen), Runs::new(heads.clone(), attention.group()));
                    let states = &mut states[row * state_lines..][..together * state_lines];
                    let sweep = Sweep {
                        heads: k,
                        sequence,
                        first,
                        keys,
                        runs: runs.clone(),
                        then: (v, first),
                        staging,
                    };
                    multiply_keys::<L, WIDTH>(lanes, sweep, &queries[row * k_units..], slots);

                    let biases = (sight.plain != sight.seen).then_some(&biases);
                    for (run, slots) in runs.clone().zip(&mut *slots) {
                        let Range { start, end } = run.heads;
                        to_logits(
                            lanes,
                            attention,
                            heads.start + start..heads.start + end,
                            keys,
                            biases,
                            slots,
                        );
                        to_weights(
                            lanes,
                            keys,
                            slots,
                            &mut states[start * state_lines..end * state_lines],
                            state_lines,
                        );
                    }

                    let sweep = Sweep {
                        heads: v,
                        sequence,
                        first,
                        keys,
                        runs,
                        then: (k, first + BLOCK),
                        staging,
                    };
                    multiply_values::<L, WIDTH>(
                        lanes,
                        sweep,
                        slots,
                        &mut sums[..together * v_units],
                    );
                    for (state, sums) in
                        states.chunks_exact_mut(state_lines).zip(sums.chunks_exact(v_units))
                    {
                        let decay = lanes.splat_f32(state[v_units].floats()[2]);
                        for (line, sum) in state.iter_mut().zip(sums) {
                            lanes.store_line(
                                lanes.mul_add(lanes.load_line(line), decay, lanes.load_line(sum)),
                                line,
                            );
                        }
                    }
                }
            }
        },
    );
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
    let lines = &mut slots[..keys.padded_count() * SLOTS / LANES];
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
        for (logits, &place) in logits.iter_mut().zip(&keys.places) {
            for (logit, factor) in logits.iter_mut().zip(factors) {
                *logit = biases[usize::from(place)].mul_add(factor, *logit);
            }
        }
    }
}

/// Turns logits into weights, and brings the last line of each state up to date. Its third value is
/// then what the sums so far must be multiplied by.
#[inline(always)]
fn to_weights<L: Lanes>(
    lanes: L,
    keys: &Keys,
    slots: &mut Slots,
    states: &mut [Line],
    state_lines: usize,
) {
    #[inline(always)]
    fn quarters<L: Lanes>(lanes: L, floats: L::Floats) -> [[f32; SLOTS]; 4] {
        let mut values = [0.0; LANES];
        lanes.store_f32(floats, &mut values);
        must_cast(values)
    }
    let (lines, mut before) = (&mut slots[..keys.padded_count() * SLOTS / LANES], [0.0; SLOTS]);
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
        let [old_largest, sum, decay, ..] = state[state_lines - 1].floats_mut();
        (*old_largest, *decay) = (largest[slot], decays[slot]);
        *sum = sum.mul_add(decays[slot], (a[slot] + c[slot]) + (b[slot] + d[slot]));
    }
}
