//! Super-blocks of indices into a codebook, whose *entries* are four or eight weights.
//!
//! A weight is `level · (2 · sub_scale + 1) · scale · factor`. Its entry and its sign bit choose the
//! level, so a block expands to four-bit indices into sixteen [`Levels`](super::Levels). In IQ1 one
//! sign bit serves a whole entry, and chooses which way its levels are moved.
//!
//! A [compact](super::compact) panel has these lines for each block.
//!
//! ```text
//! block      | scale | sub-scales | signs | low bits | high bit 0 | high bit 1 | … |
//! scale      | an f16 for each column, and half a line to spare |
//! sub-scales | sub-blocks 0 and 4: a byte for each column | 1 and 5 | 2 and 6 | 3 and 7 | 8 and 12 | …
//! signs      | a lane for each run: bit i of a nibble is for that nibble of the run's line i |
//!            | in IQ1, one lane with a bit for each entry |
//! low bits   | a byte for each entry |
//! high bit   | a line for each eight of those: bit i of a byte is for that byte of line i |
//! ```

use std::array::from_fn;

use bytemuck::{must_cast_mut, must_cast_ref};
use half::f16;

use super::block::read_u32;
use super::{
    Codes, Layout, Line, MAX_SUB_BLOCKS, PANEL_COLUMNS, RUN_LEN, SUPER_BLOCK_LEN, ScaleType,
    UNIT_LEN,
};
use crate::types::halves::widen_f16;

const RUNS: usize = SUPER_BLOCK_LEN / RUN_LEN;

/// The most lines that a block takes.
pub(super) const MAX_LINES: usize = 28;

/// What tells one format of this kind from another, besides the order of its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Codebook {
    /// These three are as in [`Entries`].
    pub lanes: &'static [u32],
    pub raised: &'static [u32],
    pub planes: [&'static [u8]; 2],
    /// The weights in one.
    pub entry_len: usize,
    pub has_sign_for_each_weight: bool,
    /// The weights that share a stored sub-scale. The layout may repeat it for shorter sub-blocks.
    pub sub_len: usize,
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

/// The entries of a codebook, in the forms that kernels look up.
#[repr(C, align(64))]
pub(super) struct Entries<const COUNT: usize> {
    /// As a lane of four-bit codes. Four weights fill its low nibbles.
    lanes: [u32; COUNT],
    /// Those four in the high nibbles. On Zen 5 a shift instead makes the look-up a quarter slower.
    raised: [u32; COUNT],
    /// As 16 bits: the low bytes, then the high ones. [`Codebook::offsets`] finds the weights in them.
    planes: [[u8; COUNT]; 2],
}

impl<const COUNT: usize> Entries<COUNT> {
    /// Takes entries of `len` weights that are in order, from the lowest bits.
    pub const fn new(len: usize, plain: [u16; COUNT]) -> Self {
        let (mut lanes, mut planes, bits, mut at) = ([0; COUNT], [[0; COUNT]; 2], 16 / len, 0);
        let mut raised = [0; COUNT];
        while at < COUNT * len {
            let (index, place) = (at / len, at % len);
            let rank = plain[index] as u32 >> (place * bits) & ((1 << bits) - 1);
            let bit = Codebook::offsets(len)[place % 4] as usize + place / 4 * 4;
            lanes[index] |= rank << bit_in_lane(place);
            raised[index] = lanes[index] << 4;
            planes[bit / 8][index] |= (rank << (bit % 8)) as u8;
            at += 1;
        }
        Self { lanes, raised, planes }
    }
}

/// Where the code of one of eight weights starts.
const fn bit_in_lane(place: usize) -> usize {
    place % 4 * 8 + place / 4 * 4
}

/// The signs of eight weights, each at the lowest bit of its weight's nibble in a lane.
static SPREAD_SIGNS: [u32; 256] = {
    let (mut table, mut at) = ([0; 256], 0);
    while at < 256 * 8 {
        let (signs, place) = (at / 8, at % 8);
        table[signs] |= (signs as u32 >> place & 1) << bit_in_lane(place);
        at += 1;
    }
    table
};

impl Codebook {
    /// `entries` hold ranks among `magnitudes`, of which there are up to eight.
    pub(super) const fn of_magnitudes<const COUNT: usize>(
        entries: &'static Entries<COUNT>,
        magnitudes: &[i8],
        sub_len: usize,
        factor: f32,
    ) -> Self {
        let (mut levels, mut rank) = ([0; 16], 0);
        while rank < magnitudes.len() {
            (levels[rank], levels[8 + rank]) = (magnitudes[rank], -magnitudes[rank]);
            rank += 1;
        }
        // Sixteen products with narrow levels fit in 16 bits, which makes them cheap to scale.
        let layout = if magnitudes[magnitudes.len() - 1] < 16 {
            Layout::of_levels(Codes::NarrowLevels, levels).with_sub_blocks(UNIT_LEN)
        } else {
            Layout::of_levels(Codes::MediumLevels, levels).with_sub_blocks(sub_len)
        };
        Self {
            lanes: &entries.lanes,
            raised: &entries.raised,
            planes: [&entries.planes[0], &entries.planes[1]],
            entry_len: if magnitudes.len() > 4 { 4 } else { 8 },
            has_sign_for_each_weight: true,
            sub_len,
            factor,
            // An f16 times the factor may be too small for an f16.
            layout: Layout { scale: ScaleType::F32, ..layout },
        }
    }

    /// For each byte of a lane of codes, the bit at which it starts in the 16 of an entry.
    #[inline(always)]
    pub const fn offsets(entry_len: usize) -> [u8; 4] {
        if entry_len == 4 { [0, 4, 8, 12] } else { [0, 2, 8, 10] }
    }

    /// The bits of an index beyond its low eight.
    #[inline(always)]
    pub const fn high_bits(&self) -> usize {
        self.lanes.len().ilog2() as usize - 8
    }

    /// The first lines of a block's signs, low bits and high bits.
    #[inline(always)]
    pub const fn starts(&self) -> [usize; 3] {
        let signs = 1 + SUPER_BLOCK_LEN / 8 / self.sub_len;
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
        let mut codes = [0; SUPER_BLOCK_LEN];
        for (codes, &index) in codes.chunks_exact_mut(self.entry_len).zip(&block.indices) {
            let entry = self.lanes[usize::from(index)];
            for (place, code) in codes.iter_mut().enumerate() {
                *code = (entry >> bit_in_lane(place) & 0xf) as u8;
            }
        }
        from_fn(|place| codes[place] | (block.signs[place / 8] >> (place % 8) & 1) << 3)
    }

    /// The scale and the sub-scales of the expanded block.
    fn factors(&self, block: &Indexed) -> (f32, [i8; MAX_SUB_BLOCKS]) {
        let scale = widen_f16(f16::from_bits(block.scale)) * self.factor;
        let repeats = self.sub_len * self.layout.sub_blocks() / SUPER_BLOCK_LEN;
        (scale, from_fn(|sub| 2 * block.sub_scales[sub / repeats] as i8 + 1))
    }

    pub(super) fn values(&self, block: &Indexed) -> [f32; SUPER_BLOCK_LEN] {
        let (layout, codes, (scale, sub_scales)) =
            (self.layout, self.codes(block), self.factors(block));
        from_fn(|place| {
            let level = i32::from(layout.integer(codes[place])) - layout.centre();
            level as f32 * (scale * f32::from(sub_scales[layout.sub_block_of(place)]))
        })
    }

    pub(super) fn expand_column(&self, from: &[Line], column: usize, to: &mut [Line]) {
        let (block, place) = (self.read(from, column), self.layout.place(0));
        let (codes, (scale, sub_scales)) = (self.codes(&block), self.factors(&block));
        for (run, lines) in codes.as_chunks().0.iter().zip(place.codes_mut(to).chunks_mut(4)) {
            self.layout.codes.write_run(run, column, lines);
        }
        place.header_mut(to).field_mut::<f32, 4>(0)[column] = scale;
        place.sub_header_mut(to).set(column, &sub_scales, &[]);
    }

    /// The line of an entry's high bit, and its bit in a lane.
    #[inline(always)]
    fn find_high(&self, bit: usize, entry: usize) -> (usize, usize) {
        let line = self.starts()[2] + (bit * self.entries_in_block() + entry) / 32;
        (line, entry % 4 * 8 + entry / 4 % 8)
    }

    #[inline(always)]
    pub(super) fn write(&self, block: &Indexed, column: usize, lines: &mut [Line]) {
        must_cast_mut::<_, [u16; 2 * PANEL_COLUMNS]>(&mut lines[0])[column] = block.scale;
        let [signs, low, high] = self.starts();
        for (line, eight) in lines[1..signs].iter_mut().zip(block.sub_scales.as_chunks::<8>().0) {
            let quarters: &mut [[u8; PANEL_COLUMNS]; 4] = must_cast_mut(line);
            (0..4).for_each(|sub| quarters[sub][column] = eight[sub] | eight[4 + sub] << 4);
        }
        let mut lanes = [0_u32; MAX_LINES];
        for (run, &four) in block.signs.as_chunks::<4>().0.iter().enumerate() {
            if self.has_sign_for_each_weight {
                let spread = |line: usize| SPREAD_SIGNS[usize::from(four[line])] << line;
                lanes[signs + run] = spread(0) | spread(1) | spread(2) | spread(3);
            } else {
                let bits = u32::from_le_bytes(four) & 0x0804_0201;
                lanes[signs] |= bits.wrapping_mul(0x0101_0101) >> 24 << (4 * run);
            }
        }
        let (low_bytes, high_bytes) =
            (block.indices.map(|index| index as u8), block.indices.map(|index| (index >> 8) as u8));
        for line in 0..high - low {
            lanes[low + line] = read_u32(&low_bytes, 4 * line);
            for bit in 0..self.high_bits() {
                let (plane, shift) = self.find_high(bit, 4 * line);
                lanes[plane] |= (read_u32(&high_bytes, 4 * line) >> bit & 0x0101_0101) << shift;
            }
        }
        for (line, lane) in lines.iter_mut().zip(lanes).skip(signs) {
            line.0[column] = lane.to_le_bytes();
        }
    }

    pub(super) fn read(&self, lines: &[Line], column: usize) -> Indexed {
        let (lane, [signs, low, _]) =
            (|line: usize| u32::from_le_bytes(lines[line].0[column]), self.starts());
        let sub_scale = |sub: usize| {
            let quarters: &[[u8; PANEL_COLUMNS]; 4] = must_cast_ref(&lines[1 + sub / 8]);
            quarters[sub % 4][column] >> (sub & 4) & 0xf
        };
        let index = |entry: usize| {
            let low = lines[low + entry / 4].0[column][entry % 4];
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
            indices: from_fn(
                |entry| if entry < self.entries_in_block() { index(entry) } else { 0 },
            ),
            signs: from_fn(signs_of),
        }
    }
}

/// Seven stored signs, and an eighth that makes the number of negative weights even.
#[inline(always)]
pub(super) fn with_parity(bits: u32) -> u8 {
    // Outside the kernels there is no instruction that counts bits.
    static ALL: [u8; 128] = {
        let (mut table, mut seven) = ([0; 128], 0_u8);
        while seven < 128 {
            table[seven as usize] = seven | (seven.count_ones() as u8) << 7;
            seven += 1;
        }
        table
    };
    ALL[bits as usize % 128]
}
