//! The packed layouts: one copy of the weights that every back end reads.
//!
//! Sixteen output columns (rows of W) make a *panel*, and the last panel is padded with
//! columns whose results are dropped. A panel holds its blocks in K order. A block's codes fill 64-byte *lines*, in which
//! each column owns one 32-bit lane:
//!
//! ```text
//! line       | column 0    | column 1    | … | column 15   |
//! 8-bit lane | k0 k1 k2 k3 |                                    for narrower codes, see `codes.rs`
//! bf16 lane  | k0    k1    |
//! f32 lane   | k0          |
//! ```
//!
//! f16 has no lanes, because it is widened half a line at a time: k0 of every column, then k1.
//! FP8 lies likewise in pairs: k0 and k1 of every column, then k2 and k3.
//!
//! A block's *header* is its sixteen scales, then its sixteen zero points or offsets if it has
//! any. In a *super-block*, integers follow that multiply these for each of its *sub-blocks*:
//!
//! ```text
//! sub-scales  | sub-block 0: column 0, column 1, … | sub-block 1: … | …        one i8 each
//! sub-offsets | sub-blocks 0 and 1: column 0, column 1, … | 2 and 3: … | …     two u8 each
//! ```
//!
//! Sixteen sub-offsets have four bits each, and sub-blocks 2 and 3 take the high nibbles of 0 and 1.
//!
//! That header is padded to whole lines. Of other blocks, one, two or four pool their headers,
//! whichever first fills whole lines, so that codes stay aligned and nothing is wasted:
//!
//! ```text
//! f16 scales, offsets | scales 0, offsets 0 | codes 0 | scales 1, offsets 1 | codes 1 | …
//! f16 scales alone    | scales 0, scales 1  | codes 0 | codes 1 | scales 2, scales 3 | …
//! ```
//!
//! A few formats would grow too much in any of these, and are kept [compact](super::compact).

use std::ops::Range;

use bytemuck::{Pod, Zeroable, must_cast_slice, must_cast_slice_mut};

use super::e4m3::Factor;
use super::header::{
    Field, Header, OFFSET_QUARTERS, QUARTERS, Quarter, ScaleType, Shift, SubHeader,
};
use super::{Codes, Levels, Line, RUN_LEN};

/// A block is a whole number of *units* of this many values along K.
pub(crate) const UNIT_LEN: usize = 16;

/// Shorter blocks share a block of X up to this length. Only bytes have longer groups: [`MAX_BLOCK_LEN`].
pub(crate) const MAX_GROUP_BLOCK_LEN: usize = 128;

/// As in ggml, whose activations share a scale for as long.
pub(crate) const SUPER_BLOCK_LEN: usize = 256;

pub(crate) const MAX_BLOCK_LEN: usize = SUPER_BLOCK_LEN;
pub(crate) const MAX_SUB_BLOCKS: usize = SUPER_BLOCK_LEN / UNIT_LEN;

/// How codes are stored and what they mean. Formats that agree on this share kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub codes: Codes,
    /// Values along K that share a header: whole units, up to [`MAX_BLOCK_LEN`].
    pub block_len: usize,
    /// The length of a super-block's sub-blocks: one unit or two.
    pub sub_len: Option<u8>,
    pub scale: ScaleType,
    pub shift: Shift,
    /// Whether `zero · scale` is sure to be exact, so that one multiply-add gives a weight.
    pub folds_zero: bool,
    /// Zeros, unless the codes are indices into it.
    pub levels: Levels,
    /// One, unless the scales are E4M3.
    pub factor: Factor,
}

/// One block of all the columns of a panel.
#[derive(Clone, Copy)]
pub(crate) struct PanelBlock<'a> {
    pub header: &'a Header,
    pub sub_header: SubHeader<&'a [Quarter]>,
    pub codes: &'a [Line],
}

impl Layout {
    /// ggml's blocks: 32 codes and an f16 scale.
    pub const fn short(codes: Codes, shift: Shift) -> Self {
        Self {
            codes,
            block_len: RUN_LEN,
            sub_len: None,
            scale: ScaleType::F16,
            shift,
            folds_zero: true,
            levels: [0; 16],
            factor: Factor::ONE,
        }
    }

    /// Short blocks of `codes`, which are indices into `table`.
    pub const fn of_levels(codes: Codes, table: [i8; 16]) -> Self {
        let (mut layout, mut index) = (Self::short(codes, Shift::None), 0);
        while index < table.len() {
            let level = table[index] as i32 + codes.middle();
            assert!(
                level >> codes.width() == 0 && (level > 0 || codes.width() == 2),
                "a level must have an opposite"
            );
            layout.levels[index] = level as u8;
            index += 1;
        }
        layout
    }

    /// Super-blocks of the same codes.
    pub const fn with_sub_blocks(self, len: usize) -> Self {
        assert!(len == UNIT_LEN || len == RUN_LEN);
        Self { block_len: SUPER_BLOCK_LEN, sub_len: Some(len as u8), ..self }
    }

    /// The values of X that are rounded to int8 with one scale: whole blocks.
    #[inline(always)]
    pub const fn x_block_len(self) -> usize {
        let blocks = MAX_GROUP_BLOCK_LEN / self.block_len;
        if blocks > 1 { blocks * self.block_len } else { self.block_len }
    }

    /// The blocks whose products are summed before that scale is applied. A power of two may be so
    /// large that it must meet the scale of X first.
    #[inline(always)]
    pub const fn blocks_per_rescale(self) -> usize {
        if matches!(self.scale, ScaleType::Power) { 1 } else { self.x_block_len() / self.block_len }
    }

    /// The sub-blocks in a block, or zero.
    #[inline(always)]
    pub const fn sub_blocks(self) -> usize {
        match self.sub_len {
            None => 0,
            Some(len) if len as usize == UNIT_LEN => SUPER_BLOCK_LEN / UNIT_LEN,
            Some(_) => SUPER_BLOCK_LEN / RUN_LEN,
        }
    }

    /// The sub-block that a place in a block is in. It is zero if there are none.
    #[inline(always)]
    pub const fn sub_block_of(self, place: usize) -> usize {
        place * self.sub_blocks() / SUPER_BLOCK_LEN
    }

    /// The least and the greatest [`integer`](Self::integer).
    #[inline(always)]
    pub fn extreme_integers(&self) -> [u8; 2] {
        if self.codes.are_levels() {
            self.levels
                .iter()
                .fold([u8::MAX, 0], |[low, high], &level| [low.min(level), high.max(level)])
        } else {
            [0, u8::MAX >> (8 - self.codes.width())]
        }
    }

    /// The integer that a code stands for, before the centre is taken off.
    #[inline(always)]
    pub const fn integer(&self, code: u8) -> u8 {
        if self.codes.are_levels() { self.levels[code as usize] } else { code }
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
            _ if self.codes.are_integers() => self.codes.middle(),
            _ => 0,
        }
    }

    /// Lines of codes in one block.
    #[inline(always)]
    pub const fn code_lines(self) -> usize {
        self.block_len / UNIT_LEN * self.codes.bits() / 2
    }

    #[inline(always)]
    pub const fn geometry(self) -> Geometry {
        let (main_quarters, sub_blocks) =
            (self.scale.quarters() + self.shift.quarters(self.scale), self.sub_blocks());
        let has_sub_offsets = matches!(self.shift, Shift::Offset) && sub_blocks > 0;
        let sub_quarters = sub_blocks + if has_sub_offsets { OFFSET_QUARTERS } else { 0 };
        // Pooled, super-blocks' headers would be so long that prefetching them costs a tenth.
        let unit = if sub_blocks > 0 { QUARTERS } else { 1 };
        let header_quarters = (main_quarters + sub_quarters).next_multiple_of(unit);
        let pool_bits = QUARTERS.ilog2().saturating_sub(header_quarters.trailing_zeros());
        Geometry {
            code_lines: self.code_lines(),
            header_quarters,
            sub_blocks,
            sub_quarters,
            pool_bits,
            pool_header_lines: (header_quarters << pool_bits) / QUARTERS,
        }
    }

    /// The lines of a super-block's header.
    #[inline(always)]
    pub const fn header_lines(self) -> usize {
        self.geometry().pool_header_lines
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

impl Header {
    #[inline(always)]
    pub fn scales(&self, layout: Layout) -> Field<'_> {
        match layout.scale {
            ScaleType::None => Field::Absent,
            ScaleType::F16 => Field::F16(self.field::<_, 2>(0)),
            ScaleType::Bf16 | ScaleType::Power => Field::Bf16(self.field::<_, 2>(0)),
            ScaleType::F32 => Field::F32(self.field::<_, 4>(0)),
            ScaleType::E4m3 => Field::E4m3(self.field::<_, 1>(0), layout.factor),
        }
    }

    /// The zero points, offsets or biases.
    #[inline(always)]
    pub fn shifts(&self, layout: Layout) -> Field<'_> {
        // Whatever has a shift has a scale.
        let start = if layout.scale == ScaleType::F32 { 4 } else { 2 };
        match layout.shift {
            Shift::None => Field::Absent,
            Shift::Zero => Field::U8(self.field::<_, 1>(start)),
            Shift::Bias if layout.scale == ScaleType::Bf16 => {
                Field::Bf16(self.field::<_, 2>(start))
            }
            Shift::Bias if layout.scale == ScaleType::F16 => Field::F16(self.field::<_, 2>(start)),
            Shift::Offset => Field::F16(self.field::<_, 2>(start)),
            Shift::FloatZero | Shift::Bias => Field::F32(self.field::<_, 4>(start)),
        }
    }
}

/// The numbers that find a block. A loop works them out once, where they are not constants.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    code_lines: usize,
    header_quarters: usize,
    sub_blocks: usize,
    /// The sub-blocks' share of the header, at its end.
    sub_quarters: usize,
    /// The logarithm of how many blocks pool their headers.
    pool_bits: u32,
    pool_header_lines: usize,
}

impl Geometry {
    #[inline(always)]
    pub fn place(self, index: usize) -> Place {
        let Self { code_lines, header_quarters, pool_bits, pool_header_lines, .. } = self;
        let (pool, within) = (index >> pool_bits, index & ((1 << pool_bits) - 1));
        let first = index * code_lines + (pool + 1) * pool_header_lines;
        let header_line = first - within * code_lines - pool_header_lines;
        Place { header: header_line * QUARTERS + within * header_quarters, first, geometry: self }
    }
}

/// Where one value along K is, in every panel. It is worked out once for all of them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Spot {
    pub block: u32,
    /// Within the block.
    pub place: u32,
    /// The first line of its run.
    pub run: u32,
    header: u32,
}

impl Spot {
    /// A panel of integers has fewer lines than this, 64 GiB, so that a `u32` counts its quarters.
    pub const MOST_LINES: usize = 1 << 30;

    /// `place` counts along all of K.
    #[inline(always)]
    pub fn new(layout: &Layout, place: usize) -> Self {
        let (block, place) = (place / layout.block_len, place % layout.block_len);
        let Place { header, first, .. } = layout.place(block);
        let run = first + place / RUN_LEN * layout.codes.bits();
        Self { block: block as u32, place: place as u32, run: run as u32, header: header as u32 }
    }

    /// Its block, without the codes.
    #[inline(always)]
    pub fn headers(self, geometry: Geometry, panel: &[Line]) -> PanelBlock<'_> {
        let geometry = Geometry { code_lines: 0, ..geometry };
        Place { header: self.header as usize, first: 0, geometry }.of(panel)
    }
}

/// Where a block is, in every panel.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// In quarters of a line.
    header: usize,
    /// The first line of codes.
    first: usize,
    geometry: Geometry,
}

impl Place {
    #[inline(always)]
    pub fn of(self, panel: &[Line]) -> PanelBlock<'_> {
        let codes = &panel[self.first..self.first + self.geometry.code_lines];
        let quarters = must_cast_slice(panel);
        let subs = if self.geometry.sub_blocks > 0 { &quarters[self.subs()] } else { &[] };
        let (scales, offsets) = subs.split_at(self.geometry.sub_blocks);
        let sub_header = SubHeader { scales, offsets };
        PanelBlock { codes, header: Header::at(quarters, self.header), sub_header }
    }

    #[inline(always)]
    fn subs(self) -> Range<usize> {
        let start = self.header + self.geometry.header_quarters - self.geometry.sub_quarters;
        start..start + self.geometry.sub_quarters
    }

    #[inline(always)]
    pub(super) fn codes_mut(self, panel: &mut [Line]) -> &mut [Line] {
        &mut panel[self.first..self.first + self.geometry.code_lines]
    }

    #[inline(always)]
    pub(super) fn header_mut(self, panel: &mut [Line]) -> &mut Header {
        Header::at_mut(must_cast_slice_mut(panel), self.header)
    }

    #[inline(always)]
    pub(super) fn sub_header_mut(self, panel: &mut [Line]) -> SubHeader<&mut [Quarter]> {
        let subs = &mut must_cast_slice_mut(panel)[self.subs()];
        let (scales, offsets) = subs.split_at_mut(self.geometry.sub_blocks);
        SubHeader { scales, offsets }
    }
}
