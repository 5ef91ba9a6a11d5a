//! The integer arithmetic that dot products are made of. A lane's *halves* are its two i16.

use crate::kernels::vector::{LANES, Lanes};

/// The operand of `vpshufb` that puts byte `i` of sixteen in all of lane `i`.
#[cfg(target_arch = "x86_64")]
pub(crate) const SPREAD: [u32; LANES] = {
    let (mut indices, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        indices[lane] = lane as u32 * 0x0101_0101;
        lane += 1;
    }
    indices
};

/// The immediate of a shuffle that gives the order 0, 2, 1, 3.
#[cfg(target_arch = "x86_64")]
pub(crate) const SWAP_MIDDLE: i32 = 0b11_01_10_00;

/// What AVX2 and AVX-512 both have. All of it wraps.
pub(crate) trait Products: Lanes {
    /// In each half, the sum of the two products of its bytes. That must fit.
    fn dot_byte_pairs(self, unsigned: Self::Ints, signed: Self::Ints) -> Self::Ints;
    /// The same for two signed operands. No byte of `a` may be −128.
    fn dot_signed_pairs(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// In each lane, the sum of the two products of its halves.
    fn dot_halves(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn add_halves(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn sub_halves(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `a · b + c` in each half.
    fn mul_add_halves(self, a: Self::Ints, b: Self::Ints, c: Self::Ints) -> Self::Ints;
    /// The high byte of each half, moved down.
    fn odd_bytes(self, ints: Self::Ints) -> Self::Ints;
    /// Each value in both halves of its lane.
    fn load_halves(self, values: &[i8; LANES]) -> Self::Ints;
    /// Values within the range of i16 as halves. Each four are in the order 0, 2, 1, 3.
    fn to_halves(self, ints: Self::Ints) -> [u32; 8];
    /// As [`Lanes::pin`].
    fn pin_ints(self, ints: Self::Ints) -> Self::Ints;
}

/// Lanes that have AVX-512 VNNI or AVX-VNNI. It wraps, and keeps its order as [`Lanes::pin`] does.
pub(crate) trait Vnni: Products {
    /// Adds to each lane of `sum` the four products of that lane's bytes.
    fn add_dot_bytes(self, sum: Self::Ints, unsigned: Self::Ints, signed: Self::Ints)
    -> Self::Ints;
    /// Adds [`dot_halves`](Products::dot_halves) to `sum`.
    fn add_dot_halves(self, sum: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
}
