//! IQ2_XS: an f16 scale, 32 words of a nine-bit index and seven signs, then sixteen sub-scales.

use std::array::from_fn;

use super::codebooks;
use super::iq2_xxs::MAGNITUDES;
use crate::quant::block::{read_u16, write_u16};
use crate::quant::codebook::{Codebook, Entries, Indexed, with_parity};
use crate::quant::codebook_codec::CodebookFormat;
use crate::quant::planes::{Plane, Planes};

pub(super) struct Iq2Xs;

type ScaleBits = Plane<66, 4, 1>;

impl CodebookFormat for Iq2Xs {
    const BYTES: usize = 74;
    const CODEBOOK: Codebook =
        Codebook::of_magnitudes(&Entries::new(8, codebooks::IQ2_XS), MAGNITUDES, 16, 0.125);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Indexed {
        let word = |entry: usize| read_u16(bytes, 2 + entry % 32 * 2);
        Indexed {
            scale: read_u16(bytes, 0),
            sub_scales: ScaleBits::read(bytes),
            indices: from_fn(|entry| word(entry) & 0x1ff),
            signs: from_fn(|entry| with_parity((word(entry) >> 9).into())),
        }
    }

    fn encode(block: &Indexed, bytes: &mut [u8]) {
        write_u16(block.scale, bytes, 0);
        for (entry, &signs) in block.signs.iter().enumerate() {
            write_u16(block.indices[entry] | u16::from(signs) << 9, bytes, 2 + 2 * entry);
        }
        ScaleBits::write(block.sub_scales, bytes);
    }
}
