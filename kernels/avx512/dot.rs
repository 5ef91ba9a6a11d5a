//! Dot products with `vpdpbusd`: weight codes are its unsigned operand, activations its signed one.

use std::marker::PhantomData;

use crate::kernels::vector::Lanes;
use crate::kernels::vector::int8::Dot;
use crate::quant::Codes;

/// Lanes that have `vpdpbusd`.
pub(crate) trait Vnni: Lanes {
    /// Adds to each lane of `sum` the four products of that lane's bytes. It wraps.
    fn dot_bytes(self, sum: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;
}

pub(super) struct VnniDot<L, const BITS: usize>(PhantomData<L>);

impl<L: Vnni, const BITS: usize> Dot for VnniDot<L, BITS> {
    type Lanes = L;

    const CODES: Codes = if BITS == 4 { Codes::Nibbles } else { Codes::Bytes };
    const PARTS: usize = 8 / BITS;

    #[inline(always)]
    fn operand(lanes: L, line: L::Ints, part: usize) -> L::Ints {
        match (BITS, part) {
            (8, _) => line,
            (_, 0) => lanes.low_nibbles(line),
            _ => lanes.high_nibbles(line),
        }
    }

    #[inline(always)]
    fn store_codes(lanes: L, codes: L::Ints, words: &mut [u32]) {
        words.copy_from_slice(&lanes.to_bytes(codes));
    }

    #[inline(always)]
    fn open(lanes: L, start: u32) -> L::Ints {
        lanes.splat(start)
    }

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        lanes.dot_bytes(sum, weights, x)
    }

    #[inline(always)]
    fn close(_: L, sum: L::Ints, _: u32) -> L::Ints {
        sum
    }
}
