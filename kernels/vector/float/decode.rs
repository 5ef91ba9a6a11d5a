//! The microkernel for few rows: weights go from packed lines to the sums without being stored.

use std::sync::atomic::{Ordering, compiler_fence};

use super::source::{Factors, Source};
use super::{FloatOf, PIECE_LEN};
use crate::Backend;
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::Sums;
use crate::kernels::vector::{Decode, Lanes, Lookahead};
use crate::quant::{Layout, Line, PanelBlock};

impl<L: Lanes, S: Source> Decode for FloatOf<L, S> {
    /// Dequantizing takes as many registers as the sums do. Widening takes one, so of AVX-512's
    /// there are as many for sums as in the prefill kernel.
    const TILE_VECTORS: usize = match (S::CODES.bits(), L::BACKEND) {
        (..16, _) => L::TILE_VECTORS / 2,
        (_, Backend::Avx2) => L::TILE_VECTORS,
        _ => L::TILE_VECTORS * 3 / 2,
    };

    #[inline(always)]
    fn add_packed<const ROWS: usize, const PANELS: usize>(
        lanes: L,
        layout: Layout,
        lookahead: Lookahead,
        table: &L::Table,
        weights: &[PanelBlock<'_>; PANELS],
        x: &[u32],
        sums: &mut Sums<ROWS, PANELS>,
    ) {
        let zero = lanes.splat_f32(0.0);
        let mut factors = [Factors { scale: zero, shift: zero, centre: zero }; PANELS];
        let mut totals = [[zero; ROWS]; PANELS];
        for panel in 0..PANELS {
            factors[panel] = S::factors(lanes, layout, &weights[panel]);
            for row in 0..ROWS {
                totals[panel][row] = lanes.load_line(&sums[panel][row]);
            }
        }
        for (index, x) in x.chunks_exact(ROWS * PIECE_LEN).enumerate() {
            let mut lines = [&[][..]; PANELS];
            let mut first = [std::ptr::null(); PANELS];
            unroll!(panel < PANELS => {
                lines[panel] = &weights[panel].codes[index * S::LINES..(index + 1) * S::LINES];
                first[panel] = lines[panel].as_ptr();
            });
            // The hardware's prefetcher keeps up with dense panels that are read in step, and on
            // some CPUs with one of f32.
            if const { L::LOOKS_AHEAD || S::CODES.bits() < 16 } || PANELS == 1 && lookahead.is_on()
            {
                lookahead.ask(lanes, first, S::LINES);
            }
            if const { ROWS > 1 && S::CODES.bits() >= 16 } {
                unroll!(k < PIECE_LEN => {
                    add_place::<L, S, ROWS, PANELS>(lanes, table, &factors, lines, k, x, &mut totals);
                });
                continue;
            }
            unroll!(half < 2 => {
                unroll!(panel < PANELS => {
                    // Or the compiler keeps each line for its second half, and spills it.
                    compiler_fence(Ordering::SeqCst);
                    let (factors, totals) = (&factors[panel], &mut totals[panel]);
                    add_quad::<L, S, ROWS>(lanes, table, factors, lines[panel], half, x, totals);
                });
            });
        }
        for panel in 0..PANELS {
            for row in 0..ROWS {
                lanes.store_line(totals[panel][row], &mut sums[panel][row]);
            }
        }
    }
}

/// Half of a piece. Panels take turns at these, which hides the latency of a sum's multiply-adds.
#[inline(always)]
fn add_quad<L: Lanes, S: Source, const ROWS: usize>(
    lanes: L,
    table: &L::Table,
    factors: &Factors<L>,
    lines: &[Line],
    half: usize,
    x: &[u32],
    totals: &mut [L::Floats; ROWS],
) {
    let per_line = S::CODES.per_line();
    unroll!(step < 4 => {
        let k = 4 * half + step;
        let weight = S::weight(lanes, table, factors, &lines[k / per_line], k % per_line);
        for row in 0..ROWS {
            let x = lanes.splat_f32(f32::from_bits(x[row * PIECE_LEN + k]));
            totals[row] = lanes.pin(lanes.mul_add(x, weight, totals[row]));
        }
    });
}

/// One place along K. The panels share each activation: dense weights have so little else to do
/// that a load for every multiply-add would bound them.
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
    // Or the compiler keeps each line for its next place, and spills it.
    compiler_fence(Ordering::SeqCst);
    let per_line = S::CODES.per_line();
    let mut weights = [lanes.splat_f32(0.0); PANELS];
    unroll!(panel < PANELS => {
        weights[panel] = S::weight(lanes, table, &factors[panel], &lines[panel][k / per_line], k % per_line);
    });
    for row in 0..ROWS {
        let x = lanes.splat_f32(f32::from_bits(x[row * PIECE_LEN + k]));
        for panel in 0..PANELS {
            totals[panel][row] = lanes.pin(lanes.mul_add(x, weights[panel], totals[panel][row]));
        }
    }
}
