//! Scales and zero points, read in place at any alignment.

use half::{bf16, f16};

use super::Grid;
use crate::quant::{PANEL_COLUMNS, ScaleType, e4m3, each};
use crate::types::halves::widen_f16;

/// Scales or zero points, by row and group.
#[derive(Clone, Copy)]
pub(crate) enum Numbers<'a> {
    Integers(Grid<'a>),
    /// Each word of the grid has had one taken from every field, with borrows.
    LessOneBorrowing(Grid<'a>),
    /// Each field has had one taken from it, and 0 has become all ones.
    LessOneWrapping(Grid<'a>),
    /// Little-endian floats, so many apart for the next row and the next group.
    Floats {
        bytes: &'a [u8],
        kind: ScaleType,
        down: usize,
        across: usize,
    },
    /// The same, row after row, where so many `rows` of W share each.
    Blocks {
        bytes: &'a [u8],
        kind: ScaleType,
        groups: usize,
        rows: usize,
    },
    /// One f32 for every `shared` groups, counting on from row to row.
    Flat {
        values: &'a [u8],
        nested: Option<Nested<'a>>,
        groups: usize,
        shared: usize,
    },
}

/// How to decode scales that are themselves quantized: `table[byte] · scales[i / block] + offset`.
#[derive(Clone, Copy)]
pub(crate) struct Nested<'a> {
    pub table: &'a [u8],
    pub scales: &'a [u8],
    pub block: usize,
    pub offset: f32,
}

impl Numbers<'_> {
    /// One group's numbers for the panel that starts at row `first` of `n`.
    #[inline(always)]
    pub fn of_panel(
        &self,
        first: usize,
        n: usize,
        group: usize,
        rest: f32,
    ) -> [f32; PANEL_COLUMNS] {
        let whole =
            if first + PANEL_COLUMNS <= n { self.of_whole_panel(first, group) } else { None };
        whole.unwrap_or_else(|| self.one_by_one(first, n, group, rest))
    }

    /// For the kinds that most checkpoints have, in a few vector instructions.
    #[inline(always)]
    fn of_whole_panel(&self, first: usize, group: usize) -> Option<[f32; PANEL_COLUMNS]> {
        let (grid, to_words, to_fields) = match *self {
            Self::Floats {
                bytes,
                kind: kind @ (ScaleType::F16 | ScaleType::Bf16),
                down,
                across,
            } => {
                let (pairs, mut bits) =
                    (&bytes.as_chunks().0[first * down + group * across..], [0; _]);
                if down == 1 {
                    bits = each(*pairs.first_chunk()?, u16::from_le_bytes);
                } else {
                    for (row, bits) in bits.iter_mut().enumerate() {
                        *bits = u16::from_le_bytes(pairs[row * down]);
                    }
                }
                return Some(match kind {
                    ScaleType::F16 => each(bits, |bits| widen_f16(f16::from_bits(bits))),
                    _ => each(bits, |bits| bf16::from_bits(bits).into()),
                });
            }
            Self::Integers(grid) => (grid, 0, 0),
            Self::LessOneBorrowing(grid) => (grid, 0x1111_1111, 0),
            Self::LessOneWrapping(grid) => (grid, 0, 1),
            _ => return None,
        };
        let nibbles = grid.nibbles(first, group, to_words)?;
        Some(each(nibbles, |nibble| ((nibble + to_fields) & 0xf) as i32 as f32))
    }

    #[inline(never)]
    fn one_by_one(&self, first: usize, n: usize, group: usize, rest: f32) -> [f32; PANEL_COLUMNS] {
        let mut values = [rest; PANEL_COLUMNS];
        let places = values.iter_mut().zip(first..n);
        // The usual kinds get loops of their own.
        match *self {
            Self::Integers(grid) => {
                places.for_each(|(value, row)| *value = grid.get(row, group).into())
            }
            Self::Floats { bytes, kind, down, across } => {
                places.for_each(|(value, row)| {
                    *value = float(bytes, kind, row * down + group * across)
                });
            }
            _ => places.for_each(|(value, row)| *value = self.get(row, group)),
        }
        values
    }

    #[inline(always)]
    pub fn get(&self, row: usize, group: usize) -> f32 {
        match *self {
            Self::Integers(grid) => grid.get(row, group).into(),
            Self::LessOneBorrowing(grid) => grid.get_plus_one(row, group).into(),
            Self::LessOneWrapping(grid) => {
                (grid.get(row, group).wrapping_add(1) & grid.mask()).into()
            }
            Self::Floats { bytes, kind, down, across } => {
                float(bytes, kind, row * down + group * across)
            }
            Self::Blocks { bytes, kind, groups, rows } => {
                float(bytes, kind, row / rows * groups + group)
            }
            Self::Flat { values, nested, groups, shared } => {
                let index = (row * groups + group) / shared;
                let Some(Nested { table, scales, block, offset }) = nested else {
                    return float(values, ScaleType::F32, index);
                };
                let value = float(table, ScaleType::F32, values[index].into());
                value * float(scales, ScaleType::F32, index / block) + offset
            }
        }
    }
}

#[inline(always)]
fn float(bytes: &[u8], kind: ScaleType, index: usize) -> f32 {
    match kind {
        ScaleType::F16 => widen_f16(f16::from_le_bytes(bytes.as_chunks().0[index])),
        ScaleType::Bf16 => bf16::from_le_bytes(bytes.as_chunks().0[index]).into(),
        ScaleType::E4m3 => e4m3::widen(bytes[index]),
        // E8M0: an f32's exponent alone. The least is subnormal.
        ScaleType::Power => f32::from_bits((u32::from(bytes[index]) << 23).max(1 << 22)),
        ScaleType::F32 | ScaleType::None => f32::from_le_bytes(bytes.as_chunks().0[index]),
    }
}
