//! The order in which one super-block of a tile's X is stored. Each part has every row in turn.
//!
//! ```text
//! block | head | run 0 | run 1 | …
//! head  | scale | with offsets, the sum of each sub-block's codes as an i16 |
//! run   | without offsets, the start of each span | unit 0 | unit 1 |
//! ```

use super::{Dot, RUN_UNITS, RUNS, SubBlocks, spans};
use crate::kernels::vector::Lanes;
use crate::kernels::vector::method::{Block, RowWords};
use crate::quant::MAX_SUB_BLOCKS;

pub(super) const fn head_words<S: SubBlocks>() -> usize {
    1 + S::PAIRS
}

pub(super) const fn start_words<D: Dot, S: SubBlocks>() -> usize {
    if S::HAVE_OFFSETS { 0 } else { spans::<D, S>() }
}

pub(super) const fn run_words<D: Dot, S: SubBlocks>() -> usize {
    start_words::<D, S>() + RUN_UNITS * D::STEPS
}

#[inline(always)]
pub(super) fn write<D: Dot, S: SubBlocks>(
    lanes: D::Lanes,
    centre: i32,
    Block { units, rounding, scale }: Block<'_>,
    mut out: RowWords<'_>,
) {
    let mut code_sums = [0_i16; MAX_SUB_BLOCKS];
    for (run, units) in (0..RUNS).zip(units.as_chunks::<RUN_UNITS>().0) {
        let first = head_words::<S>() + run * run_words::<D, S>();
        for (span, units) in units.chunks_exact(RUN_UNITS / spans::<D, S>()).enumerate() {
            let mut total = lanes.splat(0);
            for (unit, values) in (span..).zip(units) {
                let codes = rounding.apply(lanes, lanes.load_f32(values));
                let start = first + start_words::<D, S>() + unit * D::STEPS;
                D::store_codes(lanes, codes, out.part(start, D::STEPS));
                total = lanes.add_ints(total, codes);
            }
            let sums = lanes.sum_quads(total);
            if S::HAVE_OFFSETS {
                code_sums[run * S::PER_RUN + span % S::PER_RUN] += sums.iter().sum::<i32>() as i16;
            } else {
                out.part(first, start_words::<D, S>())[span] = D::start(sums, centre);
            }
        }
    }
    let head = out.part(0, head_words::<S>());
    head[0] = scale.to_bits();
    head[1..].copy_from_slice(
        &bytemuck::must_cast::<_, [u32; MAX_SUB_BLOCKS / 2]>(code_sums)[..S::PAIRS],
    );
}
