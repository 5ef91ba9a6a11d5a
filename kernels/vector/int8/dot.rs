//! The ways to take an exact integer dot product. Weight codes are unsigned, and activations signed.

use std::marker::PhantomData;

use super::{Products, Vnni};
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::{Levels, UNIT_LEN};
use crate::types::Backend;

pub(super) type Ints<D> = <<D as Dot>::Lanes as Lanes>::Ints;
pub(super) type Floats<D> = <<D as Dot>::Lanes as Lanes>::Floats;

/// The greatest magnitude of an activation code.
const LARGEST: usize = 128;

/// One of those ways.
///
/// A unit is [`STEPS`](Self::STEPS) steps. Each multiplies an *operand* of weights by one 32-bit
/// word of activations, repeated in every lane. A *span* is the units between
/// [`open`](Self::open) and either [`close`](Self::close) or [`add_scaled`](Self::add_scaled).
pub(crate) trait Dot {
    type Lanes: Products;

    /// The widest integers that it can take.
    const WIDTH: usize = 8;
    /// The most units in a span.
    const SPAN: usize = 16;
    /// Operands that one quad yields.
    const PARTS: usize = 1;
    const STEPS: usize = 4 * Self::PARTS;
    /// Whether `add_scaled` gives the negated total.
    const NEGATES: bool = false;
    /// Whether it is `open` that takes `start` into account. Otherwise `close` does.
    const OPENS_CENTRED: bool = true;
    /// Whether it is so slow that any unpacking is cheap beside it.
    const HIDES_UNPACKING: bool = false;

    /// The table that indices are looked up in.
    #[inline(always)]
    fn levels(levels: Levels) -> Levels {
        levels
    }

    #[inline(always)]
    fn operand(_: Self::Lanes, quad: Ints<Self>, _part: usize) -> Ints<Self> {
        quad
    }

    /// Stores a unit of activation codes as one word for each step.
    #[inline(always)]
    fn store_codes(lanes: Self::Lanes, codes: Ints<Self>, words: &mut [u32]) {
        words.copy_from_slice(&lanes.to_bytes(codes));
    }

    /// As [`store_codes`](Self::store_codes), with 128 added to each, so that they can stand for weights.
    #[inline(always)]
    fn store_unsigned(lanes: Self::Lanes, codes: Ints<Self>, words: &mut [u32]) {
        words.copy_from_slice(&lanes.to_bytes(codes).map(|word| word ^ 0x8080_8080));
    }

    /// The word that takes `centre` off every weight of a span. `sums[i]` is the sum of the
    /// span's activation codes at places 4n + i.
    #[inline(always)]
    fn start(sums: [i32; 4], centre: i32) -> u32 {
        (-centre * sums.iter().sum::<i32>()) as u32
    }

    /// The compiler drops the addition to a zero.
    #[inline(always)]
    fn open(lanes: Self::Lanes, start: u32) -> Ints<Self> {
        lanes.splat(if Self::OPENS_CENTRED { start } else { 0 })
    }

    fn step(lanes: Self::Lanes, sum: Ints<Self>, weights: Ints<Self>, x: Ints<Self>) -> Ints<Self>;

    /// The span's dot product, in each lane.
    #[inline(always)]
    fn close(_: Self::Lanes, sum: Ints<Self>, _start: u32) -> Ints<Self> {
        sum
    }

    /// Sub-scales, as `add_scaled` wants them.
    #[inline(always)]
    fn multiplier(lanes: Self::Lanes, scales: &[i8; LANES]) -> Ints<Self> {
        lanes.load_i8(scales)
    }

    /// Adds the span's dot product, times a sub-scale, to `total`.
    #[inline(always)]
    fn add_scaled(
        lanes: Self::Lanes,
        total: Ints<Self>,
        sum: Ints<Self>,
        multiplier: Ints<Self>,
    ) -> Ints<Self> {
        lanes.pin_ints(lanes.add_ints(total, lanes.mul_ints(sum, multiplier)))
    }

    /// Adds the two products of each lane's halves to `total`.
    #[inline(always)]
    fn add_dot_halves(
        lanes: Self::Lanes,
        total: Ints<Self>,
        a: Ints<Self>,
        b: Ints<Self>,
    ) -> Ints<Self> {
        lanes.pin_ints(lanes.add_ints(total, lanes.pin_ints(lanes.dot_halves(a, b))))
    }
}

/// `vpdpbusd`, for codes of up to `WIDTH` bits. With four or fewer, or centred levels of five, a unit's sum fits in 16 bits, so
/// one `vpdpwssd` scales and adds it.
pub(crate) struct Quads<L, const WIDTH: usize = 8>(PhantomData<L>);

impl<L: Vnni, const WIDTH: usize> Dot for Quads<L, WIDTH> {
    type Lanes = L;

    const WIDTH: usize = WIDTH;
    const SPAN: usize = if WIDTH <= 5 { 1 } else { 16 };

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        lanes.add_dot_bytes(sum, weights, x)
    }

    #[inline(always)]
    fn multiplier(lanes: L, scales: &[i8; LANES]) -> L::Ints {
        let scales = lanes.load_i8(scales);
        if WIDTH <= 5 { lanes.bits(scales, 0, 0xffff) } else { scales }
    }

    #[inline(always)]
    fn add_scaled(lanes: L, total: L::Ints, sum: L::Ints, multiplier: L::Ints) -> L::Ints {
        if const { WIDTH <= 5 } {
            lanes.add_dot_halves(total, sum, multiplier)
        } else {
            lanes.pin_ints(lanes.add_ints(total, lanes.mul_ints(sum, multiplier)))
        }
    }

    #[inline(always)]
    fn add_dot_halves(lanes: L, total: L::Ints, a: L::Ints, b: L::Ints) -> L::Ints {
        lanes.add_dot_halves(total, a, b)
    }
}

/// `vpmaddubsw`, summed in 16 bits. Each half of a lane takes half of a span's products.
pub(crate) struct Halves<L, const WIDTH: usize>(PhantomData<L>);

impl<L: Products, const WIDTH: usize> Dot for Halves<L, WIDTH> {
    type Lanes = L;

    const WIDTH: usize = WIDTH;
    const SPAN: usize = i16::MAX as usize / (UNIT_LEN / 2 * ((1 << WIDTH) - 1) * LARGEST);
    const OPENS_CENTRED: bool = false;

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        lanes.pin_ints(lanes.add_halves(sum, lanes.pin_ints(lanes.dot_byte_pairs(weights, x))))
    }

    #[inline(always)]
    fn close(lanes: L, sum: L::Ints, start: u32) -> L::Ints {
        let dot = lanes.pin_ints(lanes.dot_halves(sum, lanes.splat(0x0001_0001)));
        lanes.pin_ints(lanes.add_ints(dot, lanes.splat(start)))
    }

    #[inline(always)]
    fn multiplier(lanes: L, scales: &[i8; LANES]) -> L::Ints {
        lanes.load_halves(scales)
    }

    #[inline(always)]
    fn add_scaled(lanes: L, total: L::Ints, sum: L::Ints, multiplier: L::Ints) -> L::Ints {
        Self::add_dot_halves(lanes, total, sum, multiplier)
    }
}

/// The same for spans twice as long, of codes that have a centre.
///
/// Each half of a lane starts from the centre's term for its own activations. It may wrap on the
/// way, but it ends as a sum of products of *centred* codes. The lowest code times −128 can take
/// that sum to 32,768, which does not fit, so it is the negated sum that is kept.
pub(crate) struct CentredHalves<L, const WIDTH: usize>(PhantomData<L>);

impl<L: Products, const WIDTH: usize> Dot for CentredHalves<L, WIDTH> {
    type Lanes = L;

    const WIDTH: usize = WIDTH;
    const SPAN: usize = (1 << 15) / (UNIT_LEN / 2 * (1 << (WIDTH - 1)) * LARGEST);
    const NEGATES: bool = true;

    #[inline(always)]
    fn start([a, b, c, d]: [i32; 4], centre: i32) -> u32 {
        bytemuck::must_cast([(centre * (a + b)) as i16, (centre * (c + d)) as i16])
    }

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        lanes.pin_ints(lanes.sub_halves(sum, lanes.pin_ints(lanes.dot_byte_pairs(weights, x))))
    }

    #[inline(always)]
    fn close(lanes: L, sum: L::Ints, _: u32) -> L::Ints {
        lanes.pin_ints(lanes.dot_halves(sum, lanes.splat(u32::MAX)))
    }

    #[inline(always)]
    fn multiplier(lanes: L, scales: &[i8; LANES]) -> L::Ints {
        lanes.load_halves(scales)
    }

    #[inline(always)]
    fn add_scaled(lanes: L, total: L::Ints, sum: L::Ints, multiplier: L::Ints) -> L::Ints {
        Self::add_dot_halves(lanes, total, sum, multiplier)
    }
}

/// `vpmaddubsw`, widened at each step. Codes of up to seven bits cannot saturate it.
pub(crate) struct Pairs<L>(PhantomData<L>);

impl<L: Products> Dot for Pairs<L> {
    type Lanes = L;

    const WIDTH: usize = 7;

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        let (pairs, ones) = (lanes.dot_byte_pairs(weights, x), lanes.splat(0x0001_0001));
        if const { matches!(L::BACKEND, Backend::Avx2) } {
            Self::add_dot_halves(lanes, sum, lanes.pin_ints(pairs), ones)
        } else {
            // With more pins the compiler finds this larger tile too long to unroll, and spills it.
            lanes.pin_ints(lanes.add_ints(sum, lanes.dot_halves(pairs, ones)))
        }
    }
}

/// For levels of eight bits, which are looked up as signed bytes. Each takes the sign of its
/// activation, so that `vpmaddubsw` cannot saturate. A code of eight bits could be −128, which has
/// no opposite.
pub(crate) struct Signed<L>(PhantomData<L>);

impl<L: Products> Dot for Signed<L> {
    type Lanes = L;

    const HIDES_UNPACKING: bool = true;

    #[inline(always)]
    fn levels(levels: Levels) -> Levels {
        (u128::from_ne_bytes(levels) ^ u128::from_ne_bytes([0x80; 16])).to_ne_bytes()
    }

    #[inline(always)]
    fn start(_: [i32; 4], _: i32) -> u32 {
        0
    }

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        Self::add_dot_halves(
            lanes,
            sum,
            lanes.dot_signed_pairs(weights, x),
            lanes.splat(0x0001_0001),
        )
    }
}

/// Codes and activations both widened to 16 bits, where `vpmaddubsw` would saturate.
///
/// A quad gives two operands: codes 0 and 2, then codes 1 and 3.
pub(crate) struct Words<L>(PhantomData<L>);

impl<L: Products> Dot for Words<L> {
    type Lanes = L;

    const PARTS: usize = 2;

    #[inline(always)]
    fn operand(lanes: L, quad: L::Ints, part: usize) -> L::Ints {
        if part == 0 { lanes.bits(quad, 0, 0x00ff_00ff) } else { lanes.odd_bytes(quad) }
    }

    #[inline(always)]
    fn store_codes(lanes: L, codes: L::Ints, words: &mut [u32]) {
        words.copy_from_slice(&lanes.to_halves(codes));
    }

    #[inline(always)]
    fn store_unsigned(lanes: L, codes: L::Ints, words: &mut [u32]) {
        Self::store_codes(lanes, lanes.add_ints(codes, lanes.splat(128)), words);
    }

    #[inline(always)]
    fn step(lanes: L, sum: L::Ints, weights: L::Ints, x: L::Ints) -> L::Ints {
        Self::add_dot_halves(lanes, sum, weights, x)
    }
}
