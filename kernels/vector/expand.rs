//! From [`Compact`] panels to their packed layout. `quant/codebook.rs` draws the lines that it reads.

use bytemuck::must_cast_ref;
use half::f16;

use super::macros::unroll;
use super::{LANES, Lanes};
use crate::kernels::Cpu;
use crate::quant::{Codebook, Compact, Line};

/// How many lines ahead it asks for what it reads.
const DISTANCE: usize = 48;

/// A bit of each half of a lane, and the top bit of each nibble.
const EACH_HALF: u32 = 0x0001_0001;
const SIGNS: u32 = 0x8888_8888;

/// Fills `to` with whole blocks.
pub(crate) fn expand<L: Lanes>(cpu: Cpu, compact: &Compact, from: &[Line], to: &mut [Line]) {
    let lanes = L::new(cpu);
    let step = to.len() / (from.len() / compact.lines());
    let blocks = from.chunks_exact(compact.lines()).zip(to.chunks_exact_mut(step));
    lanes.enter(
        #[inline(always)]
        move || {
            for (from, to) in blocks {
                from.iter().for_each(|line| lanes.prefetch_l1(std::ptr::from_ref(line).wrapping_add(DISTANCE)));
                match compact {
                    Compact::Codebook(book) => look_up(lanes, book, from, to),
                    Compact::Digits { .. } => split_digits(lanes, from, to),
                }
            }
        },
    );
}

#[inline(always)]
fn look_up<L: Lanes>(lanes: L, book: &Codebook, from: &[Line], to: &mut [Line]) {
    let [signs, low, high] = book.starts();
    let (header, codes) = to.split_at_mut(2 * signs - 1);
    let scales = lanes.load_f16(&must_cast_ref::<_, [[f16; LANES]; 2]>(&from[0])[0]);
    lanes.store_line(lanes.mul(scales, lanes.splat_f32(book.factor)), &mut header[0]);
    for (line, [first, second]) in from[1..signs].iter().zip(header[1..].as_chunks_mut().0) {
        let (line, ones) = (lanes.load(line), lanes.splat(0x0101_0101));
        lanes.store(lanes.add_ints(lanes.bits_up(line, 1, 0x1e1e_1e1e), ones), first);
        lanes.store(lanes.add_ints(lanes.bits(line, 3, 0x1e1e_1e1e), ones), second);
    }

    let (signs, planes) = (&from[signs..low], (high - low) / 8);
    for (batch, low) in from[low..high].as_chunks::<4>().0.iter().enumerate() {
        let mut pairs = [lanes.splat(0); 8];
        unroll!(pair < 8 => { pairs[pair] = lanes.bits(lanes.load(&low[pair / 2]), pair as u32 % 2 * 8, 0x00ff_00ff) });
        for bit in 0..book.high_bits() {
            let plane = lanes.load(&from[high + bit * planes + batch / 2]);
            let plane = lanes.bits_up(lanes.bits(plane, batch as u32 % 2 * 8, 0x00ff_00ff), bit as u32, u32::MAX);
            unroll!(pair < 8 => {
                pairs[pair] = lanes.add_ints(pairs[pair], lanes.bits_up(plane, 8 - pair as u32, EACH_HALF << 8 << bit));
            });
        }
        let pairs = lanes.look_up_halves(book.entries, pairs);
        if book.entry_len == 4 {
            let (signs, out) = (&signs[2 * batch..][..2], &mut codes[8 * batch..][..8]);
            unroll!(pair < 8 => {
                let signs = lanes.bits_up(lanes.load(&signs[pair / 4]), 3 - pair as u32 % 4, SIGNS);
                lanes.store(lanes.add_ints(interleave(lanes, pairs[pair]), signs), &mut out[pair]);
            });
        } else if book.has_sign_for_each_weight {
            let (signs, out) = (&signs[4 * batch..][..4], &mut codes[16 * batch..][..16]);
            unroll!(pair < 8 => { unroll!(half < 2 => {
                let line = 2 * pair + half;
                let signs = lanes.bits_up(lanes.load(&signs[line / 4]), 3 - line as u32 % 4, SIGNS);
                lanes.store(lanes.add_ints(widen(lanes, pairs[pair], half), signs), &mut out[line]);
            }); });
        } else {
            let (signs, out) = (lanes.bits(lanes.load(&signs[0]), 16 * batch as u32, 0xffff), &mut codes[16 * batch..][..16]);
            unroll!(pair < 8 => { unroll!(half < 2 => {
                let line = 2 * pair + half;
                let signs = lanes.mul_ints(lanes.bits(signs, line as u32, 1), lanes.splat(SIGNS));
                lanes.store(lanes.add_ints(widen(lanes, pairs[pair], half), signs), &mut out[line]);
            }); });
        }
    }
}

/// From two entries of four nibbles to a lane that has one of each in each byte.
#[inline(always)]
fn interleave<L: Lanes>(lanes: L, pair: L::Ints) -> L::Ints {
    let moved = lanes.add_ints(lanes.bits_up(pair, 12, 0x0f0f_0000), lanes.bits(pair, 12, 0x0000_f0f0));
    lanes.add_ints(lanes.bits(pair, 0, 0xf0f0_0f0f), moved)
}

/// From the entry of eight weights in one `half` of a lane to a nibble for each.
#[inline(always)]
fn widen<L: Lanes>(lanes: L, pair: L::Ints, half: usize) -> L::Ints {
    match half {
        0 => lanes.add_ints(lanes.bits(pair, 0, 0x3333), lanes.bits_up(pair, 14, 0x3333_0000)),
        _ => lanes.add_ints(lanes.bits(pair, 16, 0x3333), lanes.bits(pair, 2, 0x3333_0000)),
    }
}

/// A line of TQ1_0's bytes gives a quad for each of their digits, and four quads fill a line of two-bit codes.
#[inline(always)]
fn split_digits<L: Lanes>(lanes: L, from: &[Line], to: &mut [Line]) {
    let (from, to) = (&from[..14], &mut to[..17]);
    to[0] = from[0];
    // The first line that four lines of bytes fill, and how far apart their next ones are.
    for (lines, (first, step)) in from[1..].as_chunks::<4>().0.iter().zip([(1, 2), (2, 2), (11, 1)]) {
        let mut rests = [[lanes.splat(0); 2]; 4];
        unroll!(quad < 4 => { rests[quad] = split_bytes(lanes, &lines[quad]) });
        unroll!(digit < 5 => {
            let mut codes = lanes.splat(0);
            unroll!(quad < 4 => { codes = lanes.add_ints(codes, take_digits(lanes, &mut rests[quad], quad)) });
            lanes.store(codes, &mut to[first + digit * step]);
        });
    }
    let (mut rests, mut codes) = (split_bytes(lanes, &from[13]), lanes.splat(0));
    unroll!(quad < 4 => { codes = lanes.add_ints(codes, take_digits(lanes, &mut rests, quad)) });
    lanes.store(codes, &mut to[16]);
}

/// The even bytes and the odd ones, each with room for a digit above it.
#[inline(always)]
fn split_bytes<L: Lanes>(lanes: L, line: &Line) -> [L::Ints; 2] {
    [lanes.bits(lanes.load(line), 0, 0x00ff_00ff), lanes.bits(lanes.load(line), 8, 0x00ff_00ff)]
}

/// The next digit of each byte, at the bits of this `quad` of a line.
#[inline(always)]
fn take_digits<L: Lanes>(lanes: L, rests: &mut [L::Ints; 2], quad: usize) -> L::Ints {
    let (three, shift) = (lanes.splat(3), 2 * quad as u32);
    let (even, odd) = (lanes.mul_ints(rests[0], three), lanes.mul_ints(rests[1], three));
    *rests = [lanes.bits(even, 0, 0x00ff_00ff), lanes.bits(odd, 0, 0x00ff_00ff)];
    lanes.add_ints(lanes.bits(even, 8 - shift, 0x0003_0003 << shift), lanes.bits_up(odd, shift, 0x0300_0300 << shift))
}
