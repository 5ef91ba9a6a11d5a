//! From TQ1_0's ternary digits to two-bit codes.

use crate::kernels::vector::{Lanes, unroll};
use crate::quant::Line;

/// A line of TQ1_0's bytes gives a quad for each of their digits, and four quads fill a line of two-bit codes.
#[inline(always)]
pub(super) fn split_digits<L: Lanes>(lanes: L, from: &[Line], to: &mut [Line]) {
    let (from, to) = (&from[..14], &mut to[..17]);
    to[0] = from[0];
    // The first line that four lines of bytes fill, and how far apart their next ones are.
    for (lines, (first, step)) in from[1..].as_chunks::<4>().0.iter().zip([(1, 2), (2, 2), (11, 1)])
    {
        let mut rests = [[lanes.splat(0); 2]; 4];
        unroll!(quad < 4 => { rests[quad] = split_bytes(lanes, &lines[quad]) });
        unroll!(digit < 5 => {
            let mut codes = lanes.splat(0);
            unroll!(quad < 4 => { codes = lanes.add_ints(codes, take_digits(lanes, &mut rests[quad], quad)) });
            lanes.store(codes, &mut to[first + digit * step]);
        });
    }
    let (mut rests, mut codes) = (split_bytes(lanes, &from[13]), lanes.splat(0));
    unroll!(quad < 4 => { codes = lanes.add_ints(codes, take_digits(lanes, &mut rests, quad)) });
    lanes.store(codes, &mut to[16]);
}

/// The even bytes and the odd ones, each with room for a digit above it.
#[inline(always)]
fn split_bytes<L: Lanes>(lanes: L, line: &Line) -> [L::Ints; 2] {
    [lanes.bits(lanes.load(line), 0, 0x00ff_00ff), lanes.bits(lanes.load(line), 8, 0x00ff_00ff)]
}

/// The next digit of each byte, at the bits of this `quad` of a line.
#[inline(always)]
fn take_digits<L: Lanes>(lanes: L, rests: &mut [L::Ints; 2], quad: usize) -> L::Ints {
    let (three, shift) = (lanes.splat(3), 2 * quad as u32);
    let (even, odd) = (lanes.mul_ints(rests[0], three), lanes.mul_ints(rests[1], three));
    *rests = [lanes.bits(even, 0, 0x00ff_00ff), lanes.bits(odd, 0, 0x00ff_00ff)];
    lanes.add_ints(
        lanes.bits(even, 8 - shift, 0x0003_0003 << shift),
        lanes.bits_up(odd, shift, 0x0300_0300 << shift),
    )
}
