//! Floating-point arithmetic and conversions.

use half::f16;
use iced_x86::Mnemonic::*;

use super::Operands;
use crate::products::{flush, ignoring_mxcsr};
use crate::registers::{CARRY, PARITY, ZERO};

pub(super) fn execute(op: &mut Operands<'_>) -> Option<()> {
    let lowest = |op: &Operands<'_>, operand| op.source(operand).get::<f32>(0);
    match op.mnemonic() {
        Vaddps => op.binary(|a: f32, b| a + b),
        Vsubps => op.binary(|a: f32, b| a - b),
        Vmulps => op.binary(|a: f32, b| a * b),
        Vdivps => op.binary(|a: f32, b| a / b),
        Vminps => op.binary(min),
        Vmaxps => op.binary(max),
        Vfmadd132ps => op.ternary(|a: f32, b, c| a.mul_add(c, b)),
        Vfmadd213ps => op.ternary(|a: f32, b, c| b.mul_add(a, c)),
        Vfmadd231ps => op.ternary(|a: f32, b, c| b.mul_add(c, a)),
        Vfmsub132ps => op.ternary(|a: f32, b, c| a.mul_add(c, -b)),
        Vfmsub213ps => op.ternary(|a: f32, b, c| b.mul_add(a, -c)),
        Vfmsub231ps => op.ternary(|a: f32, b, c| b.mul_add(c, -a)),
        Vfnmadd132ps => op.ternary(|a: f32, b, c| (-a).mul_add(c, b)),
        Vfnmadd213ps => op.ternary(|a: f32, b, c| (-b).mul_add(a, c)),
        Vfnmadd231ps => op.ternary(|a: f32, b, c| (-b).mul_add(c, a)),
        Vaddss => op.scalar(lowest(op, 1) + lowest(op, 2)),
        Vsubss => op.scalar(lowest(op, 1) - lowest(op, 2)),
        Vmulss => op.scalar(lowest(op, 1) * lowest(op, 2)),
        Vdivss => op.scalar(lowest(op, 1) / lowest(op, 2)),
        Vminss => op.scalar(min(lowest(op, 1), lowest(op, 2))),
        Vmaxss => op.scalar(max(lowest(op, 1), lowest(op, 2))),

        Vcmpps => {
            let predicate = op.immediate();
            op.test(|a, b| compare(a, b, predicate));
        }
        Vcmpss => {
            let holds = compare(lowest(op, 1), lowest(op, 2), op.immediate());
            let bit = u64::from(holds) & op.mask();
            op.fill_first(1, |_| bit);
        }
        Vucomiss | Vcomiss => {
            op.registers.set_flags(match lowest(op, 0).partial_cmp(&lowest(op, 1)) {
                None => ZERO | PARITY | CARRY,
                Some(order) => [CARRY, ZERO, 0][(order as i8 + 1) as usize],
            });
        }

        Vcvtdq2ps => op.unary(|a: i32| a as f32),
        Vcvtudq2ps => op.unary(|a: u32| a as f32),
        Vcvtps2dq => op.unary(|a: f32| truncate(a.round_ties_even())),
        Vcvttps2dq => op.unary(truncate),
        Vcvtsi2ss if op.bytes(2) == 4 => op.scalar(op.whole(2).get::<i32>(0) as f32),
        Vcvtsi2ss => op.scalar(op.whole(2).get::<i64>(0) as f32),
        Vcvtusi2ss if op.bytes(2) == 4 => op.scalar(op.whole(2).get::<u32>(0) as f32),
        Vcvtusi2ss => op.scalar(op.whole(2).get::<u64>(0) as f32),
        Vcvtph2ps => op.unary(|a: u16| f16::from_bits(a).to_f32()),
        Vcvtps2ph if is_to_nearest(op) => op.unary(|a: f32| f16::from_f32(a).to_bits()),
        Vrndscaleps if is_to_nearest(op) => op.unary(f32::round_ties_even),
        Vcvtneps2bf16 => op.unary(to_bf16),
        Vcvtne2ps2bf16 => {
            let (sources, count) = ([op.whole(2), op.whole(1)], op.count::<f32>(0));
            op.fill(|i| to_bf16(sources[i / count].get(i % count)));
        }
        Vdpbf16ps => ignoring_mxcsr(&mut || op.ternary(dot_pairs)),
        _ => return None,
    }
    Some(())
}

/// Whether the immediate asks for the nearest value, itself or through MXCSR.
fn is_to_nearest(op: &Operands<'_>) -> bool {
    matches!(op.immediate() & !8, 0 | 4)
}

// With a NaN or two zeros, both give their second operand.
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

fn truncate(value: f32) -> i32 {
    if value.abs() < 2_147_483_648.0 { value as i32 } else { i32::MIN }
}

fn compare(a: f32, b: f32, predicate: usize) -> bool {
    // Bit 2 negates, and bit 3 flips the answer for unordered operands.
    let is_unordered = a.is_nan() || b.is_nan();
    let plain = [a == b, a < b, a <= b, is_unordered][predicate & 3];
    plain ^ (predicate & 4 != 0) ^ (predicate & 8 != 0 && is_unordered)
}

fn dot_pairs(sum: f32, a: f32, b: f32) -> f32 {
    let values = |pair: f32| [pair.to_bits() & !0xffff, pair.to_bits() << 16];
    let widen = |bits| flush(f32::from_bits(bits));
    let pairs = values(a).into_iter().zip(values(b));
    pairs.fold(flush(sum), |sum, (a, b)| flush(widen(a).mul_add(widen(b), sum)))
}

fn to_bf16(value: f32) -> u16 {
    let bits = flush(value).to_bits();
    let rounded = if value.is_nan() { bits | 1 << 22 } else { bits + 0x7fff + (bits >> 16 & 1) };
    (rounded >> 16) as u16
}
