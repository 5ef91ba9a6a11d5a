//! Packing: fills the panels of a matrix, and sums its rows while they are in the cache.

use bytemuck::{Zeroable, must_cast_slice_mut};

use crate::dispatch::cpu;
use crate::dispatch::plan::Selector;
use crate::host::in_default_float_mode;
use crate::kernels::{Destination, Epilogue, Rows, Task};
use crate::quant::{Description, Line, PANEL_COLUMNS, Panels};
use crate::types::memory::{Buffer, try_filled};
use crate::types::{Activations, Backend, Error, MatRef, Precision, Result};

/// Panels that are summed at a time: as many as a decode kernel reads at once.
const BATCH: usize = 8;

/// The lines of a matrix that is not empty. `fill` gets each panel, zeroed, with its first row of W.
pub(crate) fn pack(
    description: &Description,
    cap: Option<Backend>,
    mut fill: impl FnMut(usize, &mut [Line]),
) -> Result<Buffer<Line>> {
    let Description { n, k, layout, blocks, .. } = *description;
    let (panel_lines, sum_lines) = (layout.lines(blocks), description.sum_lines());
    let total = panel_lines
        .checked_mul(n.div_ceil(PANEL_COLUMNS))
        .and_then(|lines| lines.checked_add(sum_lines));
    let mut lines = Buffer::with_capacity(total.ok_or(Error::TooLarge { rows: n, cols: k })?)?;
    lines.append_zeroed(sum_lines);
    let mut sum_rows = (sum_lines > 0).then(|| row_summer(description, cap)).transpose()?;
    for first in (0..n).step_by(BATCH * PANEL_COLUMNS) {
        let (columns, start) = ((n - first).min(BATCH * PANEL_COLUMNS), lines.as_slice().len());
        for row in (first..first + columns).step_by(PANEL_COLUMNS) {
            fill(row, lines.append_zeroed(panel_lines));
        }
        if let Some(sum_rows) = &mut sum_rows {
            let (before, batch) = lines.as_mut_slice().split_at_mut(start);
            sum_rows(description.panels(columns, batch), &mut must_cast_slice_mut(before)[first..]);
        }
    }
    Ok(lines)
}

/// What writes the sum of each row of some panels. It is their product with codes that are all one,
/// padding included, so it rounds just as the products that it corrects.
fn row_summer(
    description: &Description,
    cap: Option<Backend>,
) -> Result<impl FnMut(Panels<'_>, &mut [f32])> {
    let selector = Selector::new(cpu::cpu().features(), cap, Precision::Int8);
    let (cpu, &Description { layout, blocks, .. }) = (selector.cpu(), description);
    let (kernel, k) = (selector.select(layout, 1), blocks * layout.block_len);
    let params = selector.tuning.params(kernel, 1);
    let mut scratch =
        try_filled((kernel.scratch_lines)(layout, params.kc_lines, 1, BATCH), Line::zeroed())?;
    let mut activations = try_filled(kernel.row_unit * (kernel.row_words)(layout, blocks), 0)?;

    let ones = try_filled(k, 1_i8)?;
    let x = Activations::quantized(MatRef::new(&ones, 1, k)?, 1.0, 0)?;
    let weights = Panels { k, order: None, ..description.panels(0, &[]) };
    in_default_float_mode(|| {
        (kernel.prepare)(cpu, Rows { x, picks: None, first: 0, weights }, &mut activations)
    });
    Ok(move |weights: Panels<'_>, sums: &mut [f32]| {
        let epilogue = Epilogue {
            correction: None,
            bias: None,
            y: Destination::dense(sums, 1, weights.columns),
        };
        let task =
            Task { activations: &activations, weights, epilogue, params, scratch: &mut scratch };
        in_default_float_mode(|| (kernel.multiply)(cpu, task));
    })
}
