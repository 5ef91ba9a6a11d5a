//! From a [`Grid`] of codes to packed lines, a 32-bit word at a time.

use bytemuck::{Zeroable, must_cast_slice_mut};

use super::{Grid, Packing};
use crate::quant::{Codes, Line, PANEL_COLUMNS, RUN_LEN, RUN_QUADS};

/// A packed line, as one little-endian word for each column.
pub(super) type Words = [u32; PANEL_COLUMNS];

/// The room that a code of so many `bits` has while it is put in order: a nibble or a byte.
#[inline(always)]
pub(super) fn room(bits: usize) -> usize {
    if bits == 4 { 4 } else { 8 }
}

/// The lowest bit of the code at `position` along K in a packed lane.
#[inline(always)]
pub(super) fn bit_of(bits: usize, position: usize) -> usize {
    if bits == 4 { position % 4 * 8 + position / 4 * 4 } else { position * 8 }
}

/// Fills `out` with the `k` codes of so many `lanes`, from row `first` on, in the order of K.
/// Each has its [`room`]. The other lanes get any codes.
pub(super) fn read_panel(grid: &Grid<'_>, first: usize, lanes: usize, k: usize, out: &mut [Words]) {
    let per_line = 32 / room(grid.bits);
    let whole = match grid.packing {
        Packing::RowWords(_) => 0,
        Packing::EvenRowsFirst(_) if !first.is_multiple_of(8) => 0,
        Packing::RowsHighFirst { stride } if stride % 8 != 0 => 0,
        _ if room(grid.bits) != grid.bits => k / RUN_LEN * RUN_QUADS,
        _ => k / per_line,
    };
    let (whole_lines, rest) = out.split_at_mut(whole);
    let starts = std::array::from_fn(|lane| grid.bit(first + lane.min(lanes - 1), 0) / 8);
    match (grid.packing, grid.bits) {
        (Packing::EvenRowsFirst(_), _) => transpose_even_rows_first(grid, starts, whole_lines),
        (Packing::RowsHighFirst { .. }, _) => {
            copy_words(grid, starts, whole_lines, |word| interleave(swap(word, 0x0f0f_0f0f, 4)));
        }
        (_, 4) => copy_words(grid, starts, whole_lines, interleave),
        (_, ..8) => widen_runs(grid, starts, whole_lines),
        _ => {
            let signs = u32::from(grid.is_signed) * 0x8080_8080;
            copy_words(grid, starts, whole_lines, |word| word ^ signs);
        }
    }
    rest.fill([0; PANEL_COLUMNS]);
    for column in whole * per_line..k {
        for (lane, word) in out[column / per_line][..lanes].iter_mut().enumerate() {
            *word |=
                u32::from(grid.get(first + lane, column)) << bit_of(grid.bits, column % per_line);
        }
    }
}

/// For grids whose words hold neighbouring columns. Each lane's first is at a byte of `starts`.
fn copy_words(
    grid: &Grid<'_>,
    starts: [usize; PANEL_COLUMNS],
    out: &mut [Words],
    arrange: impl Fn(u32) -> u32,
) {
    let step = grid.step();
    for (index, line) in out.iter_mut().enumerate() {
        for (word, start) in line.iter_mut().zip(starts) {
            *word = grid.word(start + index * step);
        }
    }
    // Apart from the gathering, this loop is vectorized.
    out.as_flattened_mut().iter_mut().for_each(|word| *word = arrange(*word));
}

/// The same for fields that need widening to bytes. A run of them is a whole number of words.
fn widen_runs(grid: &Grid<'_>, starts: [usize; PANEL_COLUMNS], out: &mut [Words]) {
    let (bits, mask, mut words) = (grid.bits, u32::from(grid.mask()), [[0; PANEL_COLUMNS]; 8]);
    for (run, quads) in out.as_chunks_mut::<RUN_QUADS>().0.iter_mut().enumerate() {
        let starts = starts.map(|start| start + run * bits * grid.step());
        copy_words(grid, starts, &mut words[..bits], |word| word);
        *quads = [[0; _]; _];
        for place in 0..RUN_LEN {
            let (word, shift) = (place * bits / 32, place * bits % 32);
            for (lane, quad) in quads[place / 4].iter_mut().enumerate() {
                let field = words[word][lane] >> shift | words[word + 1][lane] << 1 << (31 - shift);
                *quad |= (field & mask) << (place % 4 * 8);
            }
        }
    }
}

/// Writes a block of `codes` from lines in which each has its [`room`].
#[inline(always)]
pub(super) fn write_block(codes: Codes, from: &[Words], to: &mut [Line]) {
    if codes == Codes::E4m3 {
        for (line, words) in to.iter_mut().zip(from) {
            (0..PANEL_COLUMNS).for_each(|lane| line.set_halves(lane, words[lane].to_le_bytes()));
        }
    } else if room(codes.bits()) == codes.bits() {
        let words = must_cast_slice_mut::<_, u32>(to).iter_mut();
        words.zip(from.as_flattened()).for_each(|(to, from)| *to = from.to_le());
    } else {
        to.fill(Line::zeroed());
        for (lines, quads) in to.chunks_mut(codes.bits()).zip(from.chunks(RUN_QUADS)) {
            for (quad, words) in quads.iter().enumerate() {
                for part in codes.parts(quad).into_iter().filter(|part| part.mask != 0) {
                    for (lane, word) in lines[part.line].0.iter_mut().zip(words) {
                        *lane = (u32::from_le_bytes(*lane) | (word & part.mask) << part.shift)
                            .to_le_bytes();
                    }
                }
            }
        }
    }
}

/// For grids whose words hold eight rows: eight columns' words are a square of nibbles.
fn transpose_even_rows_first(grid: &Grid<'_>, starts: [usize; PANEL_COLUMNS], out: &mut [Words]) {
    let step = grid.bit(0, 1) / 8;
    for (index, line) in out.iter_mut().enumerate() {
        for (square, start) in line.as_chunks_mut::<8>().0.iter_mut().zip([starts[0], starts[8]]) {
            for position in 0..8 {
                // A start may be that of a later row in the word.
                square[bit_of(4, position) / 4] =
                    grid.word(start / 4 * 4 + (index * 8 + position) * step);
            }
        }
    }
    // Apart from the gathering, so that its cache misses overlap.
    for square in out.as_flattened_mut().as_chunks_mut::<8>().0 {
        let [a, b, c, d, e, f, g, h] = *square;
        let [[a, b], [c, d], [e, f], [g, h]] = [[a, b], [c, d], [e, f], [g, h]].map(exchange::<4>);
        let [[a, c], [b, d], [e, g], [f, h]] = [[a, c], [b, d], [e, g], [f, h]].map(exchange::<8>);
        let [[a, e], [b, f], [c, g], [d, h]] = [[a, e], [b, f], [c, g], [d, h]].map(exchange::<16>);
        *square = [a, e, b, f, c, g, d, h];
    }
}

/// Exchanges the odd fields of `low` with the even ones of `high`.
#[inline(always)]
fn exchange<const BITS: u32>([low, high]: [u32; 2]) -> [u32; 2] {
    let differing = ((low >> BITS) ^ high) & (u32::MAX / ((1 << BITS) + 1));
    [low ^ (differing << BITS), high ^ differing]
}

/// From nibbles 0 to 7 to nibbles 0, 4, 1, 5, 2, 6, 3, 7.
#[inline(always)]
fn interleave(word: u32) -> u32 {
    swap(swap(word, 0x0000_ff00, 8), 0x00f0_00f0, 4)
}

/// Exchanges the bits of `mask` with those that are `apart` above them.
#[inline(always)]
fn swap(word: u32, mask: u32, apart: u32) -> u32 {
    let differing = ((word >> apart) ^ word) & mask;
    word ^ differing ^ (differing << apart)
}
