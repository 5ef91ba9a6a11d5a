//! Attention for many queries, which is bound by arithmetic.
//!
//! Each row of a part has a lane, so nothing is summed across lanes. Q is transposed once. Each block
//! of K and V is widened once, and then meets a few vectors of queries at a time.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};

use super::entry::{BLOCK, MOST_ROWS, Part, state_lines, units};
use super::mask::{self, Biases, Sight, low_bits};
use super::multiplier::{Column, Multiplier, Operands, Prefetcher, Square, widen_block};
use super::softmax::{NO_LOGIT, exp2, query_factor, soft_cap};
use super::stored::Ahead;
use crate::kernels::Cpu;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::Line;
use crate::types::{Attention, Heads};

/// No [`Multiplier::VECTORS`] is larger.
pub(super) const MOST_VECTORS: usize = 3;

pub(super) struct Scratch<'a> {
    pub queries: &'a mut [Square],
    pub sums: &'a mut [Square],
    pub keys: &'a mut [Column],
    pub values: &'a mut [Column],
    pub logits: &'a mut [[Line; BLOCK]],
    biases: &'a mut [Biases],
}

pub(super) fn scratch_lines(rows: usize, sizes: [usize; 2]) -> usize {
    let units: usize = sizes.map(|size| units(size).next_multiple_of(2)).iter().sum();
    units * (rows.next_multiple_of(LANES) + BLOCK + 1) + MOST_VECTORS * BLOCK + rows * BLOCK / LANES
}

impl<'a> Scratch<'a> {
    #[inline(always)]
    pub fn new<M: Multiplier>(
        mut lines: &'a mut [Line],
        rows: usize,
        [k_size, v_size]: [usize; 2],
    ) -> Self {
        const { assert!(M::VECTORS <= MOST_VECTORS) };
        fn take<'a, const LEN: usize>(
            lines: &mut &'a mut [Line],
            count: usize,
        ) -> &'a mut [[Line; LEN]] {
            lines.split_off_mut(..count * LEN).expect("scratch has room").as_chunks_mut().0
        }
        let step = 1 + usize::from(M::PAIRS);
        let (k_units, v_units) = (units(k_size).next_multiple_of(step), units(v_size));
        Self {
            queries: take(&mut lines, units(rows) * k_units / step),
            sums: take(&mut lines, units(rows) * v_units),
            keys: take(&mut lines, k_units),
            values: take(&mut lines, v_units),
            logits: take(&mut lines, M::VECTORS),
            biases: take(&mut lines, rows),
        }
    }
}

/// The rows of a block whose bits are set. The others are empty, and so are never read.
#[inline(always)]
pub(super) fn block_rows<'a>(
    heads: &Heads<'a>,
    [sequence, first, head]: [usize; 3],
    mut keys: u64,
) -> [&'a [u8]; BLOCK] {
    let mut rows = [&[][..]; BLOCK];
    while keys != 0 {
        let place = keys.trailing_zeros() as usize;
        (rows[place % BLOCK], keys) = (heads.row(sequence, first + place, head), keys & (keys - 1));
    }
    rows
}

/// Makes each two units of these keys into one of pairs.
#[inline(always)]
fn pair_units<M: Multiplier>(lanes: M::Lanes, columns: &mut [Column], keys: Range<usize>) {
    for unit in 0..columns.len() / 2 {
        for key in keys.clone() {
            let [first, second] = [&columns[2 * unit][key], &columns[2 * unit + 1][key]];
            let pairs = M::pair(lanes, lanes.load_line(first), lanes.load_line(second));
            lanes.store(pairs, &mut columns[unit][key]);
        }
    }
}

/// Makes each two of these keys into one line of pairs.
#[inline(always)]
fn pair_keys<M: Multiplier>(lanes: M::Lanes, lines: &mut [Line], keys: Range<usize>) {
    for pair in keys.start / 2..keys.end / 2 {
        let pairs = M::pair(
            lanes,
            lanes.load_line(&lines[2 * pair]),
            lanes.load_line(&lines[2 * pair + 1]),
        );
        lanes.store(pairs, &mut lines[pair]);
    }
}

/// Transposes the part's rows of Q, times `factor`.
#[inline(always)]
pub(super) fn load_queries<M: Multiplier>(
    lanes: M::Lanes,
    multiplier: &M,
    q: &Heads<'_>,
    part: &Part,
    factor: f32,
    scratch: &mut Scratch<'_>,
) {
    let (mut all, depth) = (part.rows(), scratch.queries.len() / units(part.row_count()));
    for (token, head) in part.rows() {
        Ahead::new(q, part.sequence, token, head).prefetch(lanes, 0);
    }
    for squares in scratch.queries.chunks_exact_mut(depth) {
        let mut rows = [&[][..]; LANES];
        for (row, (token, head)) in rows.iter_mut().zip(&mut all) {
            *row = q.row(part.sequence, token, head);
        }
        widen_block(lanes, q, &rows, 0, scratch.keys);
        for column in &mut *scratch.keys {
            for line in &mut column[..LANES] {
                lanes.store_line(lanes.mul(lanes.load_line(line), lanes.splat_f32(factor)), line);
            }
        }
        if M::PAIRS {
            pair_units::<M>(lanes, scratch.keys, 0..LANES);
        }
        multiplier.convert_queries(lanes, scratch.keys);
        for (square, column) in squares.iter_mut().zip(&*scratch.keys) {
            *square = column.as_chunks().0[0];
            transpose(lanes, square);
        }
    }
}

/// It is long, and not worth compiling at every use.
#[inline(never)]
pub(crate) fn transpose<L: Lanes>(lanes: L, square: &mut Square) {
    lanes.enter(
        #[inline(always)]
        move || lanes.transpose(square),
    );
}

/// What the softmax of sixteen rows has come to.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Running {
    largest: Line,
    total: Line,
    bias_factors: Line,
}

/// What each row of a part sees of a block.
struct Sights {
    of_rows: [Sight; MOST_ROWS],
    /// Which of the scratch's biases are each row's.
    biases: [u8; MOST_ROWS],
}

impl Sights {
    /// The keys that any of these rows sees, that all see, and that all see plainly.
    #[inline(always)]
    fn combined(&self, rows: Range<usize>) -> [u64; 3] {
        let combine = |[any, all, plain]: [u64; 3], row: &Sight| {
            [any | row.seen, all & row.seen, plain & row.plain]
        };
        self.of_rows[rows].iter().fold([0, u64::MAX, u64::MAX], combine)
    }
}

/// From the first of some keys to the last, in whole [`Multiplier::KEYS`].
#[inline(always)]
pub(super) fn span<M: Multiplier>(keys: u64) -> Range<usize> {
    let (start, end) = (keys.trailing_zeros() as usize, BLOCK - keys.leading_zeros() as usize);
    start / M::KEYS * M::KEYS..end.next_multiple_of(M::KEYS)
}

pub(super) fn attend<M: Multiplier>(
    cpu: Cpu,
    attention: &Attention<'_>,
    part: &Part,
    scratch: &mut [Line],
    states: &mut [Line],
) {
    // SAFETY: only this kernel runs until the function returns, and it makes one multiplier.
    let (lanes, multiplier) = (M::Lanes::new(cpu), unsafe { M::new(cpu) });
    lanes.enter(
        #[inline(always)]
        || run(lanes, &multiplier, attention, part, scratch, states),
    );
}

#[inline(always)]
fn run<M: Multiplier>(
    lanes: M::Lanes,
    multiplier: &M,
    attention: &Attention<'_>,
    part: &Part,
    scratch: &mut [Line],
    states: &mut [Line],
) {
    let (Attention { q, k, v, .. }, sequence, rows) = (attention, part.sequence, part.row_count());
    let (head, vectors) = (part.heads.start / attention.group(), units(rows));
    let mut scratch = Scratch::new::<M>(scratch, rows, [k.size, v.size]);
    let (depth, v_units) = (scratch.queries.len() / vectors, scratch.values.len());
    load_queries(lanes, multiplier, q, part, query_factor(attention), &mut scratch);
    bytemuck::fill_zeroes(scratch.sums);
    let mut running =
        [Running { largest: bytemuck::must_cast([NO_LOGIT; LANES]), ..Zeroable::zeroed() };
            MOST_ROWS / LANES];
    for (row, (_, head)) in part.rows().enumerate() {
        running[row / LANES].bias_factors.floats_mut()[row % LANES] =
            mask::bias_factor(attention, head);
    }

    let mut sights = Sights { of_rows: [Sight::default(); _], biases: [0; _] };
    let sharing = if mask::is_shared(attention) { part.heads.len() } else { 1 };
    for first in mask::blocks(attention, part) {
        for (index, (token, head)) in part.rows().step_by(sharing).enumerate() {
            let sight = mask::look(
                lanes,
                attention,
                [sequence, token, head],
                first,
                &mut scratch.biases[index],
            );
            for row in index * sharing..(index + 1) * sharing {
                (sights.of_rows[row], sights.biases[row]) = (sight, index as u8);
            }
        }
        let [any, all, _] = sights.combined(0..rows);
        if any == 0 {
            continue;
        }
        let keys = span::<M>(any);
        let [k_rows, v_rows] = [k, v].map(|heads| block_rows(heads, [sequence, first, head], any));
        multiplier.load_keys(lanes, k, &k_rows[keys.clone()], keys.start, scratch.keys);
        widen_block(lanes, v, &v_rows[keys.clone()], keys.start, scratch.values);
        if any != all {
            quarantine::<M>(lanes, any & !all, &sights.of_rows[..rows], &mut scratch);
        }
        if M::PAIRS {
            pair_units::<M>(lanes, scratch.keys, keys.clone());
            for column in &mut *scratch.values {
                pair_keys::<M>(lanes, column, keys.clone());
                for square in &mut column.as_chunks_mut().0
                    [keys.start / (2 * LANES)..keys.end.div_ceil(2 * LANES)]
                {
                    M::arrange_values(lanes, square);
                }
            }
        }

        let ahead = [
            Ahead::new(k, sequence, first + BLOCK, head),
            Ahead::new(v, sequence, first + BLOCK, head),
        ];
        let mut prefetcher = Prefetcher { ahead, rows: 0..BLOCK };
        for start in (0..vectors).step_by(M::VECTORS) {
            let end = (start + M::VECTORS).min(vectors);
            let [any, _, plain] = sights.combined(start * LANES..rows.min(end * LANES));
            if any == 0 {
                continue;
            }
            let (keys, vectors) = (span::<M>(any), end - start);
            let operands = Operands { block: &scratch.keys[..depth], keys: keys.clone(), vectors };
            multiplier.multiply_keys(
                lanes,
                operands,
                &scratch.queries[start * depth..],
                scratch.logits,
                &mut prefetcher,
            );

            let mut decays = [Line::zeroed(); MOST_VECTORS];
            for ((vector, logits), decay) in (start..end).zip(&mut *scratch.logits).zip(&mut decays)
            {
                if let Some(cap) = attention.options.soft_cap {
                    for line in &mut logits[keys.clone()] {
                        lanes.store_line(soft_cap(lanes, lanes.load_line(line), cap), line);
                    }
                }
                for unit in keys.start / LANES..keys.end / LANES {
                    if !plain >> (unit * LANES) & low_bits(LANES) != 0 {
                        let mut biases: Square = Zeroable::zeroed();
                        for (line, &index) in
                            biases.iter_mut().zip(&sights.biases[vector * LANES..rows])
                        {
                            *line = scratch.biases[usize::from(index)][unit];
                        }
                        add_biases(
                            lanes,
                            &mut biases,
                            &running[vector],
                            &mut logits.as_chunks_mut().0[unit],
                        );
                    }
                }
                lanes.store_line(
                    to_weights(lanes, &mut logits[keys.clone()], &mut running[vector]),
                    decay,
                );
                if M::PAIRS {
                    pair_keys::<M>(lanes, logits, keys.clone());
                }
            }
            let (operands, sums) = (
                Operands { block: scratch.values, keys, vectors },
                &mut scratch.sums[start * v_units..],
            );
            multiplier.add_values(lanes, operands, scratch.logits, &decays, sums, &mut prefetcher);
        }
    }

    for square in &mut *scratch.sums {
        transpose(lanes, square);
    }
    for (row, state) in states.chunks_exact_mut(state_lines(v.size)).take(rows).enumerate() {
        let (vector, lane) = (row / LANES, row % LANES);
        for (line, square) in state.iter_mut().zip(&scratch.sums[vector * v_units..][..v_units]) {
            *line = square[lane];
        }
        let Running { largest, total, .. } = &running[vector];
        state[v_units].floats_mut()[..2]
            .copy_from_slice(&[largest.floats()[lane], total.floats()[lane]]);
    }
}

/// `biases` has a line for each row, and `logits` one for each key.
#[inline(always)]
fn add_biases<L: Lanes>(lanes: L, biases: &mut Square, running: &Running, logits: &mut Square) {
    transpose(lanes, biases);
    let (hidden, factors) =
        (lanes.splat_f32(f32::NEG_INFINITY), lanes.load_line(&running.bias_factors));
    for (line, bias) in logits.iter_mut().zip(&*biases) {
        let bias = lanes.load_line(bias);
        let sum = lanes.mul_add(bias, factors, lanes.load_line(line));
        // Adding −∞ would not hide a NaN.
        lanes.store_line(lanes.select_equal(bias, hidden, hidden, sum), line);
    }
}

/// Turns logits into weights. Returns what the sums so far must be multiplied by.
#[inline(always)]
fn to_weights<L: Lanes>(lanes: L, lines: &mut [Line], running: &mut Running) -> L::Floats {
    let before = lanes.load_line(&running.largest);
    let (mut even, mut odd) = (before, before);
    for [first, second] in lines.as_chunks().0 {
        (even, odd) =
            (lanes.max(lanes.load_line(first), even), lanes.max(lanes.load_line(second), odd));
    }
    let (largest, mut total) = (lanes.max(even, odd), lanes.splat_f32(0.0));
    for line in lines {
        let weights = exp2(lanes, lanes.sub(lanes.load_line(line), largest));
        lanes.store_line(weights, line);
        total = lanes.add(total, weights);
    }
    let decay = exp2(lanes, lanes.sub(before, largest));
    lanes.store_line(largest, &mut running.largest);
    lanes.store_line(
        lanes.mul_add(lanes.load_line(&running.total), decay, total),
        &mut running.total,
    );
    decay
}

/// A weight of zero does not hide a value that is not finite. So where only some rows see one of these
/// `keys`, such a value is made zero, and the sums of those rows NaN.
#[inline(always)]
fn quarantine<M: Multiplier>(
    lanes: M::Lanes,
    keys: u64,
    sights: &[Sight],
    scratch: &mut Scratch<'_>,
) {
    let limit = if M::PAIRS { half::bf16::MAX.to_f32_const() } else { f32::MAX };
    let (span, mut magnitudes) = (span::<M>(keys), lanes.splat(0));
    for column in &*scratch.values {
        for line in &column[span.clone()] {
            magnitudes = lanes.max_magnitudes(magnitudes, lanes.load_line(line));
        }
    }
    if lanes.largest([magnitudes; 4])[0] <= limit {
        return;
    }
    let v_units = scratch.values.len();
    for (unit, column) in scratch.values.iter_mut().enumerate() {
        let values: &mut [f32] = cast_slice_mut(&mut column[span.clone()]);
        for (index, value) in
            values.iter_mut().enumerate().filter(|(_, value)| value.is_nan() || value.abs() > limit)
        {
            *value = 0.0;
            let (key, place) = (span.start + index / LANES, index % LANES);
            for (row, _) in
                sights.iter().enumerate().filter(|(_, sight)| sight.seen >> key & 1 != 0)
            {
                scratch.sums[row / LANES * v_units + unit][place].floats_mut()[row % LANES] =
                    f32::NAN;
            }
        }
    }
}
