//! From TQ1_0's ternary digits to two-bit codes.
//!
//! A byte is a fraction of 256. Multiplying it by nine moves two digits above the point, and a table
//! takes those apart.

use crate::kernels::vector::Lanes;
use crate::kernels::vector::prefetch::prefetch_compact;
use crate::quant::{Levels, Line};

/// For each quad of a line of codes, the first and the second digit of a number below nine.
const DIGITS: [[Levels; 2]; 4] = {
    let (mut tables, mut at) = ([[[0; 16]; 2]; 4], 0);
    while at < 4 * 9 {
        let (quad, pair) = (at / 9, at % 9);
        tables[quad][0][pair] = (pair as u8 / 3) << (2 * quad);
        tables[quad][1][pair] = (pair as u8 % 3) << (2 * quad);
        at += 1;
    }
    tables
};

/// A line of TQ1_0's bytes gives a quad for each of their digits, and four quads fill a line of two-bit codes.
#[inline(always)]
pub(super) fn split_digits<L: Lanes>(lanes: L, from: &[Line], to: &mut [Line]) {
    let (from, to) = (&from[..14], &mut to[..17]);
    to[0] = from[0];
    prefetch_compact(lanes, &from[..2]);
    // The first line that four lines of bytes fill, and how far apart their next ones are.
    for (group, (first, step)) in [(1, 2), (2, 2), (11, 1)].into_iter().enumerate() {
        let mut codes = [lanes.splat(0); 5];
        for (quad, digits) in DIGITS.iter().enumerate() {
            prefetch_compact(lanes, &from[2 + 4 * group + quad..][..1]);
            let pairs = pairs_of_digits(lanes, &from[1 + 4 * group + quad]);
            for (digit, codes) in codes.iter_mut().enumerate() {
                let found = lanes.look_up_bytes(digits[digit % 2], pairs[digit / 2]);
                *codes = lanes.add_ints(*codes, found);
            }
        }
        for (digit, &codes) in codes.iter().enumerate() {
            lanes.store(codes, &mut to[first + digit * step]);
        }
    }
    let (pairs, mut codes) = (pairs_of_digits(lanes, &from[13]), lanes.splat(0));
    for (quad, digits) in DIGITS.iter().enumerate() {
        codes = lanes.add_ints(codes, lanes.look_up_bytes(digits[quad % 2], pairs[quad / 2]));
    }
    lanes.store(codes, &mut to[16]);
}

/// The first six digits of each byte.
#[inline(always)]
fn pairs_of_digits<L: Lanes>(lanes: L, line: &Line) -> [L::Ints; 3] {
    const LOW: u32 = 0x00ff_00ff;
    let (line, nine) = (lanes.load(line), lanes.splat(9));
    let (mut even, mut odd, mut pairs) = (line, lanes.bits(line, 8, u32::MAX), [line; 3]);
    for pair in &mut pairs {
        even = lanes.mul_ints(lanes.bits(even, 0, LOW), nine);
        odd = lanes.mul_ints(lanes.bits(odd, 0, LOW), nine);
        *pair = lanes.add_ints(lanes.bits(even, 8, LOW), lanes.bits(odd, 0, !LOW));
    }
    pairs
}
