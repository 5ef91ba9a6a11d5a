//! The packed layouts: one copy of the weights that every back end reads.
//!
//! Sixteen output columns (rows of W) make a *panel*, and the last panel is padded with zero
//! bytes. A panel holds its blocks in K order. A block's codes fill 64-byte *lines*, in which
//! each column owns one 32-bit lane:
//!
//! ```text
//! line            | column 0    | column 1    | … | column 15   |
//! 4-bit lane, low | k0 k1 k2 k3 |
//!            high | k4 k5 k6 k7 |
//! 8-bit lane      | k0 k1 k2 k3 |
//! bf16 lane       | k0    k1    |
//! ```
//!
//! f16 has no lanes, because it is widened half a line at a time: k0 of every column, then k1.
//!
//! A block's *header* is its sixteen scales, then its sixteen zero points or offsets if it has
//! any. One, two or four blocks pool their headers, whichever first fills whole lines, so that
//! codes stay aligned and nothing is wasted:
//!
//! ```text
//! f16 scales, offsets | scales 0, offsets 0 | codes 0 | scales 1, offsets 1 | codes 1 | …
//! f16 scales alone    | scales 0, scales 1  | codes 0 | codes 1 | scales 2, scales 3 | …
//! ```

use bytemuck::{Pod, Zeroable, must_cast_slice, must_cast_slice_mut};

use super::header::{Header, QUARTERS, ScaleType, Shift};

/// Output columns in a panel: the 32-bit lanes of a line.
pub(crate) const PANEL_COLUMNS: usize = 16;

pub(crate) const LINE_BYTES: usize = size_of::<Line>();

/// A block is a whole number of *units* of this many values along K.
pub(crate) const UNIT_LEN: usize = 16;

/// Activations are quantized block by block, and lose too much accuracy in longer ones.
pub(crate) const MAX_BLOCK_LEN: usize = 128;

/// A cache line: one AVX-512 register, or two of AVX2's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [[u8; 4]; PANEL_COLUMNS]);

/// What is stored for each weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codes {
    /// An unsigned integer of four bits.
    Nibbles,
    /// An unsigned integer of eight bits.
    Bytes,
    /// A four-bit index into a table of floats.
    Indices,
    Bf16,
    F16,
}

impl Codes {
    #[inline(always)]
    pub const fn bits(self) -> usize {
        match self {
            Self::Nibbles | Self::Indices => 4,
            Self::Bytes => 8,
            Self::Bf16 | Self::F16 => 16,
        }
    }

    /// Values along K in one line.
    #[inline(always)]
    pub const fn per_line(self) -> usize {
        32 / self.bits()
    }

    #[inline(always)]
    pub const fn are_integers(self) -> bool {
        matches!(self, Self::Nibbles | Self::Bytes)
    }
}

/// How codes are stored and what they mean. Formats that agree on this share kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub codes: Codes,
    /// Values along K that share a header: whole units, up to [`MAX_BLOCK_LEN`].
    pub block_len: usize,
    pub scale: ScaleType,
    pub shift: Shift,
    /// Whether `zero · scale` is sure to be exact, so that one multiply-add gives a weight.
    pub folds_zero: bool,
}

/// One block of all the columns of a panel.
#[derive(Clone, Copy)]
pub(crate) struct PanelBlock<'a> {
    pub header: &'a Header,
    pub codes: &'a [Line],
}

impl Layout {
    /// ggml's blocks: 32 codes and an f16 scale.
    pub const fn short(codes: Codes, shift: Shift) -> Self {
        Self { codes, block_len: 32, scale: ScaleType::F16, shift, folds_zero: true }
    }

    /// Floats, with no header.
    pub const fn dense(codes: Codes) -> Self {
        Self { scale: ScaleType::None, ..Self::short(codes, Shift::None) }
    }

    /// The code that integer dot products count from. Without a shift, it is the zero point.
    #[inline(always)]
    pub const fn centre(self) -> i32 {
        match self.shift {
            Shift::Offset => 0,
            _ if self.codes.are_integers() => 1 << (self.codes.bits() - 1),
            _ => 0,
        }
    }

    /// Lines of codes in one block.
    #[inline(always)]
    pub const fn code_lines(self) -> usize {
        self.block_len / self.codes.per_line()
    }

    #[inline(always)]
    pub const fn geometry(self) -> Geometry {
        let header_quarters = self.scale.quarters() + self.shift.quarters();
        let pool_bits = QUARTERS.ilog2().saturating_sub(header_quarters.trailing_zeros());
        let pool_header_lines = (header_quarters << pool_bits) / QUARTERS;
        Geometry { code_lines: self.code_lines(), header_quarters, pool_bits, pool_header_lines }
    }

    /// Lines that the first `blocks` blocks of a panel take.
    #[inline(always)]
    pub const fn lines(self, blocks: usize) -> usize {
        let Geometry { code_lines, pool_bits, pool_header_lines, .. } = self.geometry();
        blocks * code_lines + ((blocks + (1 << pool_bits) - 1) >> pool_bits) * pool_header_lines
    }

    #[inline(always)]
    pub fn place(self, index: usize) -> Place {
        self.geometry().place(index)
    }
}

/// The numbers that find a block. A loop works them out once, where they are not constants.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    code_lines: usize,
    header_quarters: usize,
    /// The logarithm of how many blocks pool their headers.
    pool_bits: u32,
    pool_header_lines: usize,
}

impl Geometry {
    #[inline(always)]
    pub fn place(self, index: usize) -> Place {
        let Self { code_lines, header_quarters, pool_bits, pool_header_lines } = self;
        let (pool, within) = (index >> pool_bits, index & ((1 << pool_bits) - 1));
        let first = index * code_lines + (pool + 1) * pool_header_lines;
        let header_line = first - within * code_lines - pool_header_lines;
        Place { header: header_line * QUARTERS + within * header_quarters, first, code_lines }
    }
}

/// Where a block is, in every panel.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// In quarters of a line.
    header: usize,
    /// The first line of codes.
    first: usize,
    code_lines: usize,
}

impl Place {
    #[inline(always)]
    pub fn of(self, panel: &[Line]) -> PanelBlock<'_> {
        let codes = &panel[self.first..self.first + self.code_lines];
        PanelBlock { codes, header: Header::at(must_cast_slice(panel), self.header) }
    }

    #[inline(always)]
    pub(super) fn codes_mut(self, panel: &mut [Line]) -> &mut [Line] {
        &mut panel[self.first..self.first + self.code_lines]
    }

    #[inline(always)]
    pub(super) fn header_mut(self, panel: &mut [Line]) -> &mut Header {
        Header::at_mut(must_cast_slice_mut(panel), self.header)
    }
}
