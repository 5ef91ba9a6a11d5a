//! What an instruction set must provide to run the kernel bodies.

use half::{bf16, f16};

use crate::Backend;
use crate::kernels::{Cpu, Features};
use crate::quant::{Layout, Line, PANEL_COLUMNS};

/// Lanes in a vector: one for each column of a panel.
pub(crate) const LANES: usize = PANEL_COLUMNS;

/// Operations on sixteen 32-bit lanes. A value of the type proves that the CPU has them.
pub(crate) trait Lanes: Copy {
    type Ints: Copy;
    type Floats: Copy;

    const BACKEND: Backend;
    const NEEDS: Features;
    /// Vectors of integer sums that fit in registers while weights are unpacked there.
    const TILE_VECTORS: usize;
    /// The size of the prefill kernel's unpacked weights, which must stay in L1.
    const UNPACKED_LINES: usize;

    /// Panics if `cpu` lacks [`Self::NEEDS`], which selection rules out.
    fn new(cpu: Cpu) -> Self;

    /// Runs `body`, which must be `#[inline(always)]`, compiled for this instruction set.
    fn enter(self, body: impl FnOnce());

    /// Asks for the line at `address`, which need not be valid, ahead of its use.
    fn prefetch(self, address: *const Line);

    fn load(self, line: &Line) -> Self::Ints;
    fn store(self, ints: Self::Ints, line: &mut Line);
    fn splat(self, word: u32) -> Self::Ints;
    /// The low four bits of every byte.
    fn low_nibbles(self, bytes: Self::Ints) -> Self::Ints;
    /// The high four bits of every byte, moved down.
    fn high_nibbles(self, bytes: Self::Ints) -> Self::Ints;
    /// The same bits, as floats.
    fn as_floats(self, ints: Self::Ints) -> Self::Floats;

    fn load_f32(self, values: &[f32; LANES]) -> Self::Floats;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Floats;
    fn load_bf16(self, values: &[bf16; LANES]) -> Self::Floats;
    fn store_f32(self, floats: Self::Floats, out: &mut [f32; LANES]);
    fn store_f16(self, floats: Self::Floats, out: &mut [f16; LANES]);
    fn splat_f32(self, value: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a · b + c`, rounded once.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;

    /// The largest absolute value of a block, where NaN counts as larger than infinity.
    fn largest_magnitude(self, block: [Self::Floats; 2]) -> f32;
    /// Rounds values within the range of i32 to nearest even.
    fn round(self, floats: Self::Floats) -> Self::Ints;
    /// The sum of a block of values within the range of i8.
    fn sum(self, block: [Self::Ints; 2]) -> i32;
    /// Stores a block of values within the range of i8 as bytes, in order.
    fn store_bytes(self, block: [Self::Ints; 2], out: &mut [u32; 8]);
}

pub(super) type Ints<D> = <<D as Dot>::Lanes as Lanes>::Ints;
pub(super) type Floats<D> = <<D as Dot>::Lanes as Lanes>::Floats;

/// One way to take a block's exact integer dot product, for one layout on one instruction set.
///
/// A block is [`STEPS`](Self::STEPS) steps. Each multiplies an *operand* of weights by one 32-bit
/// word of activations, repeated in every lane.
pub(crate) trait Dot {
    type Lanes: Lanes;

    const LAYOUT: Layout;
    /// Operands that one packed line yields.
    const PARTS: usize;
    const STEPS: usize = Self::LAYOUT.code_lines() * Self::PARTS;

    fn operand(lanes: Self::Lanes, line: Ints<Self>, part: usize) -> Ints<Self>;

    /// Stores a block of activation codes as one word for each step.
    fn store_codes(lanes: Self::Lanes, codes: [Ints<Self>; 2], words: &mut [u32]);

    /// The first step. Either it or [`end`](Self::end) adds `start`.
    fn begin(lanes: Self::Lanes, start: u32, weights: Ints<Self>, x: Ints<Self>) -> Ints<Self>;

    fn step(lanes: Self::Lanes, sum: Ints<Self>, weights: Ints<Self>, x: Ints<Self>) -> Ints<Self>;

    /// `start` plus the dot product of the codes, in each lane.
    fn end(lanes: Self::Lanes, sum: Ints<Self>, start: u32) -> Ints<Self>;
}
