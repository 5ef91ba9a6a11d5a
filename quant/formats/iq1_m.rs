//! IQ1_M: the low bytes of 32 indices into IQ1_S's codebook, and a nibble for each with three more
//! bits and a sign. Four words follow, each with four sub-scales of three bits and a nibble of the
//! f16 scale.

use std::array::from_fn;

use super::iq1_s::Iq1S;
use crate::quant::block::{read_u16, write_u16};
use crate::quant::codebook::{Codebook, Indexed};
use crate::quant::codebook_codec::CodebookFormat;
use crate::quant::planes::{Plane, Planes};

pub(super) struct Iq1M;

type HighBits = Plane<32, 4, 1>;

impl CodebookFormat for Iq1M {
    const BYTES: usize = 56;
    const CODEBOOK: Codebook = Codebook { sub_len: 16, ..Iq1S::CODEBOOK };

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Indexed {
        let (nibbles, word) =
            (HighBits::read::<32>(bytes), |at: usize| read_u16(bytes, 48 + 2 * at));
        Indexed {
            scale: (0..4).rfold(0, |scale, at| scale << 4 | word(at) >> 12),
            sub_scales: from_fn(|sub| (word(sub / 4) >> (sub % 4 * 3) & 7) as u8),
            indices: from_fn(|entry| {
                u16::from_le_bytes([bytes[entry % 32], nibbles[entry % 32] & 7])
            }),
            signs: nibbles.map(|nibble| (nibble >> 3) * u8::MAX),
        }
    }

    fn encode(block: &Indexed, bytes: &mut [u8]) {
        bytes.iter_mut().zip(&block.indices[..32]).for_each(|(out, &index)| *out = index as u8);
        let nibble = |entry: usize| (block.indices[entry] >> 8) as u8 | block.signs[entry] & 8;
        HighBits::write::<32>(from_fn(nibble), bytes);
        for (at, sub_scales) in block.sub_scales.chunks(4).enumerate() {
            let top = block.scale >> (4 * at) & 0xf;
            let word = sub_scales.iter().rfold(top, |word, &bits| word << 3 | u16::from(bits));
            write_u16(word, bytes, 48 + 2 * at);
        }
    }
}
