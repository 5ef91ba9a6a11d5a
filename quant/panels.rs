//! A view of packed weights, and the slow, plain way to read them back.

use std::ops::Range;

use bytemuck::Zeroable;
use half::{bf16, f16};

use super::compact::MAX_EXPANDED_LINES;
use super::{
    Codes, Compact, Layout, Line, MAX_BLOCK_LEN, MAX_SUB_BLOCKS, PANEL_COLUMNS, PanelBlock,
    RUN_QUADS, SUPER_BLOCK_LEN, ScaleType, e4m3,
};
use crate::types::halves::widen_f16;

/// The values that [`Codes::Indices`] stand for.
pub(crate) type Table = [f32; 16];

/// Consecutive panels of a packed matrix.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a> {
    pub layout: Layout,
    /// If it is set, `lines` have yet to be expanded to that layout. Only the reference reads them so.
    pub compact: Option<&'static Compact>,
    /// The columns of X. Blocks may hold more places than this: the others are padding.
    pub k: usize,
    /// Blocks along K.
    pub blocks: usize,
    /// The column of X for each place in the blocks, unless they are in order. A column of `k` or
    /// more marks padding, which meets activations of zero.
    pub order: Option<&'a [u32]>,
    pub table: &'a Table,
    /// Output columns, without the padding.
    pub columns: usize,
    pub lines: &'a [Line],
}

/// One block of one column.
pub(crate) struct Stored {
    /// Integers, with any levels looked up; indices; or the bits of floats, of which an f32 takes
    /// two. Those past the block's length are zero.
    pub codes: [u16; MAX_BLOCK_LEN],
    pub scale: f32,
    /// The zero point or the offset, if the layout has one.
    pub shift: Option<f32>,
    /// What multiplies those two in each sub-block. A block without any is one, with ones.
    pub sub_scales: [i8; MAX_SUB_BLOCKS],
    pub sub_offsets: [u8; MAX_SUB_BLOCKS],
}

impl<'a> Panels<'a> {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.columns.div_ceil(PANEL_COLUMNS)
    }

    /// The lines that each takes.
    #[inline(always)]
    pub fn panel_lines(&self) -> usize {
        match self.compact {
            None => self.layout.lines(self.blocks),
            Some(compact) => {
                self.blocks * self.layout.block_len / SUPER_BLOCK_LEN * compact.lines()
            }
        }
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &'a [Line] {
        let length = self.panel_lines();
        &self.lines[index * length..][..length]
    }

    /// The panels from `first` on. Any past the end repeat the last, and their sums are not stored.
    pub fn group<const PANELS: usize>(&self, first: usize) -> [&'a [Line]; PANELS] {
        let (length, last) = (self.panel_lines(), self.count() - 1);
        std::array::from_fn(|panel| &self.lines[(first + panel).min(last) * length..][..length])
    }

    /// The blocks of `len` that cover K.
    #[inline(always)]
    pub fn blocks_of(&self, len: usize) -> usize {
        if len == self.layout.block_len {
            self.blocks
        } else {
            (self.blocks * self.layout.block_len).div_ceil(len)
        }
    }

    /// The same places along K, in blocks of `len`. Only their [`sources`](Self::sources) can be read.
    #[inline(always)]
    pub fn in_blocks_of(&self, len: usize) -> Self {
        Self {
            layout: Layout { block_len: len, ..self.layout },
            blocks: self.blocks_of(len),
            ..*self
        }
    }

    /// The panels that hold `columns`, which must start at the edge of one.
    pub fn slice(&self, columns: Range<usize>) -> Self {
        debug_assert!(columns.start.is_multiple_of(PANEL_COLUMNS) && columns.end <= self.columns);
        let length = self.panel_lines();
        let (first, end) = (columns.start / PANEL_COLUMNS, columns.end.div_ceil(PANEL_COLUMNS));
        Self { columns: columns.len(), lines: &self.lines[first * length..end * length], ..*self }
    }

    /// The column of X that each place in a block meets, or `None` for padding.
    pub fn sources(&self, block: usize) -> impl Iterator<Item = Option<usize>> {
        let places = block * self.layout.block_len..(block + 1) * self.layout.block_len;
        let source =
            |place| self.order.map_or(Some(place), |order| Some(*order.get(place)? as usize));
        places.map(move |place| source(place).filter(|&source| source < self.k))
    }

    pub fn read(&self, column: usize, index: usize) -> Stored {
        let (panel, lane) = (self.panel(column / PANEL_COLUMNS), column % PANEL_COLUMNS);
        let Some(compact) = self.compact else {
            return self.read_lane(self.layout.place(index).of(panel), lane);
        };
        let (together, mut lines) =
            (SUPER_BLOCK_LEN / self.layout.block_len, [Line::zeroed(); MAX_EXPANDED_LINES]);
        compact.expand_column(&panel[index / together * compact.lines()..], lane, &mut lines);
        self.read_lane(self.layout.place(index % together).of(&lines), lane)
    }

    fn read_lane(&self, block: PanelBlock<'_>, lane: usize) -> Stored {
        let (layout, mut codes) = (self.layout, [0; MAX_BLOCK_LEN]);
        if layout.codes == Codes::E4m3 {
            for (codes, line) in codes.as_chunks_mut().0.iter_mut().zip(block.codes) {
                *codes = line.halves(lane).map(u16::from);
            }
        } else if layout.codes.bits() <= 8 {
            let quads = codes[..layout.block_len].as_chunks_mut().0;
            for (run, lines) in
                quads.chunks_mut(RUN_QUADS).zip(block.codes.chunks(layout.codes.bits()))
            {
                for (quad, codes) in run.iter_mut().enumerate() {
                    let stored = layout.codes.read_quad(lines, lane, quad);
                    *codes = stored.map(|code| layout.integer(code).into());
                }
            }
        } else {
            for (codes, line) in codes.as_chunks_mut().0.iter_mut().zip(block.codes) {
                let halves: &[u16; 2 * PANEL_COLUMNS] = bytemuck::must_cast_ref(line);
                *codes = [0, 1].map(|position| match layout.codes {
                    Codes::F16 => halves[position * PANEL_COLUMNS + lane],
                    _ => halves[2 * lane + position],
                });
            }
        }
        let (mut sub_scales, mut sub_offsets) = ([1; MAX_SUB_BLOCKS], [1; MAX_SUB_BLOCKS]);
        block.sub_header.get(lane, &mut sub_scales, &mut sub_offsets);
        let scale = block.header.scales(layout).get(lane).unwrap_or(1.0);
        let shift = block.header.shifts(layout).get(lane);
        Stored { codes, scale, shift, sub_scales, sub_offsets }
    }

    /// The weights that a block stands for.
    pub fn values(&self, block: &Stored) -> [f32; MAX_BLOCK_LEN] {
        let (layout, codes) = (self.layout, &block.codes);
        let shift = block.shift.unwrap_or(layout.centre() as f32);
        let mut values = [0.0; MAX_BLOCK_LEN];
        for (place, value) in values[..layout.block_len].iter_mut().enumerate() {
            let (code, sub) = (codes[place], layout.sub_block_of(place));
            let scale = block.scale * f32::from(block.sub_scales[sub]);
            *value = match layout.codes {
                Codes::E4m3 => e4m3::widen(code as u8) * scale,
                Codes::Bf16 => bf16::from_bits(code).into(),
                Codes::F16 => widen_f16(f16::from_bits(code)),
                Codes::F32 => bytemuck::must_cast(codes.as_chunks::<2>().0[place]),
                Codes::Indices => self.table[usize::from(code)] * scale,
                // Only an f32 scale gives a product that is not exact.
                _ if layout.shift.is_added() && layout.scale == ScaleType::F32 => {
                    f32::from(code).mul_add(scale, shift)
                }
                _ if layout.shift.is_added() => {
                    f32::from(code) * scale + shift * f32::from(block.sub_offsets[sub])
                }
                _ => (f32::from(code) - shift) * scale,
            };
        }
        values
    }
}
