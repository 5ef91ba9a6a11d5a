//! One format's routines as a table row, and the repacker that every format shares.

use super::block::BlockFormat;
use super::{BLOCK_LEN, Block, Layout, Line, PANEL_COLUMNS};

/// A [`BlockFormat`] with its type erased.
pub(crate) struct Codec {
    pub name: &'static str,
    pub ggml_type: u32,
    pub block_bytes: usize,
    pub layout: Layout,
    pub decode: fn(&[u8]) -> Block,
    pub encode: fn(&Block, &mut [u8]),
    pub quantize: fn(&[f32; BLOCK_LEN]) -> Block,
    /// Repacks up to 16 source rows of so many blocks each into one zeroed panel.
    pub pack_panel: fn(rows: &[u8], blocks: usize, panel: &mut [Line]),
}

impl Codec {
    pub(super) const fn of<F: BlockFormat>() -> Self {
        Self {
            name: F::NAME,
            ggml_type: F::GGML_TYPE,
            block_bytes: F::BYTES,
            layout: F::LAYOUT,
            decode: F::decode,
            encode: F::encode,
            quantize: F::quantize,
            pack_panel: pack_panel::<F>,
        }
    }
}

fn pack_panel<F: BlockFormat>(rows: &[u8], blocks: usize, panel: &mut [Line]) {
    let row_bytes = blocks * F::BYTES;
    // Block by block, so that each line of the panel is finished while it is in L1.
    for index in 0..blocks {
        let mut destination = F::LAYOUT.block_mut(panel, index);
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks_exact(row_bytes)) {
            let source = &row[index * F::BYTES..][..F::BYTES];
            destination.write(column, &F::decode(source));
        }
    }
}
