//! IQ3_XXS: an f16 scale, 64 indices, then IQ2_XXS's word of signs and a sub-scale for each 32 weights.

use std::array::from_fn;

use super::codebooks;
use super::iq2_xxs::{with_words, word};
use crate::quant::block::{read_u16, read_u32, write_u16};
use crate::quant::codebook::{Codebook, Entries, Indexed};
use crate::quant::codebook_codec::CodebookFormat;

pub(super) struct Iq3Xxs;

const MAGNITUDES: &[i8] = &[4, 12, 20, 28, 36, 44, 52, 62];

impl CodebookFormat for Iq3Xxs {
    const BYTES: usize = 98;
    const CODEBOOK: Codebook =
        Codebook::of_magnitudes(&Entries::new(4, codebooks::IQ3_XXS), MAGNITUDES, 32, 0.25);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Indexed {
        let indices = from_fn(|entry| bytes[2 + entry].into());
        with_words(read_u16(bytes, 0), indices, |sub| read_u32(bytes, 66 + 4 * sub))
    }

    fn encode(block: &Indexed, bytes: &mut [u8]) {
        write_u16(block.scale, bytes, 0);
        bytes[2..66].copy_from_slice(&block.indices.map(|index| index as u8));
        bytes[66..].copy_from_slice(from_fn::<_, 8, _>(|sub| word(block, sub)).as_flattened());
    }
}
