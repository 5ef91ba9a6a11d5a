//! BF16 and F16: one little-endian float for each weight.

use bytemuck::{Pod, must_cast, must_cast_mut};
use half::{bf16, f16};
use num_traits::{AsPrimitive, Float};

use super::codec::Codec;
use super::{Codes, Layout, Line, PANEL_COLUMNS};
use crate::element::{Floats, FloatsMut};

pub(super) const BF16: Codec = Codec {
    name: "bf16",
    ggml_type: 30,
    block_len: 1,
    block_bytes: 2,
    layout: Layout::dense(Codes::Bf16),
    quantize: quantize::<bf16>,
    dequantize: dequantize::<bf16>,
    pack_panel: |rows, k, panel| {
        pack_panel(rows, k, panel, |line, column, pair| line.0[column] = pair);
    },
};

pub(super) const F16: Codec = Codec {
    name: "f16",
    ggml_type: 1,
    layout: Layout::dense(Codes::F16),
    quantize: quantize::<f16>,
    dequantize: dequantize::<f16>,
    pack_panel: |rows, k, panel| {
        pack_panel(rows, k, panel, |line, column, [a, b, c, d]| {
            let halves: &mut [[[u8; 2]; PANEL_COLUMNS]; 2] = must_cast_mut(line);
            (halves[0][column], halves[1][column]) = ([a, b], [c, d]);
        });
    },
    ..BF16
};

fn quantize<T: Pod + Float>(row: Floats<'_>, out: &mut [u8]) -> Result<(), usize>
where
    f32: AsPrimitive<T>,
{
    for (index, stored) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let value: T = row.get(index).as_();
        if !value.is_finite() {
            return Err(index);
        }
        *stored = must_cast::<T, u16>(value).to_le_bytes();
    }
    Ok(())
}

fn dequantize<T: Pod + Into<f32>>(row: &[u8], out: &mut FloatsMut<'_>, start: usize) {
    for (index, &stored) in row.as_chunks().0.iter().enumerate() {
        out.narrow(start + index, &[must_cast::<u16, T>(u16::from_le_bytes(stored)).into()]);
    }
}

/// `put` stores two weights of one column in their line.
fn pack_panel(rows: &[u8], k: usize, panel: &mut [Line], put: impl Fn(&mut Line, usize, [u8; 4])) {
    /// 4 KiB of the panel, which is finished while it is in L1.
    const LINES_AT_ONCE: usize = 64;
    for (index, lines) in panel.chunks_mut(LINES_AT_ONCE).enumerate() {
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks_exact(2 * k)) {
            let (pairs, odd) = row[index * LINES_AT_ONCE * 4..].as_chunks();
            for (line, &pair) in lines.iter_mut().zip(pairs) {
                put(line, column, pair);
            }
            if let (Some(line), &[low, high]) = (lines.get_mut(pairs.len()), odd) {
                put(line, column, [low, high, 0, 0]);
            }
        }
    }
}
