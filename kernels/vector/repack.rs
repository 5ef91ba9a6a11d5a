//! Packs a panel of any format. Sixteen rows are transposed, so that each has a lane, and then
//! the format's [`Moves`] take every bit to its place.

use std::array::from_fn;

use bytemuck::{Zeroable, bytes_of_mut, must_cast, must_cast_mut, must_cast_slice_mut};

use super::{LANES, Lanes};
use crate::quant::{
    Blocks, LINE_BYTES, Line, MAX_STEP_BYTES, MAX_STEP_LINES, Moves, Quarter, raise_powers,
};

/// The words of a step: a line for each. A power of two spares the moves their bounds checks.
type Words = [Line; (MAX_STEP_BYTES / 4).next_power_of_two()];

/// Columns beyond the rows of `blocks` repeat the last.
pub(crate) fn pack_panel<L: Lanes>(lanes: L, blocks: Blocks<'_>, panel: &mut [Line]) {
    let Blocks { moves, row_bytes, stride, bytes, .. } = blocks;
    let (layout, last) = (blocks.layout(), blocks.count() - 1);
    // A whole line of each row is loaded, which may reach into the next row, but into nothing else.
    let rows: [&[u8]; LANES] = from_fn(|row| match stride == row_bytes {
        true => &bytes[row.min(last) * stride..],
        false => blocks.row(row.min(last)),
    });
    let mut words: Words = Zeroable::zeroed();
    lanes.enter(
        #[inline(always)]
        move || {
            for (step, lines) in panel.chunks_mut(moves.step_lines).enumerate() {
                let start = step * moves.step_bytes;
                let len = moves.step_bytes.min(row_bytes - start);
                let squares = &mut words.as_chunks_mut().0[..moves.step_bytes.div_ceil(LINE_BYTES)];
                for (index, square) in squares.iter_mut().enumerate() {
                    let at = start + index * LINE_BYTES;
                    // A short step is padded with zeros.
                    if len < moves.step_bytes || at + LINE_BYTES > rows[last].len() {
                        load_edge(&rows, at, start + len, square);
                    } else {
                        for (line, row) in square.iter_mut().zip(rows) {
                            let part = &row[at..at + LINE_BYTES];
                            lanes.prefetch_l2(part.as_ptr().wrapping_add(LANES * stride).cast());
                            *line = bytemuck::pod_read_unaligned(part);
                        }
                    }
                    lanes.transpose(square);
                }
                if len == moves.step_bytes {
                    make_moves(moves, &words, lines);
                    raise_powers(layout, lines);
                } else {
                    let whole = &mut [Line::zeroed(); MAX_STEP_LINES][..moves.step_lines];
                    make_moves(moves, &words, whole);
                    raise_powers(layout, whole);
                    lines.copy_from_slice(&whole[..lines.len()]);
                }
            }
        },
    );
}

#[inline(never)]
fn load_edge(rows: &[&[u8]; LANES], at: usize, end: usize, square: &mut [Line; LANES]) {
    *square = Zeroable::zeroed();
    for (line, row) in square.iter_mut().zip(rows) {
        let part = &row[at.min(end)..end.min(at + LINE_BYTES)];
        bytes_of_mut(line)[..part.len()].copy_from_slice(part);
    }
}

#[inline(always)]
fn make_moves(all: &Moves, words: &Words, lines: &mut [Line]) {
    let (quarters, mut rest) = (must_cast_slice_mut::<_, Quarter>(lines), &all.moves[..]);
    for output in &all.outputs {
        let (moves, later) = rest.split_at(output.moves.into());
        let mut values = [output.constant; LANES];
        for one in moves {
            let word: [u32; LANES] = must_cast(words[usize::from(one.word) % words.len()]);
            for (value, word) in values.iter_mut().zip(word) {
                *value ^= word.rotate_left(one.rotation) & one.mask;
            }
        }
        let out = &mut quarters[output.start.into()..];
        match output.bytes {
            4 => *must_cast_mut(&mut out.as_chunks_mut::<4>().0[0]) = values,
            2 => *must_cast_mut(&mut out.as_chunks_mut::<2>().0[0]) = narrow(values, |v| v as u16),
            _ => *must_cast_mut(&mut out[0]) = narrow(values, |value| value as u8),
        }
        rest = later;
    }
}

/// `map`, which is not always inlined.
#[inline(always)]
fn narrow<T: Copy + Default>(values: [u32; LANES], cut: impl Fn(u32) -> T) -> [T; LANES] {
    let mut narrow = [T::default(); LANES];
    narrow.iter_mut().zip(values).for_each(|(narrow, value)| *narrow = cut(value));
    narrow
}
