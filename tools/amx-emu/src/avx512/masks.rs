//! Integer comparisons, and the instructions of the mask registers.

use bytemuck::Pod;
use iced_x86::Mnemonic::*;

use super::Operands;
use crate::registers::{CARRY, ZERO};

const EQUAL: usize = 0;
const GREATER: usize = 6;

pub(super) fn execute(op: &mut Operands<'_>) -> Option<()> {
    match op.mnemonic() {
        Vpcmpeqb => compare::<i8>(op, EQUAL),
        Vpcmpeqw => compare::<i16>(op, EQUAL),
        Vpcmpeqd => compare::<i32>(op, EQUAL),
        Vpcmpeqq => compare::<i64>(op, EQUAL),
        Vpcmpgtb => compare::<i8>(op, GREATER),
        Vpcmpgtw => compare::<i16>(op, GREATER),
        Vpcmpgtd => compare::<i32>(op, GREATER),
        Vpcmpgtq => compare::<i64>(op, GREATER),
        Vpcmpb => compare::<i8>(op, op.immediate()),
        Vpcmpw => compare::<i16>(op, op.immediate()),
        Vpcmpd => compare::<i32>(op, op.immediate()),
        Vpcmpq => compare::<i64>(op, op.immediate()),
        Vpcmpub => compare::<u8>(op, op.immediate()),
        Vpcmpuw => compare::<u16>(op, op.immediate()),
        Vpcmpud => compare::<u32>(op, op.immediate()),
        Vpcmpuq => compare::<u64>(op, op.immediate()),
        Vptestmb => op.test(|a: u8, b| a & b != 0),
        Vptestmw => op.test(|a: u16, b| a & b != 0),
        Vptestmd => op.test(|a: u32, b| a & b != 0),
        Vptestnmb => op.test(|a: u8, b| a & b == 0),
        Vptestnmw => op.test(|a: u16, b| a & b == 0),
        Vptestnmd => op.test(|a: u32, b| a & b == 0),
        Vpmovm2b => spread(op, u8::MAX),
        Vpmovm2w => spread(op, u16::MAX),
        Vpmovm2d => spread(op, u32::MAX),
        _ => return on_masks(op),
    }
    Some(())
}

fn compare<T: Pod + Ord>(op: &mut Operands<'_>, predicate: usize) {
    op.test(|a: T, b| [a == b, a < b, a <= b, false][predicate & 3] ^ (predicate & 4 != 0));
}

fn spread<T: Pod>(op: &mut Operands<'_>, ones: T) {
    let bits: u64 = op.whole(1).get(0);
    op.fill(|i| if bits >> i & 1 != 0 { ones } else { T::zeroed() });
}

fn on_masks(op: &mut Operands<'_>) -> Option<()> {
    let (mnemonic, by) = (op.mnemonic(), op.immediate() as u32);
    // Each instruction comes in four widths.
    let width = |widths: [_; 4]| widths.iter().position(|&each| each == mnemonic);
    let all = |width: usize| u64::MAX >> (64 - (8 << width));
    let value = |operand| op.whole(operand).get::<u64>(0);
    let (width, result) = if let Some(width) = width([Kmovb, Kmovw, Kmovd, Kmovq]) {
        (width, value(1))
    } else if let Some(width) = width([Knotb, Knotw, Knotd, Knotq]) {
        (width, !value(1))
    } else if let Some(width) = width([Kandb, Kandw, Kandd, Kandq]) {
        (width, value(1) & value(2))
    } else if let Some(width) = width([Kandnb, Kandnw, Kandnd, Kandnq]) {
        (width, !value(1) & value(2))
    } else if let Some(width) = width([Korb, Korw, Kord, Korq]) {
        (width, value(1) | value(2))
    } else if let Some(width) = width([Kxorb, Kxorw, Kxord, Kxorq]) {
        (width, value(1) ^ value(2))
    } else if let Some(width) = width([Kxnorb, Kxnorw, Kxnord, Kxnorq]) {
        (width, !(value(1) ^ value(2)))
    } else if let Some(width) = width([Kshiftlb, Kshiftlw, Kshiftld, Kshiftlq]) {
        (width, value(1).unbounded_shl(by))
    } else if let Some(width) = width([Kshiftrb, Kshiftrw, Kshiftrd, Kshiftrq]) {
        (width, (value(1) & all(width)).unbounded_shr(by))
    } else if let Some(width) = width([INVALID, Kunpckbw, Kunpckwd, Kunpckdq]) {
        (width, value(1) << (4 << width) | value(2) & all(width - 1))
    } else {
        let all = all(width([Kortestb, Kortestw, Kortestd, Kortestq])?);
        let bits = (value(0) | value(1)) & all;
        op.registers.set_flags(if bits == 0 { ZERO } else { CARRY * u64::from(bits == all) });
        return Some(());
    };
    op.fill_first(1, |_| result & all(width));
    Some(())
}
