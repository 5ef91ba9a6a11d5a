//! One block of a tile's weights: as they are packed, or unpacked for the prefill kernel:
//!
//! ```text
//! block   | unit 0: panel 0, panel 1, … | unit 1: … | … | factors: panel 0, panel 1, … |
//! unit    | one line a step |
//! factors | scale | addend | shift, unless no layout can have one |
//! ```

use std::ops::Range;

use super::tile::FLOAT_BIAS;
use super::{Blocks, Dot, Floats, Ints};
use crate::kernels::vector::header::load_field;
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::{Lanes, Lookahead};
use crate::quant::{Layout, Line, PanelBlock, Shift, UNIT_LEN};

/// About one trip to memory.
const PREFETCH_LINES: usize = 12;

/// The float side of one block of one panel.
pub(super) trait Factors<D: Dot, B: Blocks> {
    /// The scale, and what is added to its product with a sum. In a short block that is
    /// `−FLOAT_BIAS · scale`, which is exact because the scale came from an f16. Otherwise it is
    /// `scale − scale`, as in the reference.
    fn scale(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> [Floats<D>; 2];

    /// What the sum of activation codes is multiplied by: the offset, or `centre − zero`.
    fn shift(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D>;
}

pub(super) trait Weights<D: Dot, B: Blocks>: Factors<D, B> {
    /// Its `next` is not sure to be inlined unless it is trivial, so the work is in [`Unit`].
    fn units(&self, range: Range<usize>) -> impl Iterator<Item = impl Unit<D>>;
}

/// One unit of all of a tile's panels.
pub(super) trait Unit<D: Dot> {
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D>;

    /// Asks for later weights.
    #[inline(always)]
    fn prefetch<B: Blocks>(&self, _: D::Lanes) {}
}

/// With a [`Lookahead`], every line is asked for ahead.
pub(super) struct Packed<'a, const PANELS: usize>(
    pub &'a [PanelBlock<'a>; PANELS],
    pub Option<Lookahead>,
);

impl<D: Dot, B: Blocks, const PANELS: usize> Factors<D, B> for Packed<'_, PANELS> {
    #[inline(always)]
    fn scale(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> [Floats<D>; 2] {
        let scale = load_field(lanes, self.0[panel].header.scales(layout), 1.0);
        if B::ARE_SHORT {
            [scale, lanes.mul(scale, lanes.splat_f32(-FLOAT_BIAS))]
        } else {
            [scale, lanes.sub(scale, scale)]
        }
    }

    #[inline(always)]
    fn shift(&self, lanes: D::Lanes, layout: Layout, panel: usize) -> Floats<D> {
        let centre = layout.centre() as f32;
        let stored = load_field(lanes, self.0[panel].header.shifts(layout), centre);
        if layout.shift == Shift::Offset {
            stored
        } else {
            lanes.sub(lanes.splat_f32(centre), stored)
        }
    }
}

impl<D: Dot, B: Blocks, const PANELS: usize> Weights<D, B> for Packed<'_, PANELS> {
    #[inline(always)]
    fn units(&self, range: Range<usize>) -> impl Iterator<Item = impl Unit<D>> {
        range.map(|index| PackedUnit { blocks: self.0, lookahead: self.1, index })
    }
}

struct PackedUnit<'a, const PANELS: usize> {
    blocks: &'a [PanelBlock<'a>; PANELS],
    lookahead: Option<Lookahead>,
    index: usize,
}

impl<D: Dot, const PANELS: usize> Unit<D> for PackedUnit<'_, PANELS> {
    #[inline(always)]
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D> {
        let lines = &self.blocks[panel].codes[self.index * D::LINES..(self.index + 1) * D::LINES];
        operand::<D>(lanes, lines, step)
    }

    #[inline(always)]
    fn prefetch<B: Blocks>(&self, lanes: D::Lanes) {
        // A long block's prefetches, all at once, would hold up its loads. With four panels of
        // nibbles in step, the hardware does as well alone.
        let needs_help = !B::ARE_SHORT && (PANELS < 4 || D::CODES.bits() == 8);
        let help = Lookahead::near(PREFETCH_LINES);
        if let Some(lookahead) = self.lookahead.or(needs_help.then_some(help)) {
            let first =
                self.blocks.map(|block| block.codes.as_ptr().wrapping_add(self.index * D::LINES));
            lookahead.ask(lanes, first, D::LINES);
        }
    }
}

/// One step of a packed unit.
#[inline(always)]
fn operand<D: Dot>(lanes: D::Lanes, lines: &[Line], step: usize) -> Ints<D> {
    D::operand(lanes, lanes.load(&lines[step / D::PARTS]), step % D::PARTS)
}

pub(super) struct Unpacked<'a, const PANELS: usize> {
    operands: &'a [Line],
    factors: &'a [Line],
}

const fn factor_lines<B: Blocks>() -> usize {
    if matches!(B::SHORT, Some(Shift::None)) { 2 } else { 3 }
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

impl<'a, const PANELS: usize> Unpacked<'a, PANELS> {
    #[inline(always)]
    pub fn new<D: Dot, B: Blocks>(layout: Layout, lines: &'a [Line]) -> Self {
        let (operands, factors) = lines.split_at(PANELS * operand_lines::<D>(layout));
        Self { operands, factors: &factors[..PANELS * factor_lines::<B>()] }
    }
}

impl<D: Dot, B: Blocks, const PANELS: usize> Factors<D, B> for Unpacked<'_, PANELS> {
    #[inline(always)]
    fn scale(&self, lanes: D::Lanes, _: Layout, panel: usize) -> [Floats<D>; 2] {
        let lines = &self.factors[panel * factor_lines::<B>()..];
        [lanes.load_line(&lines[0]), lanes.load_line(&lines[1])]
    }

    #[inline(always)]
    fn shift(&self, lanes: D::Lanes, _: Layout, panel: usize) -> Floats<D> {
        lanes.load_line(&self.factors[(panel + 1) * factor_lines::<B>() - 1])
    }
}

impl<D: Dot, B: Blocks, const PANELS: usize> Weights<D, B> for Unpacked<'_, PANELS> {
    #[inline(always)]
    fn units(&self, range: Range<usize>) -> impl Iterator<Item = impl Unit<D>> {
        let lines = PANELS * D::STEPS;
        self.operands[range.start * lines..range.end * lines].chunks_exact(lines)
    }
}

impl<D: Dot> Unit<D> for &[Line] {
    #[inline(always)]
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D> {
        lanes.load(&self[panel * D::STEPS + step])
    }
}

/// Writes `block` as panel number `panel` of the unpacked block `out`.
#[inline(always)]
pub(super) fn unpack<D: Dot, B: Blocks, const PANELS: usize>(
    lanes: D::Lanes,
    layout: Layout,
    block: PanelBlock<'_>,
    panel: usize,
    out: &mut [Line],
) {
    let (operands, factors) = out.split_at_mut(PANELS * operand_lines::<D>(layout));
    let units = block.codes.chunks_exact(D::LINES);
    for (unit, out) in units.zip(operands.chunks_exact_mut(PANELS * D::STEPS)) {
        let out = &mut out[panel * D::STEPS..][..D::STEPS];
        unroll!(step < D::STEPS => {
            lanes.store(operand::<D>(lanes, unit, step), &mut out[step]);
        });
    }
    let out = &mut factors[panel * factor_lines::<B>()..][..factor_lines::<B>()];
    let packed = Packed(&[block], None);
    let [scale, addend] = Factors::<D, B>::scale(&packed, lanes, layout, 0);
    lanes.store_line(scale, &mut out[0]);
    lanes.store_line(addend, &mut out[1]);
    if layout.shift != Shift::None {
        lanes.store_line(Factors::<D, B>::shift(&packed, lanes, layout, 0), &mut out[2]);
    }
}
