//! Packs a panel of any format. Sixteen rows are transposed, so that each has a lane, and then
//! the format's [`Moves`] take every bit to its place.

use std::array::from_fn;

use bytemuck::{Zeroable, bytes_of_mut, must_cast, must_cast_mut, must_cast_slice_mut};

use super::{LANES, Lanes};
use crate::quant::{
    Blocks, LINE_BYTES, Line, MAX_STEP_BYTES, MAX_STEP_LINES, Moves, Quarter, each, raise_powers,
};

/// The words of a step: a line for each. A power of two spares the moves their bounds checks.
type Words = [Line; (MAX_STEP_BYTES / 4).next_power_of_two()];

/// How many lines ahead of its writes a panel is prefetched.
pub(super) const WRITE_AHEAD: usize = 64;

/// Columns beyond the rows of `blocks` repeat the last.
pub(crate) fn pack_panel<L: Lanes>(lanes: L, blocks: Blocks<'_>, panel: &mut [Line]) {
    let Blocks { moves, row_bytes, stride, bytes, .. } = blocks;
    let (layout, last) = (blocks.layout(), blocks.count() - 1);
    // A whole line of each row is loaded, which may reach into the next row, but into nothing else.
    let rows: [&[u8]; LANES] = from_fn(|row| match stride == row_bytes {
        true => &bytes[row.min(last) * stride..],
        false => blocks.row(row.min(last)),
    });
    lanes.enter(
        #[inline(always)]
        move || {
            let mut words: Words = Zeroable::zeroed();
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
                            *line = bytemuck::pod_read_unaligned(&row[at..at + LINE_BYTES]);
                        }
                    }
                    lanes.transpose(square);
                }
                let next_panel = bytes.as_ptr().wrapping_add(LANES * (stride + start));
                let ahead = [next_panel.cast(), lines.as_ptr().wrapping_add(WRITE_AHEAD)];
                if len == moves.step_bytes {
                    make_moves(lanes, moves, &words, ahead, lines);
                    raise_powers(layout, lines);
                } else {
                    let whole = &mut [Line::zeroed(); MAX_STEP_LINES][..moves.step_lines];
                    make_moves(lanes, moves, &words, ahead, whole);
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

/// For each line that it writes, it prefetches one from each place `ahead`.
#[inline(always)]
fn make_moves<L: Lanes>(
    lanes: L,
    all: &Moves,
    words: &Words,
    ahead: [*const Line; 2],
    lines: &mut [Line],
) {
    let (quarters, mut rest) = (must_cast_slice_mut::<_, Quarter>(lines), &all.moves[..]);
    for output in &all.outputs {
        let (moves, later) = rest.split_at(output.moves.into());
        for first in ahead {
            lanes.prefetch_l2(first.cast::<Quarter>().wrapping_add(output.start.into()).cast());
        }
        let (mut sum, mut line) = (lanes.splat(output.constant), Line::zeroed());
        for one in moves {
            let word = lanes.load(&words[usize::from(one.word) % words.len()]);
            sum = lanes.xor_rotated(sum, word, one.rotation, one.mask);
        }
        lanes.store(sum, &mut line);
        let values: [u32; LANES] = must_cast(line);
        let out = &mut quarters[output.start.into()..];
        match output.bytes {
            4 => *must_cast_mut(&mut out.as_chunks_mut::<4>().0[0]) = values,
            2 => *must_cast_mut(&mut out.as_chunks_mut::<2>().0[0]) = each(values, |v| v as u16),
            _ => *must_cast_mut(&mut out[0]) = each(values, |value| value as u8),
        }
        rest = later;
    }
}
