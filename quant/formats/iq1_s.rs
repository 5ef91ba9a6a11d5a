//! IQ1_S: an f16 scale, the low bytes of 32 indices, then a word for each 32 weights. That has three
//! more bits for each of four indices, a sub-scale of three bits, and a sign.
//!
//! An entry's weights are −1, 0 or 1, plus an eighth of that sign.

use std::array::from_fn;

use super::codebooks;
use crate::quant::Layout;
use crate::quant::block::{read_u16, write_u16};
use crate::quant::codebook::{Codebook, Entries, Indexed};
use crate::quant::codebook_codec::CodebookFormat;

pub(super) struct Iq1S;

/// In eighths.
const LEVELS: [i8; 16] = [-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0];

impl CodebookFormat for Iq1S {
    const BYTES: usize = 50;
    const CODEBOOK: Codebook = {
        let book =
            Codebook::of_magnitudes(const { &Entries::new(8, codebooks::IQ1_S) }, &[1], 32, 0.125);
        let levels = Layout::of_levels(book.layout.codes, LEVELS).levels;
        Codebook {
            has_sign_for_each_weight: false,
            layout: Layout { levels, ..book.layout },
            ..book
        }
    };

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Indexed {
        let word = |sub: usize| read_u16(bytes, 34 + sub % 8 * 2);
        let high_bits = |entry: usize| word(entry / 4) >> (entry % 4 * 3) & 7;
        Indexed {
            scale: read_u16(bytes, 0),
            sub_scales: from_fn(|sub| (word(sub) >> 12 & 7) as u8),
            indices: from_fn(|entry| u16::from(bytes[2 + entry % 32]) | high_bits(entry) << 8),
            signs: from_fn(|entry| (word(entry / 4) >> 15) as u8 * u8::MAX),
        }
    }

    fn encode(block: &Indexed, bytes: &mut [u8]) {
        write_u16(block.scale, bytes, 0);
        for (sub, indices) in block.indices[..32].as_chunks::<4>().0.iter().enumerate() {
            bytes[2 + 4 * sub..][..4].copy_from_slice(&indices.map(|index| index as u8));
            let top = u16::from(block.signs[4 * sub] & 8 | block.sub_scales[sub]);
            let word = indices.iter().rfold(top, |word, index| word << 3 | index >> 8);
            write_u16(word, bytes, 34 + 2 * sub);
        }
    }
}
