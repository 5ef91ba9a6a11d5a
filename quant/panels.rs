//! A view of packed weights, and the slow, plain way to read them back.

use std::ops::Range;

use half::{bf16, f16};

use super::{Codes, Layout, Line, MAX_BLOCK_LEN, PANEL_COLUMNS, Shift};

/// The values that [`Codes::Indices`] stand for.
pub(crate) type Table = [f32; 16];

/// Consecutive panels of a packed matrix.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a> {
    pub layout: Layout,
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
    /// Integers, indices or the bits of floats. Those past the block's length are zero.
    pub codes: [u16; MAX_BLOCK_LEN],
    pub scale: f32,
    /// The zero point or the offset, if the layout has one.
    pub shift: Option<f32>,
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

    /// The column of X that each place in a block meets, or `None` for padding.
    pub fn sources(&self, block: usize) -> impl Iterator<Item = Option<usize>> {
        let places = block * self.layout.block_len..(block + 1) * self.layout.block_len;
        let source =
            |place| self.order.map_or(Some(place), |order| Some(*order.get(place)? as usize));
        places.map(move |place| source(place).filter(|&source| source < self.k))
    }

    pub fn read(&self, column: usize, index: usize) -> Stored {
        let (layout, lane) = (self.layout, column % PANEL_COLUMNS);
        let block = layout.place(index).of(self.panel(column / PANEL_COLUMNS));
        let mut codes = [0; MAX_BLOCK_LEN];
        for (codes, line) in codes.chunks_mut(layout.codes.per_line()).zip(block.codes) {
            let halves: &[u16; 2 * PANEL_COLUMNS] = bytemuck::must_cast_ref(line);
            for (position, code) in codes.iter_mut().enumerate() {
                *code = match layout.codes {
                    Codes::Nibbles | Codes::Indices => {
                        (line.0[lane][position % 4] >> (position / 4 * 4) & 0x0f).into()
                    }
                    Codes::Bytes => line.0[lane][position].into(),
                    Codes::Bf16 => halves[2 * lane + position],
                    Codes::F16 => halves[position * PANEL_COLUMNS + lane],
                };
            }
        }
        let scale = block.header.scales(layout).get(lane).unwrap_or(1.0);
        Stored { codes, scale, shift: block.header.shifts(layout).get(lane) }
    }

    /// The weights that a block stands for.
    pub fn values(&self, block: &Stored) -> [f32; MAX_BLOCK_LEN] {
        let Stored { codes, scale, shift } = block;
        let shift = shift.unwrap_or(self.layout.centre() as f32);
        let mut values = [0.0; MAX_BLOCK_LEN];
        for (value, &code) in values.iter_mut().zip(&codes[..self.layout.block_len]) {
            *value = match (self.layout.codes, self.layout.shift) {
                (Codes::Bf16, _) => bf16::from_bits(code).into(),
                (Codes::F16, _) => f16::from_bits(code).into(),
                (Codes::Indices, _) => self.table[usize::from(code)] * scale,
                (_, Shift::Offset) => f32::from(code) * scale + shift,
                _ => (f32::from(code) - shift) * scale,
            };
        }
        values
    }
}
