//! The arithmetic of the softmax, in base 2.

use std::f32::consts::LOG2_E;

use super::entry::{EXP2, MOST_CHUNKS, States};
use crate::kernels::Cpu;
use crate::kernels::vector::{LANES, Lanes};
use crate::types::Attention;
use crate::types::element::FloatsMut;

/// The largest logit before there is any. Were it −∞, subtracting it from a hidden key's would give NaN.
pub(super) const NO_LOGIT: f32 = f32::MIN;

/// For `x` up to 127. It is zero from −126.5 down, and keeps a NaN.
#[inline(always)]
pub(super) fn exp2<L: Lanes>(lanes: L, x: L::Floats) -> L::Floats {
    /// Adding it rounds to an integer.
    const ROUNDER: f32 = 1.5 * EXPONENT_UNIT;
    const EXPONENT_UNIT: f32 = (1 << 23) as f32;
    let x = lanes.max(lanes.splat_f32(-127.0), x);
    let whole = lanes.sub(lanes.add(x, lanes.splat_f32(ROUNDER)), lanes.splat_f32(ROUNDER));
    let (rest, mut sum) = (lanes.sub(x, whole), lanes.splat_f32(EXP2[0]));
    for &coefficient in &EXP2[1..] {
        sum = lanes.mul_add(sum, rest, lanes.splat_f32(coefficient));
    }
    let bits = lanes.mul_add(
        whole,
        lanes.splat_f32(EXPONENT_UNIT),
        lanes.splat_f32(127.0 * EXPONENT_UNIT),
    );
    lanes.mul(sum, lanes.as_floats(lanes.round(bits)))
}

/// What Q is multiplied by, so that its products are logits or the arguments of [`soft_cap`].
pub(super) fn query_factor(attention: &Attention<'_>) -> f32 {
    attention.options.soft_cap.map_or(LOG2_E, |cap| 2.0 * LOG2_E / cap) * attention.scale()
}

/// `tanh u = (e²ᵘ − 1) / (e²ᵘ + 1)`.
#[inline(always)]
pub(super) fn soft_cap<L: Lanes>(lanes: L, products: L::Floats, cap: f32) -> L::Floats {
    let (power, one) =
        (exp2(lanes, lanes.min(lanes.splat_f32(60.0), products)), lanes.splat_f32(1.0));
    lanes
        .mul(lanes.div(lanes.sub(power, one), lanes.add(power, one)), lanes.splat_f32(cap * LOG2_E))
}

pub(super) fn finish<L: Lanes>(
    cpu: Cpu,
    states: States<'_>,
    sink: Option<f32>,
    out: &mut FloatsMut<'_>,
    start: usize,
) {
    let lanes = L::new(cpu);
    lanes.enter(
        #[inline(always)]
        move || {
            let invert = |total: f32| if total == 0.0 { 0.0 } else { 1.0 / total };
            // With few keys, the general case would take a fifth of the time.
            if let (1, None, FloatsMut::F32(out)) = (states.count, sink, &mut *out)
                && let (out, []) = out[start..start + states.size].as_chunks_mut()
            {
                let (sums, _, total) = states.get(0);
                let inverse = lanes.splat_f32(invert(total));
                for (out, sum) in out.iter_mut().zip(sums) {
                    let floats = lanes.mul(lanes.load_line(sum), inverse);
                    lanes.store_f32(lanes.add(floats, lanes.splat_f32(0.0)), out);
                }
                return;
            }
            // One for each state, and one for the sink.
            let mut factors = [[1.0; LANES]; MOST_CHUNKS / LANES + 1];
            let inverse = lanes.splat_f32(invert(merge(lanes, states, sink, &mut factors)));
            for (unit, first) in (0..states.size).step_by(LANES).enumerate() {
                let mut sum = lanes.splat_f32(0.0);
                for (index, &factor) in factors.as_flattened()[..states.count].iter().enumerate() {
                    let sums = lanes.load_line(&states.lines[index * states.step + unit]);
                    sum = lanes.mul_add(sums, lanes.splat_f32(factor), sum);
                }
                store(lanes, lanes.mul(sum, inverse), out, start + first, states.size - first);
            }
        },
    );
}

/// Finds what each state must be multiplied by, and returns the sum of all weights.
#[inline(always)]
fn merge<L: Lanes>(
    lanes: L,
    states: States<'_>,
    sink: Option<f32>,
    factors: &mut [[f32; LANES]],
) -> f32 {
    let logits = &mut factors.as_flattened_mut()[..=states.count];
    for (index, logit) in logits[..states.count].iter_mut().enumerate() {
        *logit = states.get(index).1;
    }
    logits[states.count] = sink.map_or(f32::NEG_INFINITY, |sink| sink * LOG2_E);
    let largest = lanes.splat_f32(logits.iter().copied().fold(NO_LOGIT, f32::max));
    for line in &mut factors[..=states.count / LANES] {
        lanes.store_f32(exp2(lanes, lanes.sub(lanes.load_f32(line), largest)), line);
    }
    let (factors, sink) = factors.as_flattened().split_at(states.count);
    let mut total = sink[0];
    for (index, factor) in factors.iter().enumerate() {
        total = states.get(index).2.mul_add(*factor, total);
    }
    total
}

/// Writes a vector from `start` on, or as much of it as there is `room` for. A zero loses its sign,
/// which would tell whether a hidden key was skipped or got no weight.
#[inline(always)]
pub(super) fn store<L: Lanes>(
    lanes: L,
    floats: L::Floats,
    out: &mut FloatsMut<'_>,
    start: usize,
    room: usize,
) {
    let floats = lanes.add(floats, lanes.splat_f32(0.0));
    if room >= LANES
        && let FloatsMut::F32(out) = out
        && let Some(out) = out[start..].first_chunk_mut()
    {
        return lanes.store_f32(floats, out);
    }
    let mut values = [0.0; LANES];
    lanes.store_f32(floats, &mut values);
    out.narrow(start, &values[..room.min(LANES)]);
}
