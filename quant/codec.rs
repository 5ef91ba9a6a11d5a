//! One format's routines as a table row, and those that all formats of scaled blocks share.

use half::f16;

use super::block::{Block, BlockFormat};
use super::{Compact, Layout, Line, MAX_BLOCK_LEN, PANEL_COLUMNS, RUN_LEN, ScaleType, Shift};
use crate::types::element::{Floats, FloatsMut};

/// An error is the index of a block that the format cannot hold.
pub(crate) type Quantize = fn(Floats<'_>, &mut [u8]) -> Result<(), usize>;

/// A format with its type erased. Its routines work on whole rows.
pub(crate) struct Codec {
    /// The weights in one stored block.
    pub block_len: usize,
    pub block_bytes: usize,
    pub layout: Layout,
    /// Set if panels are not kept in that layout, but expanded to it as they are used.
    pub compact: Option<&'static Compact>,
    pub quantize: Option<Quantize>,
    pub dequantize: fn(&[u8], out: &mut FloatsMut<'_>, start: usize),
    /// Repacks the first rows, up to 16 of `k` weights and `stride` bytes apart, into a zeroed panel.
    pub pack_panel: fn(rows: &[u8], stride: usize, k: usize, panel: &mut [Line]),
    /// Gives back the row that became one column of a panel.
    pub unpack_row: fn(panel: &[Line], column: usize, row: &mut [u8]),
}

impl Codec {
    pub(super) const fn of<F: BlockFormat<LEN>, const LEN: usize>() -> Self {
        let Layout { codes, block_len, scale, shift, sub_len, .. } = F::LAYOUT;
        assert!(LEN.is_multiple_of(block_len) && block_len.is_power_of_two());
        // Tiles take codes as signed bytes, and levels need their centre.
        assert!(!matches!(shift, Shift::Offset) || codes.width() < 8 && !codes.are_levels());
        assert!(!matches!(scale, ScaleType::Power) || codes.are_levels() && sub_len.is_none());
        Self {
            block_len: LEN,
            block_bytes: F::BYTES,
            layout: F::LAYOUT,
            compact: None,
            quantize: Some(quantize::<F, LEN>),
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
        let fits = values.iter().all(|value| value.abs() <= F::LARGEST);
        if !(fits && block.scale(F::LAYOUT, 0).is_finite() && block.offset.is_finite()) {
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
    // Block by block, so that each line of the panel is finished while it is in L1.
    for index in 0..k / LEN {
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks(stride)) {
            let block = F::decode(&row[index * F::BYTES..][..F::BYTES]);
            pack_block(F::LAYOUT, &block, [index, column], panel);
        }
    }
}

/// Writes stored block number `index` of a column.
#[inline(always)]
pub(super) fn pack_block<const LEN: usize>(
    layout: Layout,
    block: &Block<LEN>,
    [index, column]: [usize; 2],
    panel: &mut [Line],
) {
    for (part, codes) in block.codes.chunks_exact(layout.block_len).enumerate() {
        let place = layout.place(index * (LEN / layout.block_len) + part);
        let runs = place.codes_mut(panel).chunks_mut(layout.codes.bits());
        for (codes, lines) in codes.chunks(RUN_LEN).zip(runs) {
            let mut run = [0; RUN_LEN];
            run[..codes.len()].copy_from_slice(codes);
            layout.codes.write_run(&run, column, lines);
        }
        if layout.sub_len.is_some() {
            place.sub_header_mut(panel).set(column, &block.sub_scales, &block.sub_offsets);
        }
        let header = place.header_mut(panel);
        match layout.scale {
            ScaleType::E4m3 => header.field_mut::<u8, 1>(0)[column] = block.scales[part] as u8,
            _ => header.field_mut::<u16, 2>(0)[column] = block.scales[part],
        }
        if layout.shift == Shift::Offset {
            header.field_mut::<f16, 2>(layout.scale.quarters())[column] = block.offset;
        }
    }
}

fn unpack_row<F: BlockFormat<LEN>, const LEN: usize>(
    panel: &[Line],
    column: usize,
    row: &mut [u8],
) {
    row.fill(0);
    for (index, stored) in row.chunks_exact_mut(F::BYTES).enumerate() {
        let Block { codes, scales, offset, sub_scales, sub_offsets } =
            unpack_block(F::LAYOUT, LEN, panel, [index, column]);
        let codes = codes.as_chunks().0[0];
        F::encode(&Block { codes, scales, offset, sub_scales, sub_offsets }, stored);
    }
}

/// Unlike [`Panels::read`](super::Panels::read), it converts nothing, so even a NaN keeps its bits.
#[inline(never)]
fn unpack_block(
    layout: Layout,
    len: usize,
    panel: &[Line],
    [index, column]: [usize; 2],
) -> Block<MAX_BLOCK_LEN> {
    let mut block = Block::new([0; _], 0);
    for (part, codes) in block.codes[..len].chunks_exact_mut(layout.block_len).enumerate() {
        let packed = layout.place(index * (len / layout.block_len) + part).of(panel);
        for (run, lines) in codes.chunks_mut(RUN_LEN).zip(packed.codes.chunks(layout.codes.bits()))
        {
            for (quad, codes) in run.as_chunks_mut().0.iter_mut().enumerate() {
                *codes = layout.codes.read_quad(lines, column, quad);
            }
        }
        block.scales[part] = match layout.scale {
            ScaleType::E4m3 => packed.header.field::<u8, 1>(0)[column].into(),
            _ => packed.header.field::<u16, 2>(0)[column],
        };
        if layout.shift == Shift::Offset {
            block.offset = packed.header.field::<f16, 2>(layout.scale.quarters())[column];
        }
        packed.sub_header.get(column, &mut block.sub_scales, &mut block.sub_offsets);
    }
    block
}
