//! Looking indices up with plain loads. Gathers are no faster on AMD, and much slower on Intel with
//! the microcode against Downfall.

use std::array::from_fn;

use bytemuck::{Zeroable, must_cast_slice, must_cast_slice_mut};

use super::{Codes, LookUp, prefetch_ahead};
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::{Codebook, Line};

pub(crate) struct OneByOne;

impl<L: Lanes> LookUp<L> for OneByOne {
    #[inline(always)]
    fn look_up(lanes: L, book: &Codebook, low: &[Line], high: &[Line], codes: &mut Codes) {
        prefetch_ahead(lanes, low);
        if let Ok(entries) = book.lanes.try_into() {
            let write = if book.entry_len == 4 { write_short::<4> } else { write_short::<8> };
            return write(entries, low, codes);
        }
        let (mut pairs, planes) = ([[Line::zeroed(); 2]; 8], low.len() / 8);
        for (plane, (low, codes)) in
            low.chunks_exact(8).zip(codes.chunks_exact_mut(32 / planes)).enumerate()
        {
            for (index, (low, [even, odd])) in (0..).zip(low.iter().zip(&mut pairs)) {
                let (low, mut top) = (lanes.load(low), lanes.splat(0));
                for line in high[plane..].iter().step_by(planes).rev() {
                    top = lanes.add_ints(
                        lanes.add_ints(top, top),
                        lanes.bits(lanes.load(line), index, 0x0101_0101),
                    );
                }
                lanes.store(
                    lanes.add_ints(
                        lanes.bits(low, 0, 0x00ff_00ff),
                        lanes.bits_up(top, 8, 0xff00_ff00),
                    ),
                    even,
                );
                lanes.store(
                    lanes
                        .add_ints(lanes.bits(low, 8, 0x00ff_00ff), lanes.bits(top, 0, 0xff00_ff00)),
                    odd,
                );
            }
            let write = if book.entry_len == 4 { write_long::<4> } else { write_long::<8> };
            write(book.lanes, &pairs, codes);
        }
    }
}

// Outside `Lanes::enter`, the compiler cannot turn these two into gathers.

/// For indices that are one byte.
#[inline(never)]
fn write_short<const ENTRY_LEN: usize>(entries: &[u32; 256], low: &[Line], codes: &mut [Line]) {
    let outs = must_cast_slice_mut(codes).chunks_exact_mut(ENTRY_LEN / 2);
    for (words, out) in must_cast_slice::<_, [u32; LANES]>(low).iter().zip(outs) {
        for (lane, &word) in words.iter().enumerate() {
            put::<ENTRY_LEN>(
                from_fn(|entry| entries[(word >> (8 * entry) & 0xff) as usize]),
                lane,
                out,
            );
        }
    }
}

/// For `pairs` of lines that have indices 0 and 2 in the halves of each lane, and then 1 and 3.
#[inline(never)]
#[expect(clippy::needless_range_loop, reason = "the lane is the inner index")]
fn write_long<const ENTRY_LEN: usize>(entries: &[u32], pairs: &[[Line; 2]; 8], codes: &mut [Line]) {
    let (last, outs) =
        (entries.len() - 1, must_cast_slice_mut(codes).chunks_exact_mut(ENTRY_LEN / 2));
    let entries = &entries[..=last];
    for (pair, out) in must_cast_slice::<_, [[[u16; 2]; LANES]; 2]>(pairs).iter().zip(outs) {
        for lane in 0..LANES {
            let index = |entry: usize| usize::from(pair[entry % 2][lane][entry / 2]) & last;
            put::<ENTRY_LEN>(from_fn(|entry| entries[index(entry)]), lane, out);
        }
    }
}

#[inline(always)]
fn put<const ENTRY_LEN: usize>([a, b, c, d]: [u32; 4], lane: usize, out: &mut [[u32; LANES]]) {
    if ENTRY_LEN == 4 {
        [out[0][lane], out[1][lane]] = [a | b << 4, c | d << 4];
    } else {
        [out[0][lane], out[1][lane], out[2][lane], out[3][lane]] = [a, b, c, d];
    }
}
