//! Weights unpacked for the prefill kernel, ready to be operands:
//!
//! ```text
//! stretch | block 0: panel 0, panel 1, … | block 1: panel 0, panel 1, … | …
//! panel   | one line a step | scale | unbias | offset, if the layout has one |
//! ```

use std::ops::Range;

use super::tile::{Factors, Weights, load_floats, store_floats, unroll};
use super::{Dot, Ints, Lanes};
use crate::quant::Line;

/// Lines that one block of one panel takes.
pub(super) const fn unpacked_lines<D: Dot>() -> usize {
    D::STEPS + 2 + D::LAYOUT.has_offset as usize
}

/// One block of a tile's panels.
pub(super) struct Unpacked<'a>(pub &'a [Line]);

impl<D: Dot> Weights<D> for Unpacked<'_> {
    #[inline(always)]
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D> {
        lanes.load(&self.0[panel * unpacked_lines::<D>() + step])
    }

    #[inline(always)]
    fn factors(&self, lanes: D::Lanes, panel: usize) -> Factors<D> {
        let lines = &self.0[panel * unpacked_lines::<D>()..][D::STEPS..unpacked_lines::<D>()];
        Factors {
            scale: load_floats(lanes, &lines[0]),
            unbias: load_floats(lanes, &lines[1]),
            offset: load_floats(lanes, &lines[lines.len() - 1]),
        }
    }
}

pub(super) fn unpack<D: Dot, const PANELS: usize>(
    lanes: D::Lanes,
    panels: &[&[Line]; PANELS],
    stretch: Range<usize>,
    out: &mut [Line],
) {
    lanes.enter(
        #[inline(always)]
        move || {
            for (index, out) in stretch.zip(out.chunks_exact_mut(PANELS * unpacked_lines::<D>())) {
                for (panel, out) in panels.iter().zip(out.chunks_exact_mut(unpacked_lines::<D>())) {
                    unpack_block::<D>(lanes, &[D::LAYOUT.block(panel, index)], out);
                }
            }
        },
    );
}

#[inline(always)]
fn unpack_block<D: Dot>(lanes: D::Lanes, block: &impl Weights<D>, out: &mut [Line]) {
    unroll!(step < D::STEPS => {
        lanes.store(block.operand(lanes, 0, step), &mut out[step]);
    });
    let Factors { scale, unbias, offset } = block.factors(lanes, 0);
    store_floats(lanes, scale, &mut out[D::STEPS]);
    store_floats(lanes, unbias, &mut out[D::STEPS + 1]);
    if D::LAYOUT.has_offset {
        store_floats(lanes, offset, &mut out[D::STEPS + 2]);
    }
}
