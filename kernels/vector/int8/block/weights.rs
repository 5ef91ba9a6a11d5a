//! One block of a tile's weights: as they are packed, or unpacked for the prefill kernel:
//!
//! ```text
//! block   | unit 0: panel 0, panel 1, … | unit 1: … | … | factors: panel 0, panel 1, … |
//! unit    | one line a step |
//! factors | scale | with powers of two, the addend | extra, unless no layout can have one |
//! ```

use std::ops::Range;

use super::kinds::{FLOAT_BIAS, short_units};
use super::{Blocks, Dot, Floats};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::codes::Coded;
use crate::kernels::vector::header::{load_correction, load_field, split_power};
use crate::kernels::vector::int8::unit::{Packed, PackedUnit, Unit, unpack_unit};
use crate::kernels::vector::macros::unroll;
use crate::quant::{Layout, Line, PanelBlock, Shift, UNIT_LEN};
use crate::types::Precision;

pub(super) trait Weights<D: Dot, B: Blocks> {
    /// Whether blocks are whole runs, whose units are best taken two at a time.
    const COMES_IN_RUNS: bool = false;

    /// The scale, and what is added to its product with a sum. With powers of two that is
    /// `−FLOAT_BIAS · scale`, and otherwise zero.
    fn scale(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> [Floats<D>; 2];

    /// [`load_correction`]. With powers of two, what the scale of X is multiplied by.
    fn extra(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D>;

    /// Its `next` is not sure to be inlined unless it is trivial, so the work is in [`Unit`].
    fn units(&self, range: Range<usize>) -> impl Iterator<Item = impl Unit<D>>;

    fn unit(&self, index: usize) -> impl Unit<D>;
}

impl<D: Dot, B: Blocks, C: Coded, const NR: usize> Weights<D, B> for Packed<'_, C, NR> {
    const COMES_IN_RUNS: bool = !matches!(C::BITS, 4 | 8);

    #[inline(always)]
    fn scale(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> [Floats<D>; 2] {
        let stored = load_field(lanes, self.blocks[panel].header.scales(layout), 1.0);
        if const { B::ARE_POWERS } {
            let scale = split_power(lanes, stored)[0];
            [scale, lanes.mul(scale, lanes.splat_f32(-FLOAT_BIAS))]
        } else {
            [stored, lanes.splat_f32(0.0)]
        }
    }

    #[inline(always)]
    fn extra(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D> {
        let block = &self.blocks[panel];
        if const { B::ARE_POWERS } {
            return split_power(lanes, load_field(lanes, block.header.scales(layout), 1.0))[1];
        }
        load_correction(lanes, layout, block)
    }

    #[inline(always)]
    fn unit(&self, index: usize) -> impl Unit<D> {
        PackedUnit(self, index)
    }

    #[inline(always)]
    fn units(&self, range: Range<usize>) -> impl Iterator<Item = impl Unit<D>> {
        range.map(|index| PackedUnit(self, index))
    }
}

pub(super) struct Unpacked<'a, const NR: usize> {
    operands: &'a [Line],
    factors: &'a [Line],
}

const fn factor_lines<B: Blocks>() -> usize {
    match B::SHORT {
        _ if B::ARE_POWERS => 3,
        _ if matches!(B::PRECISION, Precision::Int8Fast) => 1,
        Some(Shift::None) => 1,
        _ => 2,
    }
}

#[inline(always)]
fn operand_lines<D: Dot>(layout: Layout) -> usize {
    layout.block_len / UNIT_LEN * D::STEPS
}

/// Lines that one block of one panel takes.
#[inline(always)]
pub(super) fn unpacked_lines<D: Dot, B: Blocks>(layout: Layout) -> usize {
    operand_lines::<D>(layout) + factor_lines::<B>()
}

impl<'a, const NR: usize> Unpacked<'a, NR> {
    #[inline(always)]
    pub fn new<D: Dot, B: Blocks>(layout: Layout, lines: &'a [Line]) -> Self {
        let (operands, factors) = lines.split_at(NR * operand_lines::<D>(layout));
        Self { operands, factors: &factors[..NR * factor_lines::<B>()] }
    }
}

impl<D: Dot, B: Blocks, const NR: usize> Weights<D, B> for Unpacked<'_, NR> {
    #[inline(always)]
    fn scale(&self, lanes: D::Lanes, _: Layout, panel: usize) -> [Floats<D>; 2] {
        let lines = &self.factors[panel * factor_lines::<B>()..];
        [
            lanes.load_line(&lines[0]),
            if B::ARE_POWERS { lanes.load_line(&lines[1]) } else { lanes.splat_f32(0.0) },
        ]
    }

    #[inline(always)]
    fn extra(&self, lanes: D::Lanes, _: Layout, panel: usize) -> Floats<D> {
        lanes.load_line(&self.factors[(panel + 1) * factor_lines::<B>() - 1])
    }

    #[inline(always)]
    fn units(&self, range: Range<usize>) -> impl Iterator<Item = impl Unit<D>> {
        let lines = NR * D::STEPS;
        self.operands[range.start * lines..range.end * lines].chunks_exact(lines)
    }

    #[inline(always)]
    fn unit(&self, index: usize) -> impl Unit<D> {
        &self.operands[index * NR * D::STEPS..][..NR * D::STEPS]
    }
}

/// Writes `block` as panel number `panel` of the unpacked block `out`.
#[inline(always)]
pub(super) fn unpack<D: Dot, B: Blocks, C: Coded, const NR: usize>(
    lanes: D::Lanes,
    layout: Layout,
    block: PanelBlock<'_>,
    panel: usize,
    out: &mut [Line],
) {
    let (operands, factors) = out.split_at_mut(NR * operand_lines::<D>(layout));
    let blocks = [block];
    let packed = Packed::<C, 1>::new(&blocks, layout.levels, None);
    let unit_lines = NR * D::STEPS;
    if const { B::ARE_SHORT } {
        unroll!(unit < short_units::<B>() => {
            unpack_unit::<D>(lanes, &PackedUnit(&packed, unit), panel, &mut operands[unit * unit_lines..]);
        });
    } else if const { C::BITS % 2 == 1 } {
        for (run, out) in operands.chunks_exact_mut(2 * unit_lines).enumerate() {
            unroll!(unit < 2 => {
                unpack_unit::<D>(lanes, &PackedUnit(&packed, 2 * run + unit), panel, &mut out[unit * unit_lines..]);
            });
        }
    } else {
        for (unit, out) in operands.chunks_exact_mut(unit_lines).enumerate() {
            unpack_unit::<D>(lanes, &PackedUnit(&packed, unit), panel, out);
        }
    }
    let out = &mut factors[panel * factor_lines::<B>()..][..factor_lines::<B>()];
    let [scale, addend] = Weights::<D, B>::scale(&packed, lanes, layout, 0);
    lanes.store_line(scale, &mut out[0]);
    if B::ARE_POWERS {
        lanes.store_line(addend, &mut out[1]);
    }
    if layout.shift != Shift::None || B::ARE_POWERS {
        lanes.store_line(
            Weights::<D, B>::extra(&packed, lanes, layout, 0),
            &mut out[factor_lines::<B>() - 1],
        );
    }
}
