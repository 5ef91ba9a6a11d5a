//! The weights of [`Precision::Int8Fast`]: long blocks, which fill the tiles and leave little rescaling.

use super::{Extra, Operands, Panel, Unpacked};
use crate::kernels::amx::{NR, TileLanes};
use crate::kernels::scalar::fast::{self, BLOCK_LEN};
use crate::kernels::vector::int8::requantize::{Codes, requantize};
use crate::quant::Layout;
use crate::types::Precision;

pub(crate) struct Rescaled;

impl Operands for Rescaled {
    const PRECISION: Precision = Precision::Int8Fast;

    #[inline(always)]
    fn blocks(layout: Layout) -> Option<(usize, Extra)> {
        fast::takes(layout).then_some((BLOCK_LEN, Extra::None))
    }

    #[inline(always)]
    fn unpack<L: TileLanes>(
        lanes: L,
        pair: [Panel<'_>; NR],
        index: usize,
        outs: [Unpacked<'_>; NR],
    ) {
        for (Panel { layout, blocks, lines }, out) in pair.into_iter().zip(outs) {
            let codes = Codes { lines: out.codes, step: 4, centre: 0 };
            requantize(lanes, &layout, (lines, blocks), index, codes, &mut out.factors[0]);
        }
    }
}
