//! From [`Compact`] panels to their packed layout. `quant/codebook.rs` draws the lines that it reads.

mod digits;
#[cfg(target_arch = "x86_64")]
mod one_by_one;
mod permutes;

use bytemuck::{Zeroable, must_cast, must_cast_mut, must_cast_ref};
use half::f16;
#[cfg(target_arch = "x86_64")]
pub(crate) use one_by_one::OneByOne;
pub(crate) use permutes::{ByPermutes, Permutes};

use super::macros::unroll;
use super::prefetch::prefetch_compact;
use super::{LANES, Lanes};
use crate::kernels::Cpu;
use crate::quant::{Codebook, Compact, Line, Quarter, SUPER_BLOCK_LEN};

/// The top bit of each nibble.
const SIGNS: u32 = 0x8888_8888;

/// The lines of codes in a block.
type Codes = [Line; SUPER_BLOCK_LEN / 8];

/// A way to look the indices of a block up.
pub(crate) trait LookUp<L> {
    /// Writes codes that lack their signs, given the lines of low bits and of high ones. It
    /// prefetches ahead of the low ones.
    fn look_up(lanes: L, book: &Codebook, low: &[Line], high: &[Line], codes: &mut Codes);
}

#[inline(never)]
pub(crate) fn expand<L: Lanes, M: LookUp<L>>(
    cpu: Cpu,
    compact: &Compact,
    from: &[Line],
    to: &mut [Line],
) {
    let lanes = L::new(cpu);
    let step = to.len() / (from.len() / compact.lines());
    let blocks = from.chunks_exact(compact.lines()).zip(to.chunks_exact_mut(step));
    lanes.enter(
        #[inline(always)]
        move || {
            let starts = if let Compact::Codebook(book) = compact { book.starts() } else { [0; 3] };
            for (from, to) in blocks {
                let (Compact::Codebook(book), [signs, low, high]) = (compact, starts) else {
                    digits::split_digits(lanes, from, to);
                    continue;
                };
                let (header, codes) = to.split_last_chunk_mut().expect("a block has its codes");
                M::look_up(lanes, book, &from[low..high], &from[high..], codes);
                prefetch_compact(lanes, &from[..signs]);
                prefetch_compact(lanes, &from[high..]);
                write_header(lanes, book, &from[..signs], header);
                add_signs(lanes, &from[signs..low], codes);
            }
        },
    );
}

#[inline(always)]
fn write_header<L: Lanes>(lanes: L, book: &Codebook, from: &[Line], to: &mut [Line]) {
    let scales = lanes.load_f16(&must_cast_ref::<_, [[f16; LANES]; 2]>(&from[0])[0]);
    lanes.store_line(lanes.mul(scales, lanes.splat_f32(book.factor)), &mut to[0]);
    let repeats = from.len() == 2 && to.len() == 5;
    for (index, line) in from[1..].iter().enumerate() {
        let (line, ones, mut odd) =
            (lanes.load(line), lanes.splat(0x0101_0101), [Line::zeroed(); 2]);
        lanes.store(lanes.add_ints(lanes.bits_up(line, 1, 0x1e1e_1e1e), ones), &mut odd[0]);
        lanes.store(lanes.add_ints(lanes.bits(line, 3, 0x1e1e_1e1e), ones), &mut odd[1]);
        if repeats {
            for (to, pair) in to[1..5].iter_mut().zip(must_cast::<_, [[Quarter; 2]; 4]>(odd)) {
                *must_cast_mut(to) = [pair[0], pair[0], pair[1], pair[1]];
            }
        } else {
            to[1 + 2 * index..][..2].copy_from_slice(&odd);
        }
    }
}

#[inline(always)]
fn add_signs<L: Lanes>(lanes: L, signs: &[Line], codes: &mut Codes) {
    if let [line] = signs {
        prefetch_compact(lanes, signs);
        // A bit for each line.
        let mut bits = lanes.load(line);
        for codes in codes.as_chunks_mut::<4>().0 {
            unroll!(line < 4 => {
                let signs = lanes.mul_ints(lanes.bits(bits, line as u32, 1), lanes.splat(SIGNS));
                lanes.store(lanes.add_ints(lanes.load(&codes[line]), signs), &mut codes[line]);
            });
            bits = lanes.bits(bits, 4, u32::MAX);
        }
        return;
    }
    for (bits, codes) in signs.iter().zip(codes.as_chunks_mut::<4>().0) {
        prefetch_compact(lanes, std::slice::from_ref(bits));
        let bits = lanes.load(bits);
        unroll!(line < 4 => {
            let signs = lanes.bits_up(bits, 3 - line as u32, SIGNS);
            let ranks = lanes.bits(lanes.load(&codes[line]), 0, !SIGNS);
            lanes.store(lanes.add_ints(ranks, signs), &mut codes[line]);
        });
    }
}
