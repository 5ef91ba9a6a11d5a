//! The order in which one block of a tile's X is stored:
//!
//! ```text
//! block | head: row 0, row 1, … | unit 0: row 0, row 1, … | unit 1: row 0, row 1, … | … |
//! head  | scale | start of each span | sum of codes, unless no shift can need it |
//! unit  | codes, one word a step |
//! ```

use std::marker::PhantomData;

use super::kinds::{FLOAT_BIAS, spans};
use super::{Blocks, Dot};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::method::{Block, RowWords};
use crate::quant::{Layout, Shift, UNIT_LEN};

const fn has_code_sum<B: Blocks>() -> bool {
    !matches!(B::SHORT, Some(Shift::None))
}

const fn head_words<D: Dot, B: Blocks>() -> usize {
    1 + spans::<D, B>() + has_code_sum::<B>() as usize
}

#[inline(always)]
fn code_words<D: Dot>(layout: Layout) -> usize {
    layout.block_len / UNIT_LEN * D::STEPS
}

#[inline(always)]
pub(super) fn words<D: Dot, B: Blocks>(layout: Layout) -> usize {
    code_words::<D>(layout) + head_words::<D, B>()
}

/// One block of a tile.
pub(super) struct Records<'a, D, B, const MR: usize> {
    /// `MR · STEPS` words for each unit.
    pub codes: &'a [u32],
    heads: &'a [u32],
    types: PhantomData<(D, B)>,
}

impl<'a, D: Dot, B: Blocks, const MR: usize> Records<'a, D, B, MR> {
    #[inline(always)]
    pub fn new(layout: Layout, words: &'a [u32]) -> Self {
        let (heads, codes) = words.split_at(MR * head_words::<D, B>());
        Self { codes: &codes[..MR * code_words::<D>(layout)], heads, types: PhantomData }
    }

    #[inline(always)]
    pub fn scale(&self, row: usize) -> f32 {
        f32::from_bits(self.heads[row * head_words::<D, B>()])
    }

    /// [`Dot::start`]. With powers of two, the bits of [`FLOAT_BIAS`] have been added to it.
    #[inline(always)]
    pub fn start(&self, row: usize, span: usize) -> u32 {
        self.heads[row * head_words::<D, B>() + 1 + span]
    }

    #[inline(always)]
    pub fn code_sum(&self, row: usize) -> f32 {
        f32::from_bits(self.heads[(row + 1) * head_words::<D, B>() - 1])
    }
}

#[inline(always)]
pub(super) fn write<D: Dot, B: Blocks>(
    lanes: D::Lanes,
    centre: i32,
    Block { units, rounding, scale }: Block<'_>,
    mut out: RowWords<'_>,
) {
    let (mut starts, mut code_sum) = ([0; 2], 0);
    for (span, units) in units.chunks(D::SPAN).enumerate() {
        let mut total = lanes.splat(0);
        for (index, unit) in (span * D::SPAN..).zip(units) {
            let codes = rounding.apply(lanes, lanes.load_f32(unit));
            D::store_codes(
                lanes,
                codes,
                out.part(head_words::<D, B>() + index * D::STEPS, D::STEPS),
            );
            total = lanes.add_ints(total, codes);
        }
        let sums = lanes.sum_quads(total);
        starts[span] = D::start(sums, centre);
        code_sum += sums.iter().sum::<i32>();
    }
    if B::ARE_POWERS {
        starts[0] = starts[0].wrapping_add(FLOAT_BIAS.to_bits());
    }

    let head = out.part(0, head_words::<D, B>());
    head[0] = scale.to_bits();
    head[1..=spans::<D, B>()].copy_from_slice(&starts[..spans::<D, B>()]);
    if has_code_sum::<B>() {
        head[head_words::<D, B>() - 1] = (code_sum as f32).to_bits();
    }
}
