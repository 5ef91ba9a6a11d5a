//! Super-blocks of indices into a codebook, whose *entries* are four or eight weights.
//!
//! A weight is `level · (2 · sub_scale + 1) · scale · factor`. Its entry and its sign bit choose the
//! level, so a block expands to four-bit indices into sixteen [`Levels`](super::Levels). In IQ1 one
//! sign bit serves a whole entry, and chooses which way its levels are moved.
//!
//! A [compact](super::compact) panel has these lines for each block. A *pair* is two consecutive
//! entries, which are looked up in the two halves of a lane.
//!
//! ```text
//! block      | scale | sub-scales | signs | low bits | high bit 0 | high bit 1 | … |
//! scale      | an f16 for each column, and half a line to spare |
//! sub-scales | sub-blocks 0 and 4: a byte for each column | 1 and 5 | 2 and 6 | 3 and 7 | 8 and 12 | …
//! signs      | a lane for each run: bit i of a nibble is for that nibble of the run's line i |
//!            | in IQ1, one lane with a bit for each entry |
//! low bits   | a lane for each two pairs: entries 0, 2, 1, 3 |
//! high bit   | a lane for each sixteen pairs: a bit of each half for each |
//! ```

use std::array::from_fn;

use bytemuck::{must_cast_mut, must_cast_ref};
use half::f16;

use super::codec::Codec;
use super::compact::MAX_EXPANDED_LINES;
use super::{
    Codes, Compact, Layout, Line, MAX_SUB_BLOCKS, PANEL_COLUMNS, RUN_LEN, SUPER_BLOCK_LEN, ScaleType,
};
use crate::types::element::FloatsMut;
use crate::types::halves::widen_f16;

const RUNS: usize = SUPER_BLOCK_LEN / RUN_LEN;

/// What tells one format of this kind from another, besides the order of its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Codebook {
    /// As [`arrange`] leaves them.
    pub entries: &'static [u16],
    /// The weights in one.
    pub entry_len: usize,
    pub has_sign_for_each_weight: bool,
    /// A power of two.
    pub factor: f32,
    /// What its blocks expand to.
    pub layout: Layout,
}

/// One block of one output column, free of any byte order.
pub(super) struct Indexed {
    /// The bits of an f16.
    pub scale: u16,
    /// Four bits each.
    pub sub_scales: [u8; MAX_SUB_BLOCKS],
    pub indices: [u16; SUPER_BLOCK_LEN / 4],
    /// A bit for each weight, the first lowest.
    pub signs: [u8; SUPER_BLOCK_LEN / 8],
}

/// A source format of such blocks, as it is stored in a file.
pub(super) trait CodebookFormat {
    const BYTES: usize;
    const CODEBOOK: Codebook;

    /// Reads [`Self::BYTES`] bytes without loss. Any bytes are a valid block.
    fn decode(bytes: &[u8]) -> Indexed;

    /// The inverse of [`Self::decode`], into bytes that start as zero.
    fn encode(block: &Indexed, bytes: &mut [u8]);
}

/// The first bit of weight number `place` in an entry. In this order, the kernels get from a pair
/// of entries to lines of nibbles in the fewest steps.
const fn bit_in_entry(entry_len: usize, place: usize) -> usize {
    if entry_len == 4 { [0, 8, 4, 12][place] } else { [0, 8, 2, 10, 4, 12, 6, 14][place] }
}

/// Takes entries whose weights are in order, from the lowest bits.
pub(super) const fn arrange<const COUNT: usize>(entry_len: usize, plain: [u16; COUNT]) -> [u16; COUNT] {
    let (mut entries, bits, mut at) = ([0; COUNT], 16 / entry_len, 0);
    while at < COUNT * entry_len {
        let (index, place) = (at / entry_len, at % entry_len);
        let rank = plain[index] >> (place * bits) & ((1 << bits) - 1);
        entries[index] |= rank << bit_in_entry(entry_len, place);
        at += 1;
    }
    entries
}

/// The signs of eight weights, each at the lowest bit of its weight's nibble in a lane.
static SPREAD_SIGNS: [u32; 256] = {
    let (mut table, mut at) = ([0; 256], 0);
    while at < 256 * 8 {
        let (signs, place) = (at / 8, at % 8);
        table[signs] |= (signs as u32 >> place & 1) << (place % 4 * 8 + place / 4 * 4);
        at += 1;
    }
    table
};

impl Codebook {
    /// `entries` hold ranks among `magnitudes`, of which there are up to eight.
    pub(super) const fn of_magnitudes(
        entries: &'static [u16],
        magnitudes: &[i8],
        sub_len: usize,
        factor: f32,
    ) -> Self {
        let (mut levels, mut rank) = ([0; 16], 0);
        while rank < magnitudes.len() {
            (levels[rank], levels[8 + rank]) = (magnitudes[rank], -magnitudes[rank]);
            rank += 1;
        }
        let entry_len = if magnitudes.len() > 4 { 4 } else { 8 };
        let layout = Self::layout_of(levels, sub_len);
        Self { entries, entry_len, has_sign_for_each_weight: true, factor, layout }
    }

    /// An f16 times the factor may be too small for an f16.
    pub(super) const fn layout_of(levels: [i8; 16], sub_len: usize) -> Layout {
        let layout = Layout::of_levels(Codes::MediumLevels, levels).with_sub_blocks(sub_len);
        Layout { scale: ScaleType::F32, ..layout }
    }

    /// The bits of an index beyond its low eight.
    #[inline(always)]
    pub const fn high_bits(&self) -> usize {
        self.entries.len().ilog2() as usize - 8
    }

    /// The first lines of a block's signs, low bits and high bits.
    #[inline(always)]
    pub const fn starts(&self) -> [usize; 3] {
        let signs = 1 + self.layout.sub_blocks() / 8;
        let low = signs + if self.has_sign_for_each_weight { RUNS } else { 1 };
        [signs, low, low + self.entries_in_block() / 4]
    }

    #[inline(always)]
    pub const fn lines(&self) -> usize {
        self.starts()[2] + self.high_bits() * self.entries_in_block() / 32
    }

    #[inline(always)]
    const fn entries_in_block(&self) -> usize {
        SUPER_BLOCK_LEN / self.entry_len
    }

    /// The index of each weight's level.
    fn codes(&self, block: &Indexed) -> [u8; SUPER_BLOCK_LEN] {
        let (len, mask) = (self.entry_len, (1 << (16 / self.entry_len)) - 1);
        let mut codes = [0; SUPER_BLOCK_LEN];
        for (codes, &index) in codes.chunks_exact_mut(len).zip(&block.indices) {
            let entry = self.entries[usize::from(index)];
            for (place, code) in codes.iter_mut().enumerate() {
                *code = (entry >> bit_in_entry(len, place) & mask) as u8;
            }
        }
        from_fn(|place| codes[place] | (block.signs[place / 8] >> (place % 8) & 1) << 3)
    }

    /// The scale and the sub-scales of the expanded block.
    fn factors(&self, block: &Indexed) -> (f32, [i8; MAX_SUB_BLOCKS]) {
        let scale = widen_f16(f16::from_bits(block.scale)) * self.factor;
        (scale, block.sub_scales.map(|bits| 2 * bits as i8 + 1))
    }

    fn values(&self, block: &Indexed) -> [f32; SUPER_BLOCK_LEN] {
        let (layout, codes, (scale, sub_scales)) = (self.layout, self.codes(block), self.factors(block));
        from_fn(|place| {
            let level = i32::from(layout.integer(codes[place])) - layout.centre();
            level as f32 * (scale * f32::from(sub_scales[layout.sub_block_of(place)]))
        })
    }

    pub(super) fn expand_column(&self, from: &[Line], column: usize, to: &mut [Line]) {
        let (block, place) = (self.read(from, column), self.layout.place(0));
        let (codes, (scale, sub_scales)) = (self.codes(&block), self.factors(&block));
        for (run, lines) in codes.as_chunks().0.iter().zip(place.codes_mut(to).chunks_mut(4)) {
            Codes::MediumLevels.write_run(run, column, lines);
        }
        place.header_mut(to).field_mut::<f32, 4>(0)[column] = scale;
        place.sub_header_mut(to).set(column, &sub_scales, &[]);
    }

    /// The line of an entry's high bit, and its bit in a lane.
    #[inline(always)]
    fn find_high(&self, bit: usize, entry: usize) -> (usize, usize) {
        let line = self.starts()[2] + (bit * self.entries_in_block() + entry) / 32;
        (line, entry % 2 * 16 + entry / 2 % 16)
    }

    #[inline(always)]
    fn write(&self, block: &Indexed, column: usize, lines: &mut [Line]) {
        must_cast_mut::<_, [u16; 2 * PANEL_COLUMNS]>(&mut lines[0])[column] = block.scale;
        let [signs, low, high] = self.starts();
        for (line, eight) in lines[1..signs].iter_mut().zip(block.sub_scales.as_chunks::<8>().0) {
            let quarters: &mut [[u8; PANEL_COLUMNS]; 4] = must_cast_mut(line);
            (0..4).for_each(|sub| quarters[sub][column] = eight[sub] | eight[4 + sub] << 4);
        }
        let mut lanes = [0_u32; MAX_EXPANDED_LINES];
        for (index, &bits) in block.signs.iter().enumerate() {
            if self.has_sign_for_each_weight {
                lanes[signs + index / 4] |= SPREAD_SIGNS[usize::from(bits)] << (index % 4);
            } else {
                lanes[signs] |= u32::from(bits & 1) << index;
            }
        }
        for (lane, &[a, b, c, d]) in lanes[low..high].iter_mut().zip(block.indices.as_chunks().0) {
            *lane = u32::from_le_bytes([a as u8, c as u8, b as u8, d as u8]);
        }
        for bit in 0..self.high_bits() {
            for (entry, &index) in block.indices[..self.entries_in_block()].iter().enumerate() {
                let (line, shift) = self.find_high(bit, entry);
                lanes[line] |= u32::from(index >> (8 + bit) & 1) << shift;
            }
        }
        for (line, lane) in lines.iter_mut().zip(lanes).skip(signs) {
            line.0[column] = lane.to_le_bytes();
        }
    }

    fn read(&self, lines: &[Line], column: usize) -> Indexed {
        let (lane, [signs, low, _]) = (|line: usize| u32::from_le_bytes(lines[line].0[column]), self.starts());
        let sub_scale = |sub: usize| {
            let quarters: &[[u8; PANEL_COLUMNS]; 4] = must_cast_ref(&lines[1 + sub / 8]);
            quarters[sub % 4][column] >> (sub & 4) & 0xf
        };
        let index = |entry: usize| {
            let low = lines[low + entry / 4].0[column][[0, 2, 1, 3][entry % 4]];
            (0..self.high_bits()).fold(u16::from(low), |index, bit| {
                let (line, shift) = self.find_high(bit, entry);
                index | ((lane(line) >> shift & 1) as u16) << (8 + bit)
            })
        };
        let signs_of = |eight: usize| {
            if !self.has_sign_for_each_weight {
                return (lane(signs) >> eight & 1) as u8 * u8::MAX;
            }
            let bits = lane(signs + eight / 4) >> (eight % 4);
            (0..8).map(|place| u8::from(bits & SPREAD_SIGNS[1 << place] != 0) << place).sum()
        };
        Indexed {
            scale: must_cast_ref::<_, [u16; 2 * PANEL_COLUMNS]>(&lines[0])[column],
            sub_scales: from_fn(sub_scale),
            indices: from_fn(|entry| if entry < self.entries_in_block() { index(entry) } else { 0 }),
            signs: from_fn(signs_of),
        }
    }
}

/// Seven stored signs, and an eighth that makes the number of negative weights even.
#[inline(always)]
pub(super) fn with_parity(bits: u32) -> u8 {
    let seven = bits as u8 & 0x7f;
    seven | (seven.count_ones() as u8) << 7
}

impl Codec {
    pub(super) const fn of_codebook<F: CodebookFormat>() -> Self {
        assert!(Compact::expanded_lines(F::CODEBOOK.layout) <= MAX_EXPANDED_LINES);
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
    for (index, lines) in panel.chunks_exact_mut(F::CODEBOOK.lines()).enumerate() {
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
