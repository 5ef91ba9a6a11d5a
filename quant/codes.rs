//! What is stored for each weight, and where its bits lie in a column's lanes.
//!
//! Four consecutive codes are a *quad*: one for each byte of a lane. Eight quads are a *run*, which
//! takes as many lines as a code has bits. Every byte of a lane is filled alike. Here a digit is
//! the quad that a bit belongs to, and each line's highest bit comes first:
//!
//! ```text
//! 1 bit  | 76543210 |
//! 2 bits | 33221100 | 77665544 |
//! 3 bits | 66111000 | 77333222 | 76555444 |
//! 4 bits | 11110000 | 33332222 | 55554444 | 77776666 |
//! 5 bits | 55500000 | 66611111 | 77722222 | 75533333 | 76644444 |
//! 6 bits | 33000000 | 33111111 | 33222222 | 77444444 | 77555555 | 77666666 |
//! ```
//!
//! Most quads are whole in one line, so they take fewer instructions than ggml's planes would.

use super::Line;

pub(crate) const RUN_QUADS: usize = 8;
pub(crate) const RUN_LEN: usize = 4 * RUN_QUADS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codes {
    /// A bit that chooses between the [`Levels`] 0 and 2.
    Signs,
    // Unsigned integers.
    TwoBits,
    ThreeBits,
    Nibbles,
    FiveBits,
    SixBits,
    Bytes,
    /// A four-bit index into [`Levels`] of five bits.
    NarrowLevels,
    /// The same with levels of seven bits, which most codebooks expand to.
    MediumLevels,
    /// The same with levels of eight bits.
    WideLevels,
    /// A four-bit index into a table of floats.
    Indices,
    E4m3,
    Bf16,
    F16,
    F32,
}

/// The unsigned integer that each index stands for.
pub(crate) type Levels = [u8; 16];

/// Some bits of a quad: `(byte >> shift) & mask`, for each byte of a lane in `line`.
#[derive(Clone, Copy)]
pub(crate) struct Bits {
    pub line: usize,
    pub shift: u32,
    /// The same in each byte. Zero if the quad has fewer parts.
    pub mask: u32,
}

impl Codes {
    /// The bits that are stored.
    #[inline(always)]
    pub const fn bits(self) -> usize {
        match self {
            Self::Signs => 1,
            Self::TwoBits => 2,
            Self::ThreeBits => 3,
            Self::Nibbles | Self::Indices => 4,
            Self::NarrowLevels | Self::MediumLevels | Self::WideLevels => 4,
            Self::FiveBits => 5,
            Self::SixBits => 6,
            Self::Bytes | Self::E4m3 => 8,
            Self::Bf16 | Self::F16 => 16,
            Self::F32 => 32,
        }
    }

    /// The bits of an integer, once any level has been looked up.
    #[inline(always)]
    pub const fn width(self) -> usize {
        match self {
            Self::Signs => 2,
            Self::NarrowLevels => 5,
            Self::MediumLevels => 7,
            Self::WideLevels => 8,
            _ => self.bits(),
        }
    }

    /// The integer that stands for zero, unless a block says otherwise. Two bits count from 1, as
    /// ternary weights do.
    #[inline(always)]
    pub const fn middle(self) -> i32 {
        if self.width() == 2 { 1 } else { 1 << (self.width() - 1) }
    }

    /// Whole values along K in one line.
    #[inline(always)]
    pub const fn per_line(self) -> usize {
        32 / self.bits()
    }

    #[inline(always)]
    pub const fn are_levels(self) -> bool {
        matches!(self, Self::Signs | Self::NarrowLevels | Self::MediumLevels | Self::WideLevels)
    }

    #[inline(always)]
    pub const fn are_integers(self) -> bool {
        self.bits() <= 8 && !matches!(self, Self::Indices | Self::E4m3)
    }

    /// Where quad number `quad` of a run is. Its parts do not overlap.
    #[inline(always)]
    pub const fn parts(self, quad: usize) -> [Bits; 3] {
        const fn at(line: usize, shift: usize, mask: u8) -> Bits {
            Bits { line, shift: shift as u32, mask: u32::from_ne_bytes([mask; 4]) }
        }
        const NONE: Bits = at(0, 0, 0);
        match (self.bits(), quad) {
            (1, _) => [at(0, quad, 1), NONE, NONE],
            (2, _) => [at(quad / 4, quad % 4 * 2, 0b11), NONE, NONE],
            (3, ..6) => [at(quad / 2, quad % 2 * 3, 0b111), NONE, NONE],
            (3, _) => [at(quad - 6, 5, 0b110), at(2, quad, 1), NONE],
            (4, _) => [at(quad / 2, quad % 2 * 4, 0b1111), NONE, NONE],
            (5, ..5) => [at(quad, 0, 0b1_1111), NONE, NONE],
            (5, 5 | 6) => [at(quad - 5, 3, 0b1_1100), at(quad - 2, 5, 0b11), NONE],
            (5, _) => [at(2, 3, 0b1_1100), at(3, 6, 0b10), at(4, 7, 1)],
            (6, 3 | 7) => {
                let first = quad / 4 * 3;
                [at(first, 2, 0b11_0000), at(first + 1, 4, 0b1100), at(first + 2, 6, 0b11)]
            }
            (6, _) => [at(quad - quad / 4, 0, 0b11_1111), NONE, NONE],
            _ => [at(quad, 0, u8::MAX), NONE, NONE],
        }
    }

    /// Writes a run of one column's codes to its `lines`.
    #[inline(always)]
    pub(super) fn write_run(self, run: &[u8; RUN_LEN], column: usize, lines: &mut [Line]) {
        let mut lanes = [0; u8::BITS as usize];
        for (quad, &word) in run.as_chunks().0.iter().enumerate() {
            for part in self.parts(quad) {
                lanes[part.line] |= (u32::from_le_bytes(word) & part.mask) << part.shift;
            }
        }
        for (line, lane) in lines.iter_mut().zip(lanes) {
            line.0[column] = lane.to_le_bytes();
        }
    }

    /// The codes of quad number `quad` of one column, from the `lines` of its run.
    #[inline(always)]
    pub(super) fn read_quad(self, lines: &[Line], column: usize, quad: usize) -> [u8; 4] {
        let read =
            |part: Bits| u32::from_le_bytes(lines[part.line].0[column]) >> part.shift & part.mask;
        self.parts(quad).map(read).into_iter().sum::<u32>().to_le_bytes()
    }
}
