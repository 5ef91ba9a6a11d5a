//! IQ3_S: an f16 scale, the low bytes of 64 indices, the high bit of each, 256 signs, then eight
//! sub-scales.

use std::array::from_fn;

use super::codebooks;
use crate::quant::block::{read_u16, write_u16};
use crate::quant::codebook::{Codebook, Entries, Indexed};
use crate::quant::codebook_codec::CodebookFormat;
use crate::quant::planes::{Indices, Plane, Planes};

pub(super) struct Iq3S;

const MAGNITUDES: &[i8] = &[1, 3, 5, 7, 9, 11, 13, 15];

type IndexBits = Indices<2, Plane<66, 1, 1>>;
type SignBytes = Plane<74, 8, 32>;
type ScaleBits = Plane<106, 4, 1>;

impl CodebookFormat for Iq3S {
    const BYTES: usize = 110;
    const CODEBOOK: Codebook =
        Codebook::of_magnitudes(&Entries::new(4, codebooks::IQ3_S), MAGNITUDES, 32, 1.0);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Indexed {
        let sub_scales = ScaleBits::read::<8>(bytes);
        Indexed {
            scale: read_u16(bytes, 0),
            sub_scales: from_fn(|sub| sub_scales[sub % 8]),
            indices: IndexBits::read::<64>(bytes),
            signs: SignBytes::read(bytes),
        }
    }

    fn encode(block: &Indexed, bytes: &mut [u8]) {
        write_u16(block.scale, bytes, 0);
        IndexBits::write::<64>(&block.indices, bytes);
        SignBytes::write(block.signs, bytes);
        ScaleBits::write::<8>(from_fn(|sub| block.sub_scales[sub]), bytes);
    }
}
