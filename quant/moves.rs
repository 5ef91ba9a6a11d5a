//! Packing as a list of bit moves, which a vector kernel makes for sixteen rows at once.
//!
//! Each packed bit is the XOR of a constant and some source bits, usually of one. So a format needs
//! no vector code of its own: its list is found by giving its plain packer one set bit at a time.

use std::sync::OnceLock;

use bytemuck::{Zeroable, must_cast_slice};

use super::formats::{exponent_of, power_bits};
use super::{Layout, Line, PANEL_COLUMNS, SUPER_BLOCK_LEN, ScaleType};
use crate::types::memory::clear_for;
use crate::types::{Format, Result};

/// The most that a step reads of a row, and the most that it writes. Both are Q8_0's.
pub(crate) const MAX_STEP_BYTES: usize = 272;
pub(crate) const MAX_STEP_LINES: usize = 68;

/// How to pack one *step* along K: the same bytes of every row, into whole lines.
pub(crate) struct Moves {
    pub step_bytes: usize,
    pub step_lines: usize,
    /// Together they cover the lines.
    pub outputs: Vec<Output>,
    /// Those of each output in turn.
    pub moves: Vec<Move>,
}

/// A value of one, two or four bytes for each column.
pub(crate) struct Output {
    /// In quarters of a line.
    pub start: u16,
    pub bytes: u8,
    pub moves: u8,
    pub constant: u32,
}

/// `output ^= word.rotate_left(rotation) & mask`, for one little-endian word of each row.
pub(crate) struct Move {
    pub word: u8,
    pub rotation: u32,
    pub mask: u32,
}

/// One source bit's part in one bit of an output.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Effect {
    start: u16,
    bytes: u8,
    word: u8,
    rotation: u8,
    bit: u8,
}

impl Moves {
    /// The first call for a format takes about a millisecond.
    pub fn of(format: Format) -> Result<&'static Self> {
        static ALL: [OnceLock<Moves>; Format::ALL.len()] = [const { OnceLock::new() }; _];
        let known = &ALL[Format::ALL.iter().take_while(|&&other| other != format).count()];
        if let Some(moves) = known.get() {
            return Ok(moves);
        }
        let moves = Self::find(format)?;
        Ok(known.get_or_init(|| moves))
    }

    fn find(format: Format) -> Result<Self> {
        let codec = format.codec();
        let len = SUPER_BLOCK_LEN / if codec.block_len == 1 { codec.block_bytes } else { 1 };
        let step_bytes = len / codec.block_len * codec.block_bytes;
        let plain_lines = codec.layout.lines(len / codec.layout.block_len);
        let step_lines = codec.compact.map_or(plain_lines, |compact| compact.lines());
        // In column 1, where a byte is within its quarter also tells how wide its output is.
        let pack = |bit: Option<usize>| {
            let (mut rows, mut lines) = ([0; 2 * MAX_STEP_BYTES], [Line::zeroed(); MAX_STEP_LINES]);
            bit.inspect(|bit| rows[step_bytes + bit / 8] = 1 << (bit % 8));
            (codec.pack_panel)(&rows[..2 * step_bytes], step_bytes, len, &mut lines[..step_lines]);
            map_powers(codec.layout, &mut lines[..step_lines], |bits| exponent_of(bits).into());
            lines
        };
        let (zeros, mut effects) = (pack(None), Vec::new());
        let zeros: &[[u64; 2]] = must_cast_slice(&zeros[..step_lines]);
        // A sign counts in its parity too, and the top bit of a sub-scale in its extension.
        clear_for(&mut effects, 2 * 8 * step_bytes)?;
        for source in 0..8 * step_bytes {
            let lines = pack(Some(source));
            for (start, (one, zero)) in (0..).zip(must_cast_slice(&lines).iter().zip(zeros)) {
                let [one, _]: &[u64; 2] = one;
                let mut changed = u64::from_le(one ^ zero[0]);
                while changed != 0 {
                    let place = changed.trailing_zeros() as u8;
                    let (bytes, word) = (1 << (place / 8).ilog2(), (source / 32) as u8);
                    let bit = place - 8 * bytes;
                    let rotation = bit.wrapping_sub(source as u8) % 32;
                    effects.push(Effect { start, bytes, word, rotation, bit });
                    changed &= changed - 1;
                }
            }
        }
        effects.sort_unstable();
        let mut found = Self { step_bytes, step_lines, outputs: Vec::new(), moves: Vec::new() };
        found.merge(&effects, zeros)?;
        Ok(found)
    }

    /// `zeros` are the quarters that a source of zeros gives.
    fn merge(&mut self, effects: &[Effect], zeros: &[[u64; 2]]) -> Result<()> {
        clear_for(&mut self.outputs, zeros.len())?;
        let is_one_move =
            |a: &Effect, b: &Effect| (a.start, a.word, a.rotation) == (b.start, b.word, b.rotation);
        clear_for(&mut self.moves, effects.chunk_by(is_one_move).count())?;
        let (mut all, mut start) = (effects.chunk_by(is_one_move).peekable(), 0);
        while let Some(&[zero, _]) = zeros.get(usize::from(start)) {
            // A quarter that nothing reaches is padding.
            let mut output = Output { start, bytes: 1, moves: 0, constant: 0 };
            while let Some(bits) = all.next_if(|bits| bits[0].start == start) {
                let Effect { bytes, word, rotation, .. } = bits[0];
                let mask = bits.iter().map(|effect| 1 << effect.bit).sum();
                self.moves.push(Move { word, rotation: rotation.into(), mask });
                (output.bytes, output.moves) = (bytes, output.moves + 1);
            }
            output.constant = (u64::from_le(zero) >> (8 * output.bytes)) as u32;
            start += u16::from(output.bytes);
            self.outputs.push(output);
        }
        Ok(())
    }
}

/// The one thing that moves cannot do: they leave a power of two as its exponent.
#[inline(always)]
pub(crate) fn raise_powers(layout: Layout, step: &mut [Line]) {
    map_powers(layout, step, |exponent| power_bits(exponent as u8));
}

#[inline(always)]
fn map_powers(layout: Layout, step: &mut [Line], change: impl Fn(u16) -> u16) {
    if layout.scale == ScaleType::Power {
        for block in 0..SUPER_BLOCK_LEN / layout.block_len {
            let scales: &mut [u16; PANEL_COLUMNS] =
                layout.place(block).header_mut(step).field_mut::<_, 2>(0);
            scales.iter_mut().for_each(|scale| *scale = change(*scale));
        }
    }
}
