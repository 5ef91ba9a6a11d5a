//! The end of a tile: add the bias and round into Y.

use std::ops::Range;

use half::bf16;

use super::{LANES, Lanes};
use crate::kernels::{Correction, Epilogue};
use crate::quant::Line;
use crate::types::element::FloatsMut;

/// The one value whose addition changes nothing, not even the sign of a zero.
pub(crate) const NO_BIAS: f32 = -0.0;

/// Stores the finished `sums` of these `rows`, and of `NR` panels or as many as Y has. For each tile of
/// `height` rows, they are each panel's in turn.
#[inline(never)]
pub(super) fn store_tiles<L: Lanes, const NR: usize>(
    lanes: L,
    sums: &[Line],
    height: usize,
    rows: Range<usize>,
    first_panel: usize,
    epilogue: &mut Epilogue<'_>,
) {
    let mut is_stored = false;
    lanes.enter(
        #[inline(always)]
        || is_stored = try_store::<L, NR>(lanes, sums, height, rows.clone(), first_panel, epilogue),
    );
    if is_stored {
        return;
    }
    for (tile, row) in sums.chunks(NR * height).zip(rows.clone().step_by(height)) {
        for (sums, panel) in
            tile.chunks(height).zip(first_panel..epilogue.y.columns().div_ceil(LANES))
        {
            store_sums(lanes, &sums[..height.min(rows.end - row)], row, panel, epilogue);
        }
    }
}

/// The usual case of [`store_tiles`], with nothing to decide: whole panels of f32. Returns whether it was.
#[inline(always)]
pub(super) fn try_store<L: Lanes, const NR: usize>(
    lanes: L,
    mut sums: &[Line],
    height: usize,
    rows: Range<usize>,
    first_panel: usize,
    epilogue: &mut Epilogue<'_>,
) -> bool {
    let column = first_panel * LANES;
    let (None, Some(outs)) = (epilogue.correction, epilogue.y.f32_panels::<NR>(rows, column))
    else {
        return false;
    };
    let bias = epilogue
        .bias
        .map_or(&[[NO_BIAS; LANES]; NR][..], |bias| &bias[column..].as_chunks().0[..NR]);
    let mut row = 0;
    for y in outs {
        if row == height {
            (sums, row) = (&sums[NR * height..], 0);
        }
        for panel in 0..NR {
            let sum = lanes.load_line(&sums[panel * height + row]);
            lanes.store_f32(lanes.add(sum, lanes.load_f32(&bias[panel])), &mut y[panel]);
        }
        row += 1;
    }
    true
}

/// Stores one panel's finished `sums`, one for each row from `first_row` on.
///
/// It is a call of its own, so that the kernels are not compiled again for each type of Y.
#[inline(always)]
pub(crate) fn store_sums<L: Lanes>(
    lanes: L,
    sums: &[Line],
    first_row: usize,
    panel: usize,
    epilogue: &mut Epilogue<'_>,
) {
    lanes.enter(
        #[inline(always)]
        move || {
            let bias = match epilogue.bias {
                Some(bias) => load_partial(lanes, &bias[panel * LANES..]),
                None => lanes.splat_f32(NO_BIAS),
            };
            let weight_sums =
                match epilogue.correction.and_then(|correction| correction.weight_sums) {
                    Some(sums) => load_partial(lanes, &sums[panel * LANES..]),
                    None => lanes.splat_f32(0.0),
                };
            for (row, sum) in (first_row..).zip(sums) {
                let mut values = lanes.load_line(sum);
                if let Some(Correction { calibration, .. }) = epilogue.correction {
                    let zero = lanes.splat_f32(-f32::from(calibration.zero));
                    values = lanes.mul_add(weight_sums, zero, values);
                    values = lanes.mul(values, lanes.splat_f32(calibration.scale));
                }
                let values = lanes.add(values, bias);
                match epilogue.y.row(row) {
                    FloatsMut::F32(y) => store_partial(
                        &mut y[panel * LANES..],
                        #[inline(always)]
                        |out| lanes.store_f32(values, out),
                    ),
                    FloatsMut::F16(y) => store_partial(
                        &mut y[panel * LANES..],
                        #[inline(always)]
                        |out| lanes.store_f16(values, out),
                    ),
                    FloatsMut::Bf16(y) => store_partial(
                        &mut y[panel * LANES..],
                        #[inline(always)]
                        |out| store_bf16(lanes, values, out),
                    ),
                }
            }
        },
    );
}

/// Loads the first sixteen values, or as many as there are.
#[inline(always)]
fn load_partial<L: Lanes>(lanes: L, values: &[f32]) -> L::Floats {
    if let Some(whole) = values.first_chunk() {
        return lanes.load_f32(whole);
    }
    let mut padded = [0.0; LANES];
    padded[..values.len()].copy_from_slice(values);
    lanes.load_f32(&padded)
}

/// Has `store` write sixteen values, of which `out` gets as many as it has room for.
#[inline(always)]
fn store_partial<T: Copy + Default>(out: &mut [T], store: impl Fn(&mut [T; LANES])) {
    if let Some(whole) = out.first_chunk_mut() {
        return store(whole);
    }
    let mut padded = [T::default(); LANES];
    store(&mut padded);
    out.copy_from_slice(&padded[..out.len()]);
}

/// Neither back end has an instruction for this. The compiler vectorizes the loop.
#[inline(always)]
fn store_bf16<L: Lanes>(lanes: L, values: L::Floats, out: &mut [bf16; LANES]) {
    let mut wide = [0.0; LANES];
    lanes.store_f32(values, &mut wide);
    for (out, value) in out.iter_mut().zip(wide) {
        *out = bf16::from_f32(value);
    }
}
