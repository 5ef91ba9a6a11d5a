//! What an instruction set must provide for integer codes of one width.

use super::Ints;
use crate::kernels::vector::Lanes;
use crate::quant::{Codes, MAX_BLOCK_LEN, UNIT_LEN};

/// One way to take an exact integer dot product.
///
/// A unit is [`STEPS`](Self::STEPS) steps. Each multiplies an *operand* of weights by one 32-bit
/// word of activations, repeated in every lane. A *span* is the units between
/// [`open`](Self::open) and [`close`](Self::close).
pub(crate) trait Dot {
    type Lanes: Lanes;

    const CODES: Codes;
    /// Operands that one packed line yields.
    const PARTS: usize;
    /// The most units in a span: half of the longest block, or more.
    const SPAN: usize = MAX_BLOCK_LEN / UNIT_LEN;

    /// Packed lines in a unit.
    const LINES: usize = UNIT_LEN / Self::CODES.per_line();
    const STEPS: usize = Self::LINES * Self::PARTS;

    fn operand(lanes: Self::Lanes, line: Ints<Self>, part: usize) -> Ints<Self>;

    /// Stores a unit of activation codes as one word for each step.
    fn store_codes(lanes: Self::Lanes, codes: Ints<Self>, words: &mut [u32]);

    /// The word that takes `centre` off every weight of a span. `sums[i]` is the sum of the
    /// span's activation codes at places 4n + i.
    #[inline(always)]
    fn start(sums: [i32; 4], centre: i32) -> u32 {
        (-centre * sums.iter().sum::<i32>()) as u32
    }

    /// Either this or [`close`](Self::close) takes `start` into account.
    fn open(lanes: Self::Lanes, start: u32) -> Ints<Self>;

    fn step(lanes: Self::Lanes, sum: Ints<Self>, weights: Ints<Self>, x: Ints<Self>) -> Ints<Self>;

    /// The span's dot product, in each lane.
    fn close(lanes: Self::Lanes, sum: Ints<Self>, start: u32) -> Ints<Self>;
}
