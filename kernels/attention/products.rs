//! Each of attention's two products by itself, for engines that do the softmax in between.

use bytemuck::{Zeroable, must_cast, must_cast_slice, must_cast_slice_mut};

use super::decode;
use super::entry::{BLOCK, HEADS_AT_ONCE as SLOTS, Part, units};
use super::mask::{Biases, low_bits};
use super::multiplier::{Multiplier, Operands, Prefetcher, widen_block};
use super::prefill::{self, Scratch, block_rows, span, transpose};
use super::softmax::store;
use super::stored::{Ahead, Steps, widen};
use super::sweep::{self, Keys, Runs, Sweep};
use crate::kernels::vector::{LANES, Lanes};
use crate::kernels::{Cpu, Destination};
use crate::quant::Line;
use crate::types::{HeadProduct, Heads};

/// The values of a row of A that meet one block of B's rows.
#[inline(always)]
fn piece<'a>(a: &Heads<'a>, [sequence, token, head]: [usize; 3], first: usize) -> &'a [u8] {
    let element = a.row_bytes / a.size;
    &a.row(sequence, token, head)[first * element..][..(a.size - first).min(BLOCK) * element]
}

/// Writes sixteen results of one of the part's rows, from `column` on.
#[inline(always)]
fn write<L: Lanes>(
    lanes: L,
    floats: L::Floats,
    y: &mut Destination<'_>,
    heads: usize,
    [row, column]: [usize; 2],
) {
    let columns = y.columns() / heads;
    store(lanes, floats, &mut y.row(row / heads), row % heads * columns + column, columns - column);
}

pub(super) fn decode<L: Lanes, const WIDTH: usize>(
    cpu: Cpu,
    product: &HeadProduct<'_>,
    part: &Part,
    scratch: &mut [Line],
    mut y: Destination<'_>,
) {
    let lanes = L::new(cpu);
    lanes.enter(
        #[inline(always)]
        move || {
            let (HeadProduct { a, b, transposes_b, factor }, sequence) = (*product, part.sequence);
            let (units, heads) = (units(b.size), part.heads.len());
            let decode::Scratch { queries: all, sums, staging, slots } =
                decode::Scratch::new(scratch, part, [b.size; 2]);
            let (runs, mut lines) =
                (Runs::new(part.heads.clone(), a.heads / b.heads), Biases::zeroed());
            bytemuck::fill_zeroes(all);
            for first in (0..b.tokens).step_by(BLOCK) {
                let keys = &Keys::new(low_bits((b.tokens - first).min(BLOCK)));
                // A token's rows of A if B is transposed, and otherwise its results.
                for (token, own) in part.tokens.clone().zip(all.chunks_exact_mut(heads * units)) {
                    let sweep = Sweep {
                        heads: &b,
                        sequence,
                        first,
                        keys,
                        runs: runs.clone(),
                        then: (&b, first + BLOCK),
                        staging,
                    };
                    let each_head = runs.clone().flat_map(|run| {
                        run.heads.enumerate().map(move |(slot, head)| (run.index, slot, head))
                    });
                    if transposes_b {
                        if first == 0 {
                            sweep::load_queries(
                                lanes,
                                &a,
                                [sequence, token],
                                part.heads.clone(),
                                runs.clone(),
                                factor,
                                own,
                            );
                        }
                        sweep::multiply_keys::<L, WIDTH>(lanes, sweep, own, slots);
                        for (run, slot, head) in each_head {
                            let by_key: &[[f32; SLOTS]] = must_cast_slice(&slots[run]);
                            for (out, slots) in
                                must_cast_slice_mut(&mut lines).iter_mut().zip(by_key)
                            {
                                *out = slots[slot];
                            }
                            for (line, column) in
                                lines.iter().zip((first..first + keys.count).step_by(LANES))
                            {
                                let row = (token - part.tokens.start) * heads + head;
                                write(lanes, lanes.load_line(line), &mut y, heads, [row, column]);
                            }
                        }
                    } else {
                        for (run, slot, head) in each_head {
                            let values =
                                [piece(&a, [sequence, token, part.heads.start + head], first)];
                            widen(
                                lanes,
                                a.format,
                                &values,
                                lines.len(),
                                &mut lines,
                                Steps { row: 0, unit: 1 },
                            );
                            let by_key: &mut [[f32; SLOTS]] = must_cast_slice_mut(&mut slots[run]);
                            for (slots, &value) in
                                by_key.iter_mut().zip(must_cast_slice::<_, f32>(&lines))
                            {
                                slots[slot] = value;
                            }
                        }
                        sweep::multiply_values::<L, WIDTH>(lanes, sweep, slots, sums);
                        for (line, sum) in own.iter_mut().zip(&*sums) {
                            lanes.store_line(
                                lanes.add(lanes.load_line(line), lanes.load_line(sum)),
                                line,
                            );
                        }
                    }
                }
            }
            for (index, line) in all.iter().enumerate().filter(|_| !transposes_b) {
                let floats = lanes.mul(lanes.load_line(line), lanes.splat_f32(factor));
                write(lanes, floats, &mut y, heads, [index / units, index % units * LANES]);
            }
        },
    );
}

pub(super) fn prefill<M: Multiplier>(
    cpu: Cpu,
    product: &HeadProduct<'_>,
    part: &Part,
    scratch: &mut [Line],
    mut y: Destination<'_>,
) {
    // SAFETY: only this kernel runs until the function returns, and it makes one multiplier.
    let (lanes, multiplier) = (M::Lanes::new(cpu), unsafe { M::new(cpu) });
    lanes.enter(
        #[inline(always)]
        move || {
            let (HeadProduct { a, b, transposes_b, factor }, sequence) = (*product, part.sequence);
            let (rows, heads, head) =
                (part.row_count(), part.heads.len(), part.heads.start / (a.heads / b.heads));
            let (mut scratch, depth) =
                (Scratch::new::<M>(scratch, rows, [b.size; 2]), units(b.size));
            if transposes_b {
                prefill::load_queries(lanes, &multiplier, &a, part, factor, &mut scratch);
            }
            bytemuck::fill_zeroes(scratch.sums);
            for first in (0..b.tokens).step_by(BLOCK) {
                let bits = low_bits((b.tokens - first).min(BLOCK));
                let (keys, mut all) = (span::<M>(bits), part.rows());
                widen_block(
                    lanes,
                    &b,
                    &block_rows(&b, [sequence, first, head], bits)[keys.clone()],
                    0,
                    scratch.keys,
                );
                let ahead = [Ahead::new(&b, sequence, first + BLOCK, head), Ahead::NOTHING];
                let mut prefetcher = Prefetcher { ahead, rows: 0..BLOCK };
                for start in (0..units(rows)).step_by(M::VECTORS) {
                    let vectors = (units(rows) - start).min(M::VECTORS);
                    let operands = Operands { block: scratch.keys, keys: keys.clone(), vectors };
                    if transposes_b {
                        multiplier.multiply_keys(
                            lanes,
                            operands,
                            &scratch.queries[start * depth..],
                            scratch.logits,
                            &mut prefetcher,
                        );
                        for (vector, logits) in (start..start + vectors).zip(&mut *scratch.logits) {
                            for (square, column) in logits[keys.clone()]
                                .as_chunks_mut()
                                .0
                                .iter_mut()
                                .zip((first..).step_by(LANES))
                            {
                                transpose(lanes, square);
                                for (line, row) in square.iter().zip(vector * LANES..rows) {
                                    write(
                                        lanes,
                                        lanes.load_line(line),
                                        &mut y,
                                        heads,
                                        [row, column],
                                    );
                                }
                            }
                        }
                    } else {
                        for weights in &mut scratch.logits[..vectors] {
                            let mut pieces = [&[][..]; LANES];
                            for (out, (token, head)) in pieces.iter_mut().zip(&mut all) {
                                *out = piece(&a, [sequence, token, head], first);
                            }
                            widen(
                                lanes,
                                a.format,
                                &pieces,
                                keys.len() / LANES,
                                weights,
                                Steps { row: 1, unit: LANES },
                            );
                            for square in weights[keys.clone()].as_chunks_mut().0 {
                                transpose(lanes, square);
                            }
                        }
                        let ones = [must_cast([1.0_f32; LANES]); prefill::MOST_VECTORS];
                        multiplier.add_values(
                            lanes,
                            operands,
                            scratch.logits,
                            &ones,
                            &mut scratch.sums[start * depth..],
                            &mut prefetcher,
                        );
                    }
                }
            }
            for (index, square) in scratch.sums.iter_mut().enumerate().filter(|_| !transposes_b) {
                transpose(lanes, square);
                for (line, row) in square.iter().zip(index / depth * LANES..rows) {
                    let floats = lanes.mul(lanes.load_line(line), lanes.splat_f32(factor));
                    write(lanes, floats, &mut y, heads, [row, index % depth * LANES]);
                }
            }
        },
    );
}
