//! The reference of attention, and of its two products by themselves.
//!
//! With `DECODES`, the product of a query and a key is summed in sixteen lanes, and a block's weights
//! in four. With `ROUNDS`, that product follows the recipe of `Int8`, with the query as X.

use std::f32::consts::LOG2_E;

use bytemuck::must_cast_slice_mut;
use half::f16;

use super::int8::quantize;
use crate::kernels::attention::{AttentionKernel, BLOCK, EXP2, Part, States, state_lines, units};
use crate::kernels::{Cpu, Destination};
use crate::quant::{Line, RUN_LEN};
use crate::types::element::FloatsMut;
use crate::types::halves::widen_f16;
use crate::types::{
    Attention, Backend, Features, Format, HeadProduct, Heads, KernelInfo, Precision,
};

pub(crate) const KERNELS: &[AttentionKernel] = &[
    kernel::<true, false>("scalar-attention-decode"),
    kernel::<false, true>("scalar-attention-int8"),
    kernel::<false, false>("scalar-attention-prefill"),
];

const fn kernel<const DECODES: bool, const ROUNDS: bool>(name: &'static str) -> AttentionKernel {
    AttentionKernel {
        info: KernelInfo {
            name,
            backend: Backend::Scalar,
            precision: if ROUNDS { Precision::Int8 } else { Precision::F32 },
            needs: Features::NONE,
        },
        decodes: DECODES,
        scratch_lines: |_, [k_size, v_size]| 3 * units(k_size.max(v_size)),
        attend: attend::<DECODES, ROUNDS>,
        finish,
        write_cache: |_, _, _, _| false,
        multiply: if ROUNDS { None } else { Some(multiply::<DECODES>) },
    }
}

/// Three rows of floats.
fn rows(scratch: &mut [Line], size: usize) -> [&mut [f32]; 3] {
    let mut rows = must_cast_slice_mut(scratch).chunks_exact_mut(size);
    [(); 3].map(|()| rows.next().expect("scratch has room"))
}

fn read<'a>(
    heads: &Heads<'_>,
    [sequence, token, head]: [usize; 3],
    out: &'a mut [f32],
) -> &'a mut [f32] {
    (heads.format.codec().dequantize)(
        heads.row(sequence, token, head),
        &mut FloatsMut::F32(out),
        0,
    );
    &mut out[..heads.size]
}

/// One value of a row of floats.
fn element(heads: &Heads<'_>, [sequence, token, head]: [usize; 3], index: usize) -> f32 {
    let (codec, mut value) = (heads.format.codec(), [0.0]);
    let bytes = &heads.row(sequence, token, head)[index * codec.block_bytes..][..codec.block_bytes];
    (codec.dequantize)(bytes, &mut FloatsMut::F32(&mut value), 0);
    value[0]
}

/// Each term goes to the next of so many lanes. The upper half of those is then added to the lower,
/// until one is left.
fn dot(terms: impl Iterator<Item = (f32, f32)>, mut lanes: usize) -> f32 {
    let mut sums = [0.0_f32; 16];
    for (index, (a, b)) in terms.enumerate() {
        sums[index % lanes] = a.mul_add(b, sums[index % lanes]);
    }
    while lanes > 1 {
        lanes /= 2;
        (0..lanes).for_each(|lane| sums[lane] += sums[lane + lanes]);
    }
    sums[0]
}

fn dot_rows<const DECODES: bool>(a: &[f32], b: &[f32]) -> f32 {
    dot(a.iter().copied().zip(b.iter().copied()), if DECODES { 16 } else { 1 })
}

fn dot_integers(query: &[f32], format: Format, key: &[u8]) -> f32 {
    let (codec, mut sum) = (format.codec(), 0.0);
    for (values, block) in query.chunks(RUN_LEN).zip(key.chunks(codec.block_bytes)) {
        let (mut codes, mut integers) = ([0; RUN_LEN], [0.0; RUN_LEN]);
        let query_scale = quantize(values, None, &mut codes);
        // With a scale of one, a block's values are its integers.
        let (scale, mut unscaled) =
            (widen_f16(f16::from_le_bytes([block[0], block[1]])), [0; 2 + RUN_LEN]);
        unscaled[..block.len()].copy_from_slice(block);
        unscaled[..2].copy_from_slice(&f16::ONE.to_le_bytes());
        (codec.dequantize)(&unscaled[..block.len()], &mut FloatsMut::F32(&mut integers), 0);
        let dot: f32 = codes.into_iter().zip(integers).map(|(q, k)| f32::from(q) * k).sum();
        // An infinite scale gives NaN.
        #[expect(clippy::eq_op)]
        let term = dot.mul_add(scale, scale - scale);
        sum = term.mul_add(query_scale, sum);
    }
    sum
}

fn exp2(x: f32) -> f32 {
    let whole = x.round_ties_even();
    if whole <= -127.0 {
        return 0.0;
    }
    let fraction =
        EXP2.into_iter().fold(0.0, |sum: f32, coefficient| sum.mul_add(x - whole, coefficient));
    fraction * f32::from_bits(((whole as i32 + 127) as u32) << 23)
}

/// What is added to a logit, before its head's slope, or `None` if the key is hidden.
fn bias(attention: &Attention<'_>, [sequence, token, head]: [usize; 3], key: usize) -> Option<f32> {
    let bias = match (attention.options.mask, attention.options.slopes) {
        _ if !attention.reach(sequence, token).contains(&key) => return None,
        (Some(mask), _) => {
            element(&mask, [sequence % mask.sequences, token, head % mask.heads], key)
        }
        (None, Some(_)) => {
            // Far enough apart, the distance rounds.
            let (unit, place) = (key / 16 * 16, key % 16);
            -(place as f32 - (attention.position(sequence, token) - unit as i128) as f32).abs()
        }
        (None, None) => 0.0,
    };
    (bias != f32::NEG_INFINITY).then_some(bias)
}

fn attend<const DECODES: bool, const ROUNDS: bool>(
    _: Cpu,
    attention: &Attention<'_>,
    part: &Part,
    scratch: &mut [Line],
    states: &mut [Line],
) {
    let (Attention { q, k, v, options }, sequence) = (attention, part.sequence);
    let [query, row, block_sums] = rows(scratch, k.size.max(v.size));
    let factor = options.soft_cap.map_or(LOG2_E, |cap| 2.0 * LOG2_E / cap) * attention.scale();
    for ((token, head), state) in part.rows().zip(states.chunks_exact_mut(state_lines(v.size))) {
        let query = read(q, [sequence, token, head], query);
        query.iter_mut().for_each(|value| *value *= factor);
        let (shared, slope) =
            (head / attention.group(), options.slopes.map_or(1.0, |slopes| slopes[head]));
        let (sums, rest) = must_cast_slice_mut::<_, f32>(state).split_at_mut(16 * units(v.size));
        let (mut largest, mut total) = (f32::MIN, 0.0_f32);
        sums.fill(0.0);

        let reach = attention.reach(sequence, token);
        let start = reach.start.max(part.keys.start) / BLOCK * BLOCK;
        for first in (start..reach.end.min(part.keys.end)).step_by(BLOCK) {
            let mut logits = [None; BLOCK];
            for (key, logit) in (first..part.keys.end).zip(&mut logits) {
                *logit = bias(attention, [sequence, token, head], key).map(|bias| {
                    let mut product = if ROUNDS {
                        dot_integers(query, k.format, k.row(sequence, key, shared))
                    } else {
                        dot_rows::<DECODES>(query, read(k, [sequence, key, shared], row))
                    };
                    if let Some(cap) = options.soft_cap {
                        let power = exp2(if product > 60.0 { 60.0 } else { product });
                        product = (power - 1.0) / (power + 1.0) * (cap * LOG2_E);
                    }
                    bias.mul_add(slope * LOG2_E, product)
                });
            }
            let before = largest;
            largest = logits.into_iter().flatten().fold(before, f32::max);
            let (weights, decay) =
                (logits.map(|logit| Some(exp2(logit? - largest))), exp2(before - largest));
            let terms = weights.into_iter().flatten().map(|weight| (weight, 1.0));
            total = total.mul_add(decay, dot(terms, if DECODES { 4 } else { 1 }));

            block_sums.fill(0.0);
            for (key, weight) in
                (first..).zip(weights).filter_map(|(key, weight)| Some((key, weight?)))
            {
                add_scaled(block_sums, read(v, [sequence, key, shared], row), weight);
            }
            for (sum, block_sum) in sums.iter_mut().zip(&block_sums[..v.size]) {
                *sum = sum.mul_add(decay, *block_sum);
            }
        }
        rest[..2].copy_from_slice(&[largest, total]);
    }
}

fn add_scaled(sums: &mut [f32], values: &[f32], factor: f32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = value.mul_add(factor, *sum));
}

fn finish(_: Cpu, states: States<'_>, sink: Option<f32>, out: &mut FloatsMut<'_>, start: usize) {
    let (sink, all) = (
        sink.map_or(f32::NEG_INFINITY, |sink| sink * LOG2_E),
        (0..states.count).map(|index| states.get(index)),
    );
    let largest = all.clone().map(|(_, largest, _)| largest).fold(sink.max(f32::MIN), f32::max);
    let total = all
        .clone()
        .fold(exp2(sink - largest), |sum, (_, own, total)| total.mul_add(exp2(own - largest), sum));
    let inverse = if total == 0.0 { 0.0 } else { 1.0 / total };
    for place in 0..states.size {
        let terms = all
            .clone()
            .map(|(sums, own, _)| (sums[place / 16].floats()[place % 16], exp2(own - largest)));
        out.narrow(start + place, &[dot(terms, 1) * inverse + 0.0]);
    }
}

fn multiply<const DECODES: bool>(
    _: Cpu,
    product: &HeadProduct<'_>,
    part: &Part,
    scratch: &mut [Line],
    mut y: Destination<'_>,
) {
    let (HeadProduct { a, b, factor, .. }, sequence) = (product, part.sequence);
    let [first_row, row, block_sums] = rows(scratch, b.size);
    for (token, head) in part.rows() {
        let (place, shared) = ([sequence, token, head], head / (a.heads / b.heads));
        let (mut out, start) =
            (y.row(token - part.tokens.start), (head - part.heads.start) * product.columns());
        if product.transposes_b {
            let left = read(a, place, first_row);
            left.iter_mut().for_each(|value| *value *= factor);
            for column in 0..b.tokens {
                let right = read(b, [sequence, column, shared], row);
                out.narrow(start + column, &[dot_rows::<DECODES>(left, right) + 0.0]);
            }
            continue;
        }
        let sums = &mut *first_row;
        sums.fill(0.0);
        for first in (0..b.tokens).step_by(BLOCK) {
            block_sums.fill(0.0);
            for index in (first..b.tokens).take(BLOCK) {
                add_scaled(
                    block_sums,
                    read(b, [sequence, index, shared], row),
                    element(a, place, index),
                );
            }
            add_scaled(sums, block_sums, 1.0);
        }
        sums.iter_mut().for_each(|sum| *sum = *sum * factor + 0.0);
        out.narrow(start, sums);
    }
}
