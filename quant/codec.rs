//! One format's routines as a table row, and those that all formats of scaled blocks share.

use half::f16;

use super::block::{BLOCK_LEN, BlockFormat};
use super::{Codes, Layout, Line, PANEL_COLUMNS, Shift};
use crate::element::{Floats, FloatsMut};

/// A format with its type erased. Its routines work on whole rows.
pub(crate) struct Codec {
    pub name: &'static str,
    pub ggml_type: u32,
    /// The weights in one stored block.
    pub block_len: usize,
    pub block_bytes: usize,
    pub layout: Layout,
    /// An error is the index of a block that the format cannot hold.
    pub quantize: fn(Floats<'_>, &mut [u8]) -> Result<(), usize>,
    pub dequantize: fn(&[u8], out: &mut FloatsMut<'_>, start: usize),
    /// Repacks up to 16 rows of `k` weights each into one zeroed panel.
    pub pack_panel: fn(rows: &[u8], k: usize, panel: &mut [Line]),
}

impl Codec {
    pub(super) const fn of<F: BlockFormat>() -> Self {
        Self {
            name: F::NAME,
            ggml_type: F::GGML_TYPE,
            block_len: BLOCK_LEN,
            block_bytes: F::BYTES,
            layout: F::LAYOUT,
            quantize: quantize::<F>,
            dequantize: dequantize::<F>,
            pack_panel: pack_panel::<F>,
        }
    }
}

fn quantize<F: BlockFormat>(row: Floats<'_>, out: &mut [u8]) -> Result<(), usize> {
    for (index, stored) in out.chunks_exact_mut(F::BYTES).enumerate() {
        let values = row.widen(index * BLOCK_LEN);
        let block = F::quantize(&values);
        let finite = values.iter().all(|value| value.is_finite());
        if !(finite && block.scale.is_finite() && block.offset.is_finite()) {
            return Err(index);
        }
        F::encode(&block, stored);
    }
    Ok(())
}

fn dequantize<F: BlockFormat>(row: &[u8], out: &mut FloatsMut<'_>, start: usize) {
    for (index, stored) in row.chunks_exact(F::BYTES).enumerate() {
        out.narrow(start + index * BLOCK_LEN, &F::decode(stored).values(F::LAYOUT));
    }
}

fn pack_panel<F: BlockFormat>(rows: &[u8], k: usize, panel: &mut [Line]) {
    let row_bytes = k / BLOCK_LEN * F::BYTES;
    // Block by block, so that each line of the panel is finished while it is in L1.
    for index in 0..k / BLOCK_LEN {
        let (mut scales, mut offsets) = ([f16::ZERO; PANEL_COLUMNS], [f16::ZERO; PANEL_COLUMNS]);
        let lines = F::LAYOUT.place(index).codes_mut(panel);
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks_exact(row_bytes)) {
            let block = F::decode(&row[index * F::BYTES..][..F::BYTES]);
            let quads = block.codes.as_chunks::<4>().0;
            let quad = |index: usize| u32::from_le_bytes(quads[index]);
            for (index, line) in lines.iter_mut().enumerate() {
                line.0[column] = match F::LAYOUT.codes {
                    Codes::Bytes => quads[index],
                    _ => (quad(2 * index) | quad(2 * index + 1) << 4).to_le_bytes(),
                };
            }
            (scales[column], offsets[column]) = (block.scale, block.offset);
        }
        let header = F::LAYOUT.place(index).header_mut(panel);
        *header.field_mut::<f16, 2>(0) = scales;
        if F::LAYOUT.shift == Shift::Offset {
            *header.field_mut::<f16, 2>(F::LAYOUT.scale.quarters()) = offsets;
        }
    }
}
