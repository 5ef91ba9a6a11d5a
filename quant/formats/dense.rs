//! F8_E4M3, BF16, F16 and F32: one little-endian float for each weight.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use half::{bf16, f16};

use crate::quant::codec::Codec;
use crate::quant::{Codes, Layout, Line, PANEL_COLUMNS, e4m3};
use crate::types::Element;
use crate::types::element::{Floats, FloatsMut};

pub(super) const BF16: Codec = codec::<bf16>(Codes::Bf16);
pub(super) const F32: Codec = codec::<f32>(Codes::F32);

pub(super) const F16: Codec = Codec {
    pack_panel: |rows, stride, k, panel| pack_panel(rows, stride, 2 * k, panel, Line::set_halves),
    unpack_row: unpack_halves,
    ..codec::<f16>(Codes::F16)
};

pub(super) const F8_E4M3: Codec = Codec {
    block_len: 1,
    block_bytes: 1,
    layout: Layout::dense(Codes::E4m3),
    compact: None,
    quantize: Some(|row, out| {
        out.iter_mut().enumerate().for_each(|(index, out)| *out = e4m3::narrow(row.get(index)));
        out.iter().position(|&byte| e4m3::widen(byte).is_nan()).map_or(Ok(()), Err)
    }),
    dequantize: |row, out, start| {
        (start..).zip(row).for_each(|(index, &byte)| out.narrow(index, &[e4m3::widen(byte)]));
    },
    pack_panel: |rows, stride, k, panel| pack_panel(rows, stride, k, panel, Line::set_halves),
    unpack_row: unpack_halves,
};

fn unpack_halves(panel: &[Line], column: usize, row: &mut [u8]) {
    for (out, line) in row.chunks_mut(4).zip(panel) {
        out.copy_from_slice(&line.halves(column)[..out.len()]);
    }
}

const fn codec<T: Pod + Element>(codes: Codes) -> Codec {
    Codec {
        block_len: 1,
        block_bytes: size_of::<T>(),
        layout: Layout::dense(codes),
        compact: None,
        quantize: Some(quantize::<T>),
        dequantize: dequantize::<T>,
        pack_panel: |rows, stride, k, panel| {
            pack_panel(rows, stride, k * size_of::<T>(), panel, |line, column, lane| {
                line.0[column] = lane
            });
        },
        unpack_row: |panel, column, row| {
            for (out, line) in row.chunks_mut(4).zip(panel) {
                out.copy_from_slice(&line.0[column][..out.len()]);
            }
        },
    }
}

fn quantize<T: Pod + Element>(row: Floats<'_>, out: &mut [u8]) -> Result<(), usize> {
    for (index, stored) in out.chunks_exact_mut(size_of::<T>()).enumerate() {
        let mut value = [T::zeroed()];
        T::erase_mut(&mut value).narrow(0, &[row.get(index)]);
        if !T::erase(&value).get(0).is_finite() {
            return Err(index);
        }
        stored.copy_from_slice(bytes_of(&value));
    }
    Ok(())
}

fn dequantize<T: Pod + Element>(row: &[u8], out: &mut FloatsMut<'_>, start: usize) {
    for (index, stored) in row.chunks_exact(size_of::<T>()).enumerate() {
        out.narrow(start + index, &[T::erase(&[pod_read_unaligned(stored)]).get(0)]);
    }
}

/// `put` stores four bytes of one column in their line.
fn pack_panel(
    rows: &[u8],
    stride: usize,
    row_bytes: usize,
    panel: &mut [Line],
    put: impl Fn(&mut Line, usize, [u8; 4]),
) {
    /// 4 KiB of the panel, which is finished while it is in L1.
    const LINES_AT_ONCE: usize = 64;
    for (index, lines) in panel.chunks_mut(LINES_AT_ONCE).enumerate() {
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks(stride)) {
            let (lanes, odd) = row[index * LINES_AT_ONCE * 4..row_bytes].as_chunks();
            for (line, &lane) in lines.iter_mut().zip(lanes) {
                put(line, column, lane);
            }
            if let Some(line) = lines.get_mut(lanes.len()) {
                put(line, column, std::array::from_fn(|at| odd.get(at).copied().unwrap_or(0)));
            }
        }
    }
}
