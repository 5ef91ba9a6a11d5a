//! The routines that all formats of [codebook](super::codebook) blocks share.

use super::codebook::{Indexed, MAX_LINES};
use super::codec::Codec;
use super::compact::MAX_EXPANDED_LINES;
use super::{Codebook, Compact, Line, PANEL_COLUMNS, SUPER_BLOCK_LEN};
use crate::types::element::FloatsMut;

/// A source format of [`Indexed`] blocks, as it is stored in a file.
pub(super) trait CodebookFormat {
    const BYTES: usize;
    const CODEBOOK: Codebook;

    /// Reads [`Self::BYTES`] bytes without loss. Any bytes are a valid block.
    fn decode(bytes: &[u8]) -> Indexed;

    /// The inverse of [`Self::decode`], into bytes that start as zero.
    fn encode(block: &Indexed, bytes: &mut [u8]);
}

impl Codec {
    pub(super) const fn of_codebook<F: CodebookFormat>() -> Self {
        assert!(Compact::expanded_lines(F::CODEBOOK.layout) <= MAX_EXPANDED_LINES);
        assert!(F::CODEBOOK.lines() <= MAX_LINES);
        Self {
            block_len: SUPER_BLOCK_LEN,
            block_bytes: F::BYTES,
            layout: F::CODEBOOK.layout,
            compact: Some(const { &Compact::Codebook(F::CODEBOOK) }),
            quantize: None,
            dequantize: dequantize::<F>,
            pack_panel: pack_panel::<F>,
            unpack_row: unpack_row::<F>,
        }
    }
}

fn dequantize<F: CodebookFormat>(row: &[u8], out: &mut FloatsMut<'_>, start: usize) {
    for (index, stored) in row.chunks_exact(F::BYTES).enumerate() {
        out.narrow(start + index * SUPER_BLOCK_LEN, &F::CODEBOOK.values(&F::decode(stored)));
    }
}

fn pack_panel<F: CodebookFormat>(rows: &[u8], stride: usize, _: usize, panel: &mut [Line]) {
    for (index, lines) in panel.chunks_exact_mut(const { F::CODEBOOK.lines() }).enumerate() {
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks(stride)) {
            F::CODEBOOK.write(&F::decode(&row[index * F::BYTES..][..F::BYTES]), column, lines);
        }
    }
}

fn unpack_row<F: CodebookFormat>(panel: &[Line], column: usize, row: &mut [u8]) {
    row.fill(0);
    for (stored, lines) in row.chunks_exact_mut(F::BYTES).zip(panel.chunks(F::CODEBOOK.lines())) {
        F::encode(&F::CODEBOOK.read(lines, column), stored);
    }
}
