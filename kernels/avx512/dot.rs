//! Dot products with `vpdpbusd`: weight codes are its unsigned operand, activations its signed one.

use std::marker::PhantomData;

use crate::kernels::vector::{Dot, Lanes};
use crate::quant::Layout;

/// Lanes that have `vpdpbusd`.
pub(crate) trait Vnni: Lanes {
    /// Adds to each lane of `sum` the four products of that lane's bytes. It wraps.
    fn dot_bytes(self, sum: Self::Ints, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;
}

pub(super) struct VnniDot<L, const BITS: usize, const OFFSET: bool>(PhantomData<L>);

pub(super) type Nibbles<L, const OFFSET: bool> = VnniDot<L, 4, OFFSET>;
pub(super) type Bytes<L> = VnniDot<L, 8, false>;

impl<L: Vnni, const BITS: usize, const OFFSET: bool> Dot for VnniDot<L, BITS, OFFSET> {
    type Lanes = L;

    const LAYOUT: Layout = match (BITS, OFFSET) {
        (4, false) => Layout::CENTRED_4,
        (4, true) => Layout::OFFSET_4,
        (8, false) => Layout::CENTRED_8,
        _ => panic!("there is no such layout"),
    };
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
    fn store_codes(lanes: L, codes: [L::Ints; 2], words: &mut [u32]) {
        lanes.store_bytes(codes, &mut words.as_chunks_mut().0[0]);
    }

    #[inline(always)]
    fn begin(lanes: L, start: u32, weights: L::Ints, x: L::Ints) -> L::Ints {
        lanes.dot_bytes(lanes.splat(start), weights, x)
    }

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        lanes.dot_bytes(sum, weights, x)
    }

    #[inline(always)]
    fn end(_: L, sum: L::Ints, _: u32) -> L::Ints {
        sum
    }
}
