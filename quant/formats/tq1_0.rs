//! TQ1_0: 52 bytes of ternary digits, then an f16 scale. A weight is `(digit − 1) · scale`.
//!
//! A byte is a fraction of 256, and its digits are those after the point. The first 32 bytes give
//! their first digits to 32 weights, then their second, up to their fifth. The next 16 do likewise,
//! and the last four up to their fourth.

use std::ops::Range;

use bytemuck::{must_cast_mut, must_cast_ref};

use super::tq2_0::Tq2_0;
use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::codec::{Codec, pack_block};
use crate::quant::{Compact, Layout, Line, PANEL_COLUMNS, round};

struct Tq1_0;

const DIGIT_BYTES: usize = 52;

/// Some bytes, their first weight, and the digits that each has.
const GROUPS: [(Range<usize>, usize, usize); 3] =
    [(0..32, 0, 5), (32..48, 160, 5), (48..52, 240, 4)];

impl BlockFormat<256> for Tq1_0 {
    const BYTES: usize = 54;
    const LAYOUT: Layout = Tq2_0::LAYOUT;

    fn decode(bytes: &[u8]) -> Block<256> {
        let mut codes = [0; 256];
        for (stored, first, digits) in GROUPS {
            for (digit, codes) in (0..digits as u32).zip(codes[first..].chunks_mut(stored.len())) {
                for (code, byte) in codes.iter_mut().zip(&bytes[stored.clone()]) {
                    *code = ((3 * u16::from(byte.wrapping_mul(3_u8.pow(digit)))) >> 8) as u8;
                }
            }
        }
        Block::new(codes, read_u16(bytes, DIGIT_BYTES))
    }

    fn encode(block: &Block<256>, bytes: &mut [u8]) {
        for (stored, first, digits) in GROUPS {
            let step = stored.len();
            for (place, byte) in (first..).zip(&mut bytes[stored]) {
                let code =
                    |digit| if digit < digits { block.codes[place + digit * step] } else { 0 };
                let number = (0..5).fold(0, |number, digit| 3 * number + u16::from(code(digit)));
                *byte = (256 * number).div_ceil(243) as u8;
            }
        }
        write_u16(block.scales[0], bytes, DIGIT_BYTES);
    }

    fn quantize(values: &[f32; 256]) -> Block<256> {
        round::ternary(values)
    }
}

/// Two bits for each digit would be 1.26 times the room, so the bytes are kept as they are.
const COMPACT: Compact = Compact::Digits {
    expand: |from, column, to| {
        let mut bytes = [0; Tq1_0::BYTES];
        unpack_row(from, column, &mut bytes);
        pack_block(Tq1_0::LAYOUT, &Tq1_0::decode(&bytes), [0, column], to);
    },
};

pub(super) const CODEC: Codec =
    Codec { compact: Some(&COMPACT), pack_panel, unpack_row, ..Codec::of::<Tq1_0, _>() };

type Scales = [[u16; PANEL_COLUMNS]; 2];

fn pack_panel(rows: &[u8], stride: usize, _: usize, panel: &mut [Line]) {
    for (index, lines) in panel.chunks_exact_mut(COMPACT.lines()).enumerate() {
        for (column, row) in (0..PANEL_COLUMNS).zip(rows.chunks(stride)) {
            let (bytes, scales) =
                (&row[index * Tq1_0::BYTES..], must_cast_mut::<_, Scales>(&mut lines[0]));
            scales.iter_mut().for_each(|half| half[column] = read_u16(bytes, DIGIT_BYTES));
            lines[1..]
                .iter_mut()
                .zip(bytes.as_chunks().0)
                .for_each(|(line, &lane)| line.0[column] = lane);
        }
    }
}

fn unpack_row(panel: &[Line], column: usize, row: &mut [u8]) {
    for (bytes, lines) in row.chunks_exact_mut(Tq1_0::BYTES).zip(panel.chunks(COMPACT.lines())) {
        bytes
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(&lines[1..])
            .for_each(|(lane, line)| *lane = line.0[column]);
        write_u16(must_cast_ref::<_, Scales>(&lines[0])[0][column], bytes, DIGIT_BYTES);
    }
}
