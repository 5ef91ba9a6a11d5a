//! The activation quantizer, which stores X in the order that a tile reads it:
//!
//! ```text
//! rows    | tile 0 | tile 1 | …                    the last tile may have fewer rows
//! tile    | block 0: row 0, row 1, … | block 1: row 0, row 1, … | …
//! record  | codes, one word a step | start | scale | sum of codes, if the layout has offsets |
//! ```

use std::marker::PhantomData;

use super::tile::FLOAT_BIAS;
use super::{Dot, LANES, Lanes};
use crate::element::Floats;
use crate::kernels::{Cpu, Rows};
use crate::quant::BLOCK_LEN;

pub(super) const fn block_words<D: Dot>() -> usize {
    D::STEPS + 2 + D::LAYOUT.has_offset as usize
}

/// The records of one block, for each row of a tile.
pub(super) struct Records<'a, D>(&'a [u32], PhantomData<D>);

impl<'a, D: Dot> Records<'a, D> {
    #[inline(always)]
    pub fn new(words: &'a [u32]) -> Self {
        Self(words, PhantomData)
    }

    #[inline(always)]
    pub fn codes(&self, row: usize, step: usize) -> u32 {
        self.0[row * block_words::<D>() + step]
    }

    /// What the integer sum starts from: the zero point's term, plus the bits of [`FLOAT_BIAS`].
    #[inline(always)]
    pub fn start(&self, row: usize) -> u32 {
        self.codes(row, D::STEPS)
    }

    #[inline(always)]
    pub fn scale(&self, row: usize) -> f32 {
        f32::from_bits(self.codes(row, D::STEPS + 1))
    }

    #[inline(always)]
    pub fn code_sum(&self, row: usize) -> f32 {
        f32::from_bits(self.codes(row, D::STEPS + 2))
    }
}

pub(super) fn prepare<D: Dot, const ROWS: usize>(cpu: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    let lanes = D::Lanes::new(cpu);
    let row_words = rows.x.shape.cols / BLOCK_LEN * block_words::<D>();
    for (index, tile) in out.chunks_mut(ROWS * row_words).enumerate() {
        let height = tile.len() / row_words;
        for row in 0..height {
            let records = &mut tile[row * block_words::<D>()..];
            quantize_row::<D>(lanes, rows.get(index * ROWS + row), records, height);
        }
    }
}

/// Writes every `height`th record of `records`.
fn quantize_row<D: Dot>(lanes: D::Lanes, row: Floats<'_>, records: &mut [u32], height: usize) {
    lanes.enter(
        #[inline(always)]
        move || {
            for (index, record) in records.chunks_mut(height * block_words::<D>()).enumerate() {
                let values = load_block(lanes, row, index);
                quantize_block::<D>(lanes, values, &mut record[..block_words::<D>()]);
            }
        },
    );
}

#[inline(always)]
fn load_block<L: Lanes>(lanes: L, row: Floats<'_>, index: usize) -> [L::Floats; 2] {
    #[inline(always)]
    fn halves<T>(row: &[T], index: usize) -> &[[T; LANES]; 2] {
        &row.as_chunks().0.as_chunks().0[index]
    }
    match row {
        Floats::F32(row) => {
            let [low, high] = halves(row, index);
            [lanes.load_f32(low), lanes.load_f32(high)]
        }
        Floats::F16(row) => {
            let [low, high] = halves(row, index);
            [lanes.load_f16(low), lanes.load_f16(high)]
        }
        Floats::Bf16(row) => {
            let [low, high] = halves(row, index);
            [lanes.load_bf16(low), lanes.load_bf16(high)]
        }
    }
}

#[inline(always)]
fn quantize_block<D: Dot>(lanes: D::Lanes, [low, high]: [super::Floats<D>; 2], record: &mut [u32]) {
    let largest = lanes.largest_magnitude([low, high]);
    let mut scale = largest / 127.0;
    let codes = if scale.is_normal() {
        let inverse = lanes.splat_f32(1.0 / scale);
        [lanes.round(lanes.mul(low, inverse)), lanes.round(lanes.mul(high, inverse))]
    } else if largest == 0.0 {
        [lanes.splat(0); 2]
    } else if largest.is_finite() {
        scale = scale.next_up();
        let divisor = lanes.splat_f32(scale);
        [lanes.round(lanes.div(low, divisor)), lanes.round(lanes.div(high, divisor))]
    } else {
        scale = f32::NAN;
        [lanes.splat(0); 2]
    };
    let code_sum = lanes.sum(codes);
    D::store_codes(lanes, codes, &mut record[..D::STEPS]);
    record[D::STEPS] = FLOAT_BIAS.to_bits().wrapping_add_signed(-D::LAYOUT.zero * code_sum);
    record[D::STEPS + 1] = scale.to_bits();
    if D::LAYOUT.has_offset {
        record[D::STEPS + 2] = (code_sum as f32).to_bits();
    }
}
