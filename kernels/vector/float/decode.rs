//! The microkernel for few rows: weights go from packed lines to the sums without being stored.

use super::source::{Factors, Source};
use super::{Float, PIECE_LEN};
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::Sums;
use crate::kernels::vector::{Decode, Lanes};
use crate::quant::{Layout, Line, PanelBlock};

impl<L: Lanes, S: Source> Decode for Float<L, S> {
    /// Dequantizing takes as many registers as the sums do.
    const TILE_VECTORS: usize =
        if S::CODES.bits() < 16 { L::TILE_VECTORS / 2 } else { L::TILE_VECTORS };

    #[inline(always)]
    fn add_packed<const ROWS: usize, const PANELS: usize>(
        lanes: L,
        layout: Layout,
        table: &L::Table,
        weights: &[PanelBlock<'_>; PANELS],
        x: &[u32],
        sums: &mut Sums<ROWS, PANELS>,
    ) {
        let zero = lanes.splat_f32(0.0);
        let mut factors = [Factors { scale: zero, shift: zero }; PANELS];
        let mut totals = [[zero; ROWS]; PANELS];
        for panel in 0..PANELS {
            factors[panel] = S::factors(lanes, layout, &weights[panel]);
            for row in 0..ROWS {
                totals[panel][row] = lanes.load_line(&sums[panel][row]);
            }
        }
        for (index, x) in x.chunks_exact(ROWS * PIECE_LEN).enumerate() {
            let mut lines = [&[][..]; PANELS];
            unroll!(panel < PANELS => {
                lines[panel] = &weights[panel].codes[index * S::LINES..(index + 1) * S::LINES];
            });
            unroll!(k < PIECE_LEN => {
                add_place::<L, S, ROWS, PANELS>(lanes, table, &factors, lines, k, x, &mut totals);
            });
        }
        for panel in 0..PANELS {
            for row in 0..ROWS {
                lanes.store_line(totals[panel][row], &mut sums[panel][row]);
            }
        }
    }
}

/// Place `k` of a piece. Panels take turns, so that no sum waits for its last multiply-add.
#[inline(always)]
fn add_place<L: Lanes, S: Source, const ROWS: usize, const PANELS: usize>(
    lanes: L,
    table: &L::Table,
    factors: &[Factors<L>; PANELS],
    lines: [&[Line]; PANELS],
    k: usize,
    x: &[u32],
    totals: &mut [[L::Floats; ROWS]; PANELS],
) {
    let (line, position) = (k / S::CODES.per_line(), k % S::CODES.per_line());
    unroll!(panel < PANELS => {
        let weight = S::weight(lanes, table, &factors[panel], &lines[panel][line], position);
        for row in 0..ROWS {
            let x = lanes.splat_f32(f32::from_bits(x[row * PIECE_LEN + k]));
            totals[panel][row] = lanes.pin(lanes.mul_add(x, weight, totals[panel][row]));
        }
    });
}
