//! The microkernel: one block of a tile of `ROWS` rows by `PANELS` panels.

use bytemuck::{must_cast_mut, must_cast_ref};

use super::activations::Records;
use super::{Dot, Floats, Ints, Lanes};
use crate::quant::{Line, PanelBlock};

/// 1.5 · 2²³. Floats near it are one apart, so adding an integer below 2²² to its *bits* gives
/// the float `FLOAT_BIAS + integer`. Sums start from these bits and never need converting.
pub(super) const FLOAT_BIAS: f32 = 12_582_912.0;

/// The float side of one block of one panel.
pub(super) struct Factors<D: Dot> {
    pub scale: Floats<D>,
    /// `−FLOAT_BIAS · scale`, which is exact because the scale came from an f16.
    pub unbias: Floats<D>,
    /// Meaningless where the layout has no offsets.
    pub offset: Floats<D>,
}

/// One block of a tile's weights, packed or unpacked.
pub(super) trait Weights<D: Dot> {
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D>;
    fn factors(&self, lanes: D::Lanes, panel: usize) -> Factors<D>;
}

impl<D: Dot, const PANELS: usize> Weights<D> for [PanelBlock<'_>; PANELS] {
    #[inline(always)]
    fn operand(&self, lanes: D::Lanes, panel: usize, step: usize) -> Ints<D> {
        D::operand(lanes, lanes.load(&self[panel].codes[step / D::PARTS]), step % D::PARTS)
    }

    #[inline(always)]
    fn factors(&self, lanes: D::Lanes, panel: usize) -> Factors<D> {
        let scale = lanes.load_f16(self[panel].scales);
        let unbias = lanes.mul(scale, lanes.splat_f32(-FLOAT_BIAS));
        Factors { scale, unbias, offset: lanes.load_f16(self[panel].offsets) }
    }
}

/// Runs `$body` for each `$index` below `$end`, which is at most 16, with no loop left.
///
/// LLVM does not unroll bodies this large, and registers cannot be indexed by a variable.
macro_rules! unroll {
    ($index:ident < $end:expr => $body:block) => {
        unroll!(@ $index, $end, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@ $index:ident, $end:expr, $body:block, $($value:literal)*) => {
        const { assert!($end <= 16) };
        $(if const { $value < $end } {
            let $index: usize = $value;
            $body
        })*
    };
}
pub(super) use unroll;

/// Adds one block's products to `sums`.
#[inline(always)]
pub(super) fn add_block<D: Dot, const ROWS: usize, const PANELS: usize>(
    lanes: D::Lanes,
    weights: &impl Weights<D>,
    x: &Records<'_, D>,
    sums: &mut [[Line; ROWS]; PANELS],
) {
    let mut dots = [[lanes.splat(0); PANELS]; ROWS];
    unroll!(line < D::LAYOUT.code_lines() => {
        add_line(lanes, weights, x, line, &mut dots);
    });
    // One pass for each operation keeps dependent instructions apart.
    let mut terms = [[lanes.splat_f32(0.0); PANELS]; ROWS];
    for row in 0..ROWS {
        for panel in 0..PANELS {
            terms[row][panel] = lanes.as_floats(D::end(lanes, dots[row][panel], x.start(row)));
        }
    }
    for panel in 0..PANELS {
        let Factors { scale, unbias, offset } = weights.factors(lanes, panel);
        for (row, terms) in terms.iter_mut().enumerate() {
            terms[panel] = lanes.mul_add(terms[panel], scale, unbias);
            if D::LAYOUT.has_offset {
                terms[panel] =
                    lanes.mul_add(lanes.splat_f32(x.code_sum(row)), offset, terms[panel]);
            }
        }
    }
    for row in 0..ROWS {
        let scale = lanes.splat_f32(x.scale(row));
        for panel in 0..PANELS {
            let sum = &mut sums[panel][row];
            store_floats(
                lanes,
                lanes.mul_add(terms[row][panel], scale, load_floats(lanes, sum)),
                sum,
            );
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
fn add_line<D: Dot, const ROWS: usize, const PANELS: usize>(
    lanes: D::Lanes,
    weights: &impl Weights<D>,
    x: &Records<'_, D>,
    line: usize,
    dots: &mut [[Ints<D>; PANELS]; ROWS],
) {
    const { assert!(D::PARTS <= 2) };
    let mut codes = [[lanes.splat(0); ROWS]; 2];
    for panel in 0..PANELS {
        for part in 0..D::PARTS {
            let step = line * D::PARTS + part;
            let operand = weights.operand(lanes, panel, step);
            for row in 0..ROWS {
                // Each word is loaded once, as late as it can be.
                if panel == 0 {
                    codes[part][row] = lanes.splat(x.codes(row, step));
                }
                let codes = codes[part][row];
                dots[row][panel] = match step {
                    0 => D::begin(lanes, x.start(row), operand, codes),
                    _ => D::step(lanes, dots[row][panel], operand, codes),
                };
            }
        }
    }
}

#[inline(always)]
pub(super) fn load_floats<L: Lanes>(lanes: L, line: &Line) -> L::Floats {
    lanes.load_f32(must_cast_ref(line))
}

#[inline(always)]
pub(super) fn store_floats<L: Lanes>(lanes: L, floats: L::Floats, line: &mut Line) {
    lanes.store_f32(floats, must_cast_mut(line));
}

/// Evaluates `$body` with the constant `$name` set to `$height`, which is from 1 and below `$end`.
macro_rules! with_height {
    ($name:ident = $height:expr, below $end:expr => $body:expr) => {
        with_height!(@ $name, $height, $end, $body, 1 2 3 4)
    };
    (@ $name:ident, $height:expr, $end:expr, $body:expr, $($value:literal)*) => {{
        const { assert!(matches!($end, 1..=5)) };
        match $height {
            // The constant test keeps heights above the tile's from being compiled at all.
            $($value => if const { $value < $end } {
                const $name: usize = $value;
                $body
            },)*
            _ => unreachable!("no tile of this height is compiled"),
        }
    }};
}
pub(super) use with_height;
