//! One format's routines as a table row, and those that all formats of scaled blocks share.

use half::f16;

use super::block::{Block, BlockFormat};
use super::{Codes, Layout, Line, MAX_BLOCK_LEN, PANEL_COLUMNS, RUN_LEN, ScaleType, Shift};
use crate::types::element::{Floats, FloatsMut};

/// A format with its type erased. Its routines work on whole rows.
pub(crate) struct Codec {
    /// The weights in one stored block.
    pub block_len: usize,
    pub block_bytes: usize,
    pub layout: Layout,
    /// An error is the index of a block that the format cannot hold.
    pub quantize: fn(Floats<'_>, &mut [u8]) -> Result<(), usize>,
    pub dequantize: fn(&[u8], out: &mut FloatsMut<'_>, start: usize),
    /// Repacks the first rows, up to 16 of `k` weights and `stride` bytes apart, into a zeroed panel.
    pub pack_panel: fn(rows: &[u8], stride: usize, k: usize, panel: &mut [Line]),
    /// Gives back the row that became one column of a panel.
    pub unpack_row: fn(panel: &[Line], column: usize, row: &mut [u8]),
}

impl Codec {
    pub(super) const fn of<F: BlockFormat<LEN>, const LEN: usize>() -> Self {
        let Layout { codes, block_len, scale, shift, sub_len, .. } = F::LAYOUT;
        assert!(LEN == block_len);
        // Tiles take codes as signed bytes, and levels need their centre.
        assert!(!matches!(shift, Shift::Offset) || codes.width() < 8 && !codes.are_levels());
        assert!(!matches!(scale, ScaleType::Power) || codes.are_levels() && sub_len.is_none());
        Self {
            block_len: LEN,
            block_bytes: F::BYTES,
            layout: F::LAYOUT,
            quantize: quantize::<F, LEN>,
            dequantize: dequantize::<F, LEN>,
            pack_panel: pack_panel::<F, LEN>,
            unpack_row: unpack_row::<F, LEN>,
        }
    }
}

fn quantize<F: BlockFormat<LEN>, const LEN: usize>(
    row: Floats<'_>,
    out: &mut [u8],
) -> Result<(), usize> {
    for (index, stored) in out.chunks_exact_mut(F::BYTES).enumerate() {
        let values = row.widen(index * LEN);
        let block = F::quantize(&values);
        let finite = values.iter().all(|value| value.is_finite());
        if !(finite && block.scale(F::LAYOUT).is_finite() && block.offset.is_finite()) {
            return Err(index);
        }
        F::encode(&block, stored);
    }
    Ok(())
}

fn dequantize<F: BlockFormat<LEN>, const LEN: usize>(
    row: &[u8],
    out: &mut FloatsMut<'_>,
    start: usize,
) {
    for (index, stored) in row.chunks_exact(F::BYTES).enumerate() {
        out.narrow(start + index * LEN, &F::decode(stored).values(F::LAYOUT));
    }
}

fn pack_panel<F: BlockFormat<LEN>, const LEN: usize>(
    rows: &[u8],
    stride: usize,
    k: usize,
    panel: &mut [Line],
) {
    let layout = F::LAYOUT;
    // Block by block, so that each line of the panel is finished while it is in L1.
    for index in 0..k / LEN {
        let (mut scales, mut offsets) = ([0; PANEL_COLUMNS], [f16::ZERO; PANEL_COLUMNS]);
        let place = layout.place(index);
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks(stride)) {
            let block = F::decode(&row[index * F::BYTES..][..F::BYTES]);
            let runs = place.codes_mut(panel).chunks_exact_mut(layout.codes.bits());
            for (run, lines) in block.codes.as_chunks().0.iter().zip(runs) {
                pack_run(layout.codes, run, column, lines);
            }
            (scales[column], offsets[column]) = (block.scale, block.offset);
            if layout.sub_len.is_some() {
                place.sub_header_mut(panel).set(column, &block.sub_scales, &block.sub_offsets);
            }
        }
        let header = place.header_mut(panel);
        *header.field_mut::<u16, 2>(0) = scales;
        if layout.shift == Shift::Offset {
            *header.field_mut::<f16, 2>(layout.scale.quarters()) = offsets;
        }
    }
}

#[inline(always)]
fn pack_run(codes: Codes, run: &[u8; RUN_LEN], column: usize, lines: &mut [Line]) {
    let mut lanes = [0; u8::BITS as usize];
    for (quad, &word) in run.as_chunks().0.iter().enumerate() {
        for part in codes.parts(quad) {
            lanes[part.line] |= (u32::from_le_bytes(word) & part.mask) << part.shift;
        }
    }
    for (line, lane) in lines.iter_mut().zip(lanes) {
        line.0[column] = lane.to_le_bytes();
    }
}

fn unpack_row<F: BlockFormat<LEN>, const LEN: usize>(
    panel: &[Line],
    column: usize,
    row: &mut [u8],
) {
    row.fill(0);
    for (index, stored) in row.chunks_exact_mut(F::BYTES).enumerate() {
        let Block { codes, scale, offset, sub_scales, sub_offsets } =
            unpack_block(F::LAYOUT, panel, column, index);
        let codes = codes.as_chunks().0[0];
        F::encode(&Block { codes, scale, offset, sub_scales, sub_offsets }, stored);
    }
}

/// Unlike [`Panels::read`](super::Panels::read), it converts nothing, so even a NaN keeps its bits.
#[inline(never)]
fn unpack_block(
    layout: Layout,
    panel: &[Line],
    column: usize,
    index: usize,
) -> Block<MAX_BLOCK_LEN> {
    let packed = layout.place(index).of(panel);
    let mut block = Block::new([0; _], packed.header.field::<u16, 2>(0)[column]);
    let runs = block.codes.as_chunks_mut::<RUN_LEN>().0;
    for (run, lines) in runs.iter_mut().zip(packed.codes.chunks(layout.codes.bits())) {
        for (quad, codes) in run.as_chunks_mut().0.iter_mut().enumerate() {
            *codes = layout.codes.read_quad(lines, column, quad);
        }
    }
    if layout.shift == Shift::Offset {
        block.offset = packed.header.field::<f16, 2>(layout.scale.quarters())[column];
    }
    packed.sub_header.get(column, &mut block.sub_scales, &mut block.sub_offsets);
    block
}
