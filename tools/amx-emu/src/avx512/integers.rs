//! Integer arithmetic, logic and conversions.

use bytemuck::{Pod, must_cast};
use iced_x86::Mnemonic::*;

use super::Operands;

pub(super) fn execute(op: &mut Operands<'_>) -> Option<()> {
    match op.mnemonic() {
        Vpandd | Vandps => op.binary(|a: u32, b| a & b),
        Vpandq | Vandpd => op.binary(|a: u64, b| a & b),
        Vpandnd | Vandnps => op.binary(|a: u32, b| !a & b),
        Vpandnq | Vandnpd => op.binary(|a: u64, b| !a & b),
        Vpord | Vorps => op.binary(|a: u32, b| a | b),
        Vporq | Vorpd => op.binary(|a: u64, b| a | b),
        Vpxord | Vxorps => op.binary(|a: u32, b| a ^ b),
        Vpxorq | Vxorpd => op.binary(|a: u64, b| a ^ b),
        Vpternlogd => {
            let table = op.immediate();
            op.ternary(|a: u32, b, c| logic(table, [a, b, c].map(u64::from)) as u32);
        }
        Vpternlogq => {
            let table = op.immediate();
            op.ternary(|a, b, c| logic(table, [a, b, c]));
        }

        Vpaddb => op.binary(u8::wrapping_add),
        Vpaddw => op.binary(u16::wrapping_add),
        Vpaddd => op.binary(u32::wrapping_add),
        Vpaddq => op.binary(u64::wrapping_add),
        Vpsubb => op.binary(u8::wrapping_sub),
        Vpsubw => op.binary(u16::wrapping_sub),
        Vpsubd => op.binary(u32::wrapping_sub),
        Vpsubq => op.binary(u64::wrapping_sub),
        Vpabsb => op.unary(i8::wrapping_abs),
        Vpmullw => op.binary(u16::wrapping_mul),
        Vpmulld => op.binary(u32::wrapping_mul),
        Vpmullq => op.binary(u64::wrapping_mul),
        Vpmuludq => op.binary(|a: u64, b| u64::from(a as u32) * u64::from(b as u32)),
        Vpmaxsd => op.binary(i32::max),
        Vpminsd => op.binary(i32::min),
        Vpmaxud => op.binary(u32::max),
        Vpminud => op.binary(u32::min),
        Vpmaxuq => op.binary(u64::max),
        Vpminuq => op.binary(u64::min),
        Vpdpbusd => op.ternary(|sum: i32, a, b| {
            let (a, b): ([u8; 4], [i8; 4]) = (must_cast(a), must_cast(b));
            (0..4).map(|i| i32::from(a[i]) * i32::from(b[i])).fold(sum, i32::wrapping_add)
        }),
        Vpdpwssd => op.ternary(add_dot_halves),
        Vpmaddwd => op.binary(|a, b| add_dot_halves(0, a, b)),
        Vpmaddubsw => op.binary(|a: i16, b| {
            let (a, b): ([u8; 2], [i8; 2]) = (must_cast(a), must_cast(b));
            (0..2).map(|i| i16::from(a[i]) * i16::from(b[i])).fold(0, i16::saturating_add)
        }),

        Vpsllw => shift(op, |a: u16, by| a.unbounded_shl(by)),
        Vpslld => shift(op, |a: u32, by| a.unbounded_shl(by)),
        Vpsllq => shift(op, |a: u64, by| a.unbounded_shl(by)),
        Vpsrlw => shift(op, |a: u16, by| a.unbounded_shr(by)),
        Vpsrld => shift(op, |a: u32, by| a.unbounded_shr(by)),
        Vpsrlq => shift(op, |a: u64, by| a.unbounded_shr(by)),
        Vpsraw => shift(op, |a: i16, by| a.unbounded_shr(by)),
        Vpsrad => shift(op, |a: i32, by| a.unbounded_shr(by)),
        Vpsllvd => op.binary(u32::unbounded_shl),
        Vpsrlvd => op.binary(u32::unbounded_shr),

        Vpmovzxbw => op.unary::<u8, u16>(From::from),
        Vpmovzxbd => op.unary::<u8, u32>(From::from),
        Vpmovzxbq => op.unary::<u8, u64>(From::from),
        Vpmovzxwd => op.unary::<u16, u32>(From::from),
        Vpmovzxdq => op.unary::<u32, u64>(From::from),
        Vpmovsxbw => op.unary::<i8, i16>(From::from),
        Vpmovsxbd => op.unary::<i8, i32>(From::from),
        Vpmovsxbq => op.unary::<i8, i64>(From::from),
        Vpmovsxwd => op.unary::<i16, i32>(From::from),
        Vpmovsxdq => op.unary::<i32, i64>(From::from),
        Vpmovwb => op.unary(|a: u16| a as u8),
        Vpmovdb => op.unary(|a: u32| a as u8),
        Vpmovdw => op.unary(|a: u32| a as u16),
        Vpmovqd => op.unary(|a: u64| a as u32),
        Vpmovsdb => op.unary(|a: i32| a.clamp(-128, 127) as i8),
        Vpackssdw => pack(op, |a: i32| a.clamp(-32768, 32767) as i16),
        Vpacksswb => pack(op, |a: i16| a.clamp(-128, 127) as i8),
        _ => return None,
    }
    Some(())
}

fn add_dot_halves(sum: i32, a: i32, b: i32) -> i32 {
    let [a, b]: [[i16; 2]; 2] = must_cast([a, b]);
    (0..2).map(|i| i32::from(a[i]) * i32::from(b[i])).fold(sum, i32::wrapping_add)
}

/// Each bit of the result is the bit of `table` that those of the operands number.
fn logic(table: usize, [a, b, c]: [u64; 3]) -> u64 {
    let literal = |value: u64, is_set: bool| if is_set { value } else { !value };
    let term = |i: usize| literal(a, i & 4 != 0) & literal(b, i & 2 != 0) & literal(c, i & 1 != 0);
    (0..8).filter(|i| table >> i & 1 != 0).fold(0, |all, i| all | term(i))
}

fn shift<T: Pod>(op: &mut Operands<'_>, shifted: impl Fn(T, u32) -> T) {
    let by = if op.is_immediate(2) { op.immediate() as u64 } else { op.whole(2).get(0) };
    op.unary(|a| shifted(a, by.min(64) as u32));
}

/// Each 128 bits are those of operand 1 and then of operand 2, narrowed.
fn pack<S: Pod, T: Pod>(op: &mut Operands<'_>, narrow: impl Fn(S) -> T) {
    let (sources, count) = ([op.whole(1), op.whole(2)], 16 / size_of::<S>());
    op.fill(|i| narrow(sources[i / count % 2].get(i / count / 2 * count + i % count)));
}
