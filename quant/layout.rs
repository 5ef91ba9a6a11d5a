//! The packed layouts: one copy of the weights that every back end reads.
//!
//! Sixteen output columns (rows of W) make a *panel*, and the last panel is padded with zero
//! bytes. A panel holds its blocks in K order. A block's codes fill 64-byte *lines*, in which
//! each column owns one 32-bit lane:
//!
//! ```text
//! line            | column 0    | column 1    | … | column 15   |
//! 8-bit lane      | k0 k1 k2 k3 |                  8 lines a block
//! 4-bit lane, low | k0 k1 k2 k3 |                  4 lines a block
//!            high | k4 k5 k6 k7 |
//! ```
//!
//! Sixteen f16 scales fill half a line. Offsets take the other half; without them, two blocks
//! share the line, so that codes stay aligned and nothing is wasted:
//!
//! ```text
//! with offsets    | scales 0, offsets 0 | codes 0 | scales 1, offsets 1 | codes 1 | …
//! without         | scales 0, scales 1  | codes 0 | codes 1 | scales 2, scales 3 | …
//! ```

use std::ops::Range;

use bytemuck::{Pod, Zeroable, must_cast_mut, must_cast_ref};
use half::f16;

use super::{BLOCK_LEN, Block};

/// Output columns in a panel: the 32-bit lanes of a line.
pub(crate) const PANEL_COLUMNS: usize = 16;

pub(crate) const LINE_BYTES: usize = size_of::<Line>();

/// A cache line: one AVX-512 register, or two of AVX2's.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [[u8; 4]; PANEL_COLUMNS]);

/// One f16 for each column of a panel.
type Halves = [f16; PANEL_COLUMNS];

/// How codes are stored and what they mean. Formats that agree on this share kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The width of a code. Codes are unsigned.
    pub bits: usize,
    /// The code that stands for zero.
    pub zero: i32,
    /// Whether each block adds an offset of its own.
    pub has_offset: bool,
}

/// Where one block lies in its panel.
struct Place {
    header_line: usize,
    scales_half: usize,
    code_lines: Range<usize>,
}

/// One block of all the columns of a panel.
#[derive(Clone, Copy)]
pub(crate) struct PanelBlock<'a> {
    pub codes: &'a [Line],
    pub scales: &'a Halves,
    /// Meaningless where the layout has no offsets.
    pub offsets: &'a Halves,
}

/// A [`PanelBlock`] that is being filled.
pub(super) struct PanelBlockMut<'a> {
    layout: Layout,
    codes: &'a mut [Line],
    header: &'a mut [Halves; 2],
    scales_half: usize,
}

impl Layout {
    pub const CENTRED_4: Self = Self { bits: 4, zero: 8, has_offset: false };
    pub const OFFSET_4: Self = Self { bits: 4, zero: 0, has_offset: true };
    pub const CENTRED_8: Self = Self { bits: 8, zero: 128, has_offset: false };

    /// Lines of codes in one block.
    pub const fn code_lines(self) -> usize {
        BLOCK_LEN * PANEL_COLUMNS * self.bits / 8 / LINE_BYTES
    }

    const fn blocks_per_header(self) -> usize {
        if self.has_offset { 1 } else { 2 }
    }

    /// Lines that the first `blocks` blocks of a panel take.
    #[inline(always)]
    pub const fn lines(self, blocks: usize) -> usize {
        blocks * self.code_lines() + blocks.div_ceil(self.blocks_per_header())
    }

    #[inline(always)]
    fn place(self, index: usize) -> Place {
        let scales_half = index % self.blocks_per_header();
        let header_line = self.lines(index - scales_half);
        let first = header_line + 1 + scales_half * self.code_lines();
        Place { header_line, scales_half, code_lines: first..first + self.code_lines() }
    }

    #[inline(always)]
    pub fn block(self, panel: &[Line], index: usize) -> PanelBlock<'_> {
        let place = self.place(index);
        let codes = &panel[place.code_lines];
        let header: &[Halves; 2] = must_cast_ref(&panel[place.header_line]);
        PanelBlock { codes, scales: &header[place.scales_half], offsets: &header[1] }
    }

    #[inline(always)]
    pub(super) fn block_mut(self, panel: &mut [Line], index: usize) -> PanelBlockMut<'_> {
        let place = self.place(index);
        let (before, codes) = panel.split_at_mut(place.code_lines.start);
        PanelBlockMut {
            layout: self,
            codes: &mut codes[..self.code_lines()],
            header: must_cast_mut(&mut before[place.header_line]),
            scales_half: place.scales_half,
        }
    }
}

impl PanelBlockMut<'_> {
    #[inline(always)]
    pub fn write(&mut self, column: usize, block: &Block) {
        let quads = block.codes.as_chunks::<4>().0;
        let quad = |index: usize| u32::from_le_bytes(quads[index]);
        for (index, line) in self.codes.iter_mut().enumerate() {
            line.0[column] = match self.layout.bits {
                4 => (quad(2 * index) | quad(2 * index + 1) << 4).to_le_bytes(),
                _ => quads[index],
            };
        }
        self.header[self.scales_half][column] = block.scale;
        if self.layout.has_offset {
            self.header[1][column] = block.offset;
        }
    }
}

/// Consecutive panels of a packed matrix.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a> {
    pub layout: Layout,
    /// Blocks along K.
    pub blocks: usize,
    /// Output columns, without the padding.
    pub columns: usize,
    pub lines: &'a [Line],
}

impl<'a> Panels<'a> {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.columns.div_ceil(PANEL_COLUMNS)
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &'a [Line] {
        let length = self.layout.lines(self.blocks);
        &self.lines[index * length..][..length]
    }

    /// The panels that hold `columns`, which must start at the edge of one.
    pub fn slice(&self, columns: Range<usize>) -> Self {
        debug_assert!(columns.start.is_multiple_of(PANEL_COLUMNS) && columns.end <= self.columns);
        let length = self.layout.lines(self.blocks);
        let (first, end) = (columns.start / PANEL_COLUMNS, columns.end.div_ceil(PANEL_COLUMNS));
        Self { columns: columns.len(), lines: &self.lines[first * length..end * length], ..*self }
    }

    /// Reads one block of one column back.
    pub fn read(&self, column: usize, index: usize) -> Block {
        let stored = self.layout.block(self.panel(column / PANEL_COLUMNS), index);
        let lane = column % PANEL_COLUMNS;
        let mut codes = [0; BLOCK_LEN];
        let quads = codes.as_chunks_mut::<4>().0;
        for (index, line) in stored.codes.iter().enumerate() {
            if self.layout.bits == 4 {
                quads[2 * index] = line.0[lane].map(|byte| byte & 0x0f);
                quads[2 * index + 1] = line.0[lane].map(|byte| byte >> 4);
            } else {
                quads[index] = line.0[lane];
            }
        }
        let offset = if self.layout.has_offset { stored.offsets[lane] } else { f16::ZERO };
        Block { codes, scale: stored.scales[lane], offset }
    }
}
