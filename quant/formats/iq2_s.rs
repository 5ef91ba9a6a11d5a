//! IQ2_S: an f16 scale, the low bytes of 32 indices, 256 signs, the two high bits of each index, then
//! sixteen sub-scales.

use super::codebooks;
use super::iq2_xxs::MAGNITUDES;
use crate::quant::block::{read_u16, write_u16};
use crate::quant::codebook::{Codebook, Entries, Indexed};
use crate::quant::codebook_codec::CodebookFormat;
use crate::quant::planes::{Indices, Plane, Planes};

pub(super) struct Iq2S;

type IndexBits = Indices<2, Plane<66, 2, 1>>;
type SignBytes = Plane<34, 8, 32>;
type ScaleBits = Plane<74, 4, 1>;

impl CodebookFormat for Iq2S {
    const BYTES: usize = 82;
    const CODEBOOK: Codebook =
        Codebook::of_magnitudes(&Entries::new(8, codebooks::IQ2_S), MAGNITUDES, 16, 0.125);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Indexed {
        Indexed {
            scale: read_u16(bytes, 0),
            sub_scales: ScaleBits::read(bytes),
            indices: IndexBits::read::<32>(bytes),
            signs: SignBytes::read(bytes),
        }
    }

    fn encode(block: &Indexed, bytes: &mut [u8]) {
        write_u16(block.scale, bytes, 0);
        IndexBits::write::<32>(&block.indices, bytes);
        SignBytes::write(block.signs, bytes);
        ScaleBits::write(block.sub_scales, bytes);
    }
}
