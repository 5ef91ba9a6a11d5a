//! Writes the finished sums of 2 × 2 tiles to Y.

use super::method::Sums;
use super::{MR, NR};
use crate::kernels::Epilogue;
use crate::kernels::vector::{LANES, Lanes, NO_BIAS, store_sums};

const COLUMNS: usize = NR * LANES;

/// Rows of Y often fall on the same sets of L1, so only a few can be fetched ahead.
const AHEAD_ROWS: usize = 4;

#[inline(never)]
pub(super) fn store<L: Lanes>(
    lanes: L,
    sums: &Sums,
    first_row: usize,
    pair: usize,
    epilogue: &mut Epilogue<'_>,
) {
    let (rows, column) = (first_row..epilogue.y.rows().min(first_row + MR), pair * COLUMNS);
    let ahead = AHEAD_ROWS * epilogue.y.stride_bytes();
    let [left, right] = [sums[0].as_flattened(), sums[1].as_flattened()];
    // The usual case goes row by row, so that it fetches each line of Y once.
    if let (None, Some(rows)) =
        (epilogue.correction, epilogue.y.f32_panels::<NR>(rows.clone(), column))
    {
        let bias = epilogue.bias.map(|bias| bias[column..][..COLUMNS].as_chunks().0);
        return lanes.enter(
            #[inline(always)]
            move || {
                let bias = bias.unwrap_or(&[[NO_BIAS; LANES]; NR]);
                let bias = [lanes.load_f32(&bias[0]), lanes.load_f32(&bias[1])];
                for (y, (left, right)) in rows.zip(left.iter().zip(right)) {
                    for column in [0, LANES - 1, COLUMNS - 1] {
                        lanes.prefetch_l1(
                            y.as_flattened()[column..].as_ptr().wrapping_byte_add(ahead).cast(),
                        );
                    }
                    lanes.store_f32(lanes.add(lanes.load_line(left), bias[0]), &mut y[0]);
                    lanes.store_f32(lanes.add(lanes.load_line(right), bias[1]), &mut y[1]);
                }
            },
        );
    }
    let panels = pair * NR..epilogue.y.columns().div_ceil(LANES);
    for (sums, panel) in [left, right].into_iter().zip(panels) {
        store_sums(lanes, &sums[..rows.len()], first_row, panel, epilogue);
    }
}
