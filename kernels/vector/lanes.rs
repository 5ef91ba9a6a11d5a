//! What an instruction set must provide to run the kernel bodies.

use bytemuck::{must_cast_mut, must_cast_ref};
use half::{bf16, f16};

use crate::kernels::{Cpu, Expand};
use crate::quant::{Levels, Line, PANEL_COLUMNS, Table};
use crate::types::{Backend, Features};

/// Lanes in a vector: one for each column of a panel.
pub(crate) const LANES: usize = PANEL_COLUMNS;

/// Operations on sixteen 32-bit lanes. A value of the type proves that the CPU has them.
pub(crate) trait Lanes: Copy {
    type Ints: Copy;
    type Floats: Copy;
    /// Sixteen floats, ready for [`look_up`](Self::look_up).
    type Table;

    const BACKEND: Backend;
    const NEEDS: Features;
    /// How many vectors its registers hold.
    const REGISTERS: usize;
    /// It needs no extension that the other kernels do, so a back end's lanes share one or two.
    const EXPAND: Expand;

    /// Panics if `cpu` lacks [`Self::NEEDS`], which selection rules out.
    fn new(cpu: Cpu) -> Self;

    /// Runs `body`, which must be `#[inline(always)]`, compiled for this instruction set.
    fn enter(self, body: impl FnOnce());

    /// These ask for the line at `address`, which need not be valid, ahead of its use.
    fn prefetch_l1(self, address: *const Line);
    fn prefetch_l2(self, address: *const Line);

    fn load(self, line: &Line) -> Self::Ints;
    fn store(self, ints: Self::Ints, line: &mut Line);
    fn splat(self, word: u32) -> Self::Ints;
    /// Each lane, moved down by `shift` and masked.
    fn bits(self, ints: Self::Ints, shift: u32, mask: u32) -> Self::Ints;
    /// Each lane, moved up by `shift` and masked.
    fn bits_up(self, ints: Self::Ints, shift: u32, mask: u32) -> Self::Ints;
    /// `sum`, with the bits flipped that each lane has in `mask` once it is rotated upwards.
    fn xor_rotated(self, sum: Self::Ints, ints: Self::Ints, by: u32, mask: u32) -> Self::Ints;
    /// The level for each byte, which must be below 16.
    fn look_up_bytes(self, levels: Levels, indices: Self::Ints) -> Self::Ints;
    fn load_i8(self, values: &[i8; LANES]) -> Self::Ints;
    /// Each lane's two values, as its 16-bit halves.
    fn load_pairs(self, values: &[[u8; 2]; LANES]) -> Self::Ints;
    /// These two wrap.
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn mul_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// The same bits, as floats.
    fn as_floats(self, ints: Self::Ints) -> Self::Floats;
    /// The same numbers, as floats.
    fn convert(self, ints: Self::Ints) -> Self::Floats;

    // `position` is a constant, and counts along K within a packed lane.
    fn nibble_as_float(self, line: Self::Ints, position: usize) -> Self::Floats;
    fn byte_as_float(self, line: Self::Ints, position: usize) -> Self::Floats;
    fn bf16_as_float(self, line: Self::Ints, position: usize) -> Self::Floats;
    /// Of a line of FP8, and less by [`IN_F16`](crate::quant::e4m3::IN_F16).
    fn e4m3_as_float(self, line: Self::Ints, position: usize) -> Self::Floats;
    fn table(self, values: &Table) -> Self::Table;
    /// The table's entry for each lane's nibble.
    fn look_up(self, table: &Self::Table, line: Self::Ints, position: usize) -> Self::Floats;

    fn load_u8(self, values: &[u8; LANES]) -> Self::Floats;
    fn load_f32(self, values: &[f32; LANES]) -> Self::Floats;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Floats;
    fn load_bf16(self, values: &[bf16; LANES]) -> Self::Floats;
    fn store_f32(self, floats: Self::Floats, out: &mut [f32; LANES]);
    fn store_f16(self, floats: Self::Floats, out: &mut [f16; LANES]);
    fn splat_f32(self, value: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a · b + c`, rounded once.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// `a` if it is less, and otherwise `b`.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a` if it is greater, and otherwise `b`.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// The same floats. The compiler keeps calls of this in the order written, where it would
    /// otherwise finish one sum at a time and spill what the others still need.
    fn pin(self, floats: Self::Floats) -> Self::Floats;

    /// The larger of `bits` and the bits of each absolute value, so NaN counts above infinity.
    fn max_magnitudes(self, bits: Self::Ints, floats: Self::Floats) -> Self::Ints;
    /// The largest lane of each of four [`max_magnitudes`](Self::max_magnitudes).
    fn largest(self, bits: [Self::Ints; 4]) -> [f32; 4];
    /// Rounds values within the range of i32 to nearest even.
    fn round(self, floats: Self::Floats) -> Self::Ints;
    /// For each `i`, the sum of lanes `i`, `i + 4`, `i + 8` and `i + 12`. It wraps.
    fn sum_quads(self, ints: Self::Ints) -> [i32; 4];
    /// Values within the range of i8 as bytes, in order.
    fn to_bytes(self, ints: Self::Ints) -> [u32; 4];

    /// The sum of each vector's lanes. The upper half is added to the lower, until one lane is left.
    fn sum_four(self, floats: [Self::Floats; 4]) -> [f32; 4];
    /// A bit for each lane in which `a` equals `b`.
    fn equal_lanes(self, a: Self::Floats, b: Self::Floats) -> u16;
    /// `equal` in those lanes, and `other` in the rest.
    fn select_equal(
        self,
        a: Self::Floats,
        b: Self::Floats,
        equal: Self::Floats,
        other: Self::Floats,
    ) -> Self::Floats;
    /// Swaps lane `i` of line `j` with lane `j` of line `i`.
    fn transpose(self, lines: &mut [Line; LANES]);

    /// A NaN gives `lowest`.
    #[inline(always)]
    fn clamp(self, floats: Self::Floats, lowest: f32, highest: f32) -> Self::Floats {
        self.min(self.max(floats, self.splat_f32(lowest)), self.splat_f32(highest))
    }

    #[inline(always)]
    fn load_line(self, line: &Line) -> Self::Floats {
        self.load_f32(must_cast_ref(line))
    }

    #[inline(always)]
    fn store_line(self, floats: Self::Floats, line: &mut Line) {
        self.store_f32(floats, must_cast_mut(line));
    }
}
