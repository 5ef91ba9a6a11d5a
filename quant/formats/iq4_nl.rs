//! IQ4_NL: an f16 scale, then 32 four-bit indices. A weight is `LEVELS[index] · scale`.

use crate::quant::block::{Block, BlockFormat, read_u16, write_u16};
use crate::quant::planes::{Plane, Planes};
use crate::quant::{Codes, Layout, fit};

pub(super) struct Iq4Nl;

pub(crate) const LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

type CodeBits = Plane<2, 4, 16>;

impl BlockFormat<32> for Iq4Nl {
    const BYTES: usize = 18;
    const LAYOUT: Layout = Layout::of_levels(Codes::WideLevels, LEVELS);

    #[inline(always)]
    fn decode(bytes: &[u8]) -> Block<32> {
        Block::new(CodeBits::read(bytes), read_u16(bytes, 0))
    }

    fn encode(block: &Block<32>, bytes: &mut [u8]) {
        write_u16(block.scales[0], bytes, 0);
        CodeBits::write(block.codes, bytes);
    }

    fn quantize(values: &[f32; 32]) -> Block<32> {
        fit::quantize(values, Self::LAYOUT, 1..=1)
    }
}
