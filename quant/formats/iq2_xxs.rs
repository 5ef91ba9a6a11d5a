//! IQ2_XXS: an f16 scale, then eight bytes for each 32 weights. They are four indices, and a word of
//! four times seven signs and a sub-scale.

use std::array::from_fn;

use super::codebooks;
use crate::quant::block::{read_u16, read_u32, write_u16};
use crate::quant::codebook::{Codebook, Entries, Indexed, with_parity};
use crate::quant::codebook_codec::CodebookFormat;

pub(super) struct Iq2Xxs;

/// Those of all the IQ2 formats.
pub(super) const MAGNITUDES: &[i8] = &[8, 25, 43];

/// A block with these `indices`, where `word` gives the signs and the sub-scale of each 32 weights.
#[inline(always)]
pub(super) fn with_words(scale: u16, indices: [u16; 64], word: impl Fn(usize) -> u32) -> Indexed {
    Indexed {
        scale,
        indices,
        sub_scales: from_fn(|sub| (word(sub % 8) >> 28) as u8),
        signs: from_fn(|eight| with_parity(word(eight / 4) >> (eight % 4 * 7))),
    }
}

/// The inverse, for one sub-block.
pub(super) fn word(block: &Indexed, sub: usize) -> [u8; 4] {
    let signs = block.signs[4 * sub..][..4].iter();
    let word = signs.rfold(block.sub_scales[sub].into(), |word: u32, signs| {
        word << 7 | u32::from(signs & 0x7f)
    });
    word.to_le_bytes()
}

impl CodebookFormat for Iq2Xxs {
    const BYTES: usize = 66;
    const CODEBOOK: Codebook =
        Codebook::of_magnitudes(&Entries::new(8, codebooks::IQ2_XXS), MAGNITUDES, 32, 0.125);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Indexed {
        let indices = from_fn(|entry| bytes[2 + entry / 4 % 8 * 8 + entry % 4].into());
        with_words(read_u16(bytes, 0), indices, |sub| read_u32(bytes, 6 + 8 * sub))
    }

    fn encode(block: &Indexed, bytes: &mut [u8]) {
        write_u16(block.scale, bytes, 0);
        for (sub, out) in bytes[2..].as_chunks_mut::<4>().0.chunks_mut(2).enumerate() {
            (out[0], out[1]) =
                (from_fn(|entry| block.indices[4 * sub + entry] as u8), word(block, sub));
        }
    }
}
