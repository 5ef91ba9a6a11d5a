//! Looking indices up with plain loads. Gathers are no faster on AMD, and much slower on Intel with
//! the microcode against Downfall.

use bytemuck::{Zeroable, must_cast_slice, must_cast_slice_mut};

use super::{Codes, LookUp};
use crate::kernels::vector::prefetch::prefetch_compact;
use crate::kernels::vector::{LANES, Lanes, unroll};
use crate::quant::{Codebook, Line};

pub(crate) struct OneByOne;

impl<L: Lanes> LookUp<L> for OneByOne {
    #[inline(always)]
    fn look_up(lanes: L, book: &Codebook, low: &[Line], high: &[Line], codes: &mut Codes) {
        prefetch_compact(lanes, low);
        if let (Ok(entries), Ok(raised)) = (book.lanes.try_into(), book.raised.try_into()) {
            return match book.entry_len {
                4 => fours_by_bytes(entries, raised, low, codes),
                _ => eights_by_bytes(entries, low, codes),
            };
        }
        let (mut pairs, planes) = ([[Line::zeroed(); 2]; 8], low.len() / 8);
        for (plane, (low, codes)) in
            low.chunks_exact(8).zip(codes.chunks_exact_mut(32 / planes)).enumerate()
        {
            for (index, (low, [even, odd])) in (0..).zip(low.iter().zip(&mut pairs)) {
                let (low, mut top) = (lanes.load(low), lanes.splat(0));
                unroll!(bit < 3 => {
                    if let Some(line) = high.get(bit * planes + plane) {
                        let bits = lanes.bits(lanes.load(line), index, 0x0101_0101);
                        top = lanes.add_ints(top, lanes.bits_up(bits, bit as u32, u32::MAX));
                    }
                });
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
            match book.entry_len {
                4 => fours_by_halves(book.lanes, book.raised, &pairs, codes),
                _ => eights_by_halves(book.lanes, &pairs, codes),
            }
        }
    }
}

// These write entries of four or eight weights, whose indices are bytes or halves of a lane. Outside
// `Lanes::enter`, the compiler cannot turn them into gathers.

/// Pairs of lines that have indices 0 and 2 in the halves of each lane, and then 1 and 3.
type Pairs = [[Line; 2]; 8];

#[inline(never)]
fn fours_by_bytes(entries: &[u32; 256], raised: &[u32; 256], low: &[Line], codes: &mut [Line]) {
    let outs = must_cast_slice_mut::<_, [u32; LANES]>(codes).as_chunks_mut::<2>().0;
    for (words, outs) in must_cast_slice::<_, [[u16; 2]; LANES]>(low).iter().zip(outs) {
        for (half, out) in outs.iter_mut().enumerate() {
            for (out, word) in out.iter_mut().zip(words) {
                *out =
                    entries[usize::from(word[half] & 0xff)] | raised[usize::from(word[half] >> 8)];
            }
        }
    }
}

#[inline(never)]
fn eights_by_bytes(entries: &[u32; 256], low: &[Line], codes: &mut [Line]) {
    let outs = must_cast_slice_mut::<_, [u32; LANES]>(codes).as_chunks_mut::<4>().0;
    for (words, outs) in must_cast_slice::<_, [u32; LANES]>(low).iter().zip(outs) {
        for (lane, &word) in words.iter().enumerate() {
            for (entry, out) in outs.iter_mut().enumerate() {
                out[lane] = entries[(word >> (8 * entry) & 0xff) as usize];
            }
        }
    }
}

#[inline(never)]
fn fours_by_halves(entries: &[u32], raised: &[u32], pairs: &Pairs, codes: &mut [Line]) {
    let last = entries.len() - 1;
    let (entries, raised) = (&entries[..=last], &raised[..=last]);
    let outs = must_cast_slice_mut::<_, [u32; LANES]>(codes).as_chunks_mut::<2>().0;
    for ([even, odd], outs) in must_cast_slice::<_, [[[u16; 2]; LANES]; 2]>(pairs).iter().zip(outs)
    {
        for (half, out) in outs.iter_mut().enumerate() {
            for (lane, out) in out.iter_mut().enumerate() {
                let [first, second] = [even, odd].map(|line| usize::from(line[lane][half]) & last);
                *out = entries[first] | raised[second];
            }
        }
    }
}

#[inline(never)]
fn eights_by_halves(entries: &[u32], pairs: &Pairs, codes: &mut [Line]) {
    let last = entries.len() - 1;
    let entries = &entries[..=last];
    let outs = must_cast_slice_mut::<_, [u32; LANES]>(codes).as_chunks_mut::<4>().0;
    for (pair, outs) in must_cast_slice::<_, [[[u16; 2]; LANES]; 2]>(pairs).iter().zip(outs) {
        for lane in 0..LANES {
            for (entry, out) in outs.iter_mut().enumerate() {
                out[lane] = entries[usize::from(pair[entry % 2][lane][entry / 2]) & last];
            }
        }
    }
}
