//! Looking up 64 indices at once, with permutes that each cover 128 bytes of a codebook.

#![expect(clippy::needless_range_loop, reason = "the indices name registers")]

use super::{Codes, LookUp};
use crate::kernels::vector::prefetch::prefetch_compact;
use crate::kernels::vector::{Lanes, unroll};
use crate::quant::{Codebook, Line};

/// Lanes that have AVX-512 VBMI. A mask has a bit for each byte.
pub(crate) trait Permutes: Lanes {
    /// The bytes in which this `bit` is set.
    fn bytes_with(self, bytes: Self::Ints, bit: u32) -> u64;
    fn blend_bytes(self, mask: u64, clear: Self::Ints, set: Self::Ints) -> Self::Ints;
    /// The entry for the seven low bits of each byte.
    fn permute_bytes(self, table: &[u8; 128], indices: Self::Ints) -> Self::Ints;
    /// In each pair of lanes, the bytes that start at these bits. They wrap round.
    fn pick_bytes(self, ints: Self::Ints, offsets: [u8; 8]) -> Self::Ints;
}

/// The lines of indices that share each load of a table. The large ones do not fit in registers.
const TOGETHER: usize = 2;

pub(crate) struct ByPermutes;

impl<L: Permutes> LookUp<L> for ByPermutes {
    #[inline(always)]
    fn look_up(lanes: L, book: &Codebook, low: &[Line], high: &[Line], codes: &mut Codes) {
        match (book.entry_len, book.high_bits()) {
            (4, 0) => look_up::<L, 4, 0>(lanes, book, low, high, codes),
            (4, 1) => look_up::<L, 4, 1>(lanes, book, low, high, codes),
            (8, 0) => look_up::<L, 8, 0>(lanes, book, low, high, codes),
            (8, 1) => look_up::<L, 8, 1>(lanes, book, low, high, codes),
            (8, 2) => look_up::<L, 8, 2>(lanes, book, low, high, codes),
            (8, 3) => look_up::<L, 8, 3>(lanes, book, low, high, codes),
            _ => unreachable!("no format has such a codebook"),
        }
    }
}

#[inline(always)]
fn look_up<L: Permutes, const ENTRY_LEN: usize, const HIGH_BITS: usize>(
    lanes: L,
    book: &Codebook,
    low: &[Line],
    high: &[Line],
    codes: &mut Codes,
) {
    let (planes, low) = (8 / ENTRY_LEN, &low[..64 / ENTRY_LEN]);
    let tables = [&book.planes[0][..256 << HIGH_BITS], &book.planes[1][..256 << HIGH_BITS]];
    let groups = low.as_chunks::<TOGETHER>().0.iter();
    for (group, (lines, out)) in
        groups.zip(codes.chunks_exact_mut(TOGETHER * ENTRY_LEN / 2)).enumerate()
    {
        prefetch_compact(lanes, lines);
        let (mut low, mut masks) = ([lanes.splat(0); TOGETHER], [[0; 4]; TOGETHER]);
        for line in 0..TOGETHER {
            let index = TOGETHER * group + line;
            low[line] = lanes.load(&lines[line]);
            masks[line][0] = lanes.bytes_with(low[line], 7);
            for bit in 0..HIGH_BITS {
                let high = lanes.load(&high[bit * planes + index / 8]);
                masks[line][1 + bit] = lanes.bytes_with(high, index as u32 % 8);
            }
        }
        let first = select::<L, HIGH_BITS>(lanes, tables[0], low, masks);
        let second = select::<L, HIGH_BITS>(lanes, tables[1], low, masks);
        for line in 0..TOGETHER {
            write_codes::<L, ENTRY_LEN>(
                lanes,
                first[line],
                second[line],
                &mut out[line * ENTRY_LEN / 2..],
            );
        }
    }
}

/// The byte of `table` for each index, whose bits from the eighth on are in `masks`.
#[inline(always)]
fn select<L: Permutes, const HIGH_BITS: usize>(
    lanes: L,
    table: &[u8],
    low: [L::Ints; TOGETHER],
    masks: [[u64; 4]; TOGETHER],
) -> [L::Ints; TOGETHER] {
    let (parts, mut found) = (table.as_chunks().0, [low; 8]);
    unroll!(pair < 2_usize.pow(HIGH_BITS as u32) => {
        for line in 0..TOGETHER {
            let clear = lanes.permute_bytes(&parts[2 * pair], low[line]);
            let set = lanes.permute_bytes(&parts[2 * pair + 1], low[line]);
            found[pair][line] = lanes.blend_bytes(masks[line][0], clear, set);
        }
    });
    for bit in 1..=HIGH_BITS {
        for pair in 0..1 << (HIGH_BITS - bit) {
            for line in 0..TOGETHER {
                let (clear, set) = (found[2 * pair][line], found[2 * pair + 1][line]);
                found[pair][line] = lanes.blend_bytes(masks[line][bit], clear, set);
            }
        }
    }
    found[0]
}

/// From the `first` and the `second` bytes of four entries in each lane.
#[inline(always)]
fn write_codes<L: Permutes, const ENTRY_LEN: usize>(
    lanes: L,
    first: L::Ints,
    second: L::Ints,
    out: &mut [Line],
) {
    // Entries 0 and 2 of each lane in its halves, and entries 1 and 3.
    let pairs = [
        lanes.add_ints(lanes.bits(first, 0, 0x00ff_00ff), lanes.bits_up(second, 8, 0xff00_ff00)),
        lanes.add_ints(lanes.bits(first, 8, 0x00ff_00ff), lanes.bits(second, 0, 0xff00_ff00)),
    ];
    unroll!(line < ENTRY_LEN / 2 => {
        let codes = if ENTRY_LEN == 8 {
            spread(lanes, pairs[line % 2], 8, line as u8 / 2 * 16, 0x3333_3333)
        } else {
            let low = spread(lanes, pairs[0], 4, line as u8 * 16, 0x0f0f_0f0f);
            lanes.add_ints(low, spread(lanes, pairs[1], 4, line as u8 * 16 + 60, 0xf0f0_f0f0))
        };
        lanes.store(codes, &mut out[line]);
    });
}

/// From the entry at bit `start` of each lane to a nibble or two in each byte.
#[inline(always)]
fn spread<L: Permutes>(lanes: L, pair: L::Ints, entry_len: usize, start: u8, mask: u32) -> L::Ints {
    let lane = u64::from(
        u32::from_le_bytes(Codebook::offsets(entry_len)) + u32::from(start) * 0x0101_0101,
    );
    let offsets = (lane | (lane + 0x2020_2020) << 32) & 0x3f3f_3f3f_3f3f_3f3f;
    lanes.bits(lanes.pick_bytes(pair, offsets.to_le_bytes()), 0, mask)
}
