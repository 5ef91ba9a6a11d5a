//! The microkernel for few rows: weights go from packed lines to the sums without being stored.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use super::Float;
use super::source::{Factors, KR, Source};
use crate::kernels::Class;
use crate::kernels::vector::macros::unroll;
use crate::kernels::vector::method::{Partial, Sums, accumulators};
use crate::kernels::vector::prefetch::prefetches_every_line;
use crate::kernels::vector::{Decode, Family, Lanes, Prefetcher};
use crate::quant::{Layout, Line, PanelBlock};
use crate::types::Backend;

/// The layouts that `S` dequantizes.
pub(crate) struct FloatOf<L, S>(PhantomData<(L, S)>);

impl<L: Lanes, S: Source> Family for FloatOf<L, S> {
    type Lanes = L;
    type Method = Float<L>;

    const CLASS: Class = match S::CODES.bits() {
        16 => Class::Half,
        32 => Class::F32,
        _ => Class::Dequantized,
    };

    #[inline(always)]
    fn known(layout: Layout) -> Layout {
        S::known(layout)
    }
}

impl<L: Lanes, S: Source> Decode for FloatOf<L, S> {
    /// Dequantizing takes as many registers as the sums do. Widening takes one, so of AVX-512's
    /// there are as many for sums as in the prefill kernel.
    const ACCUMULATORS: usize = match (S::CODES.bits(), L::BACKEND) {
        (..16, _) => accumulators::<L>() / 2,
        (_, Backend::Avx2) => accumulators::<L>(),
        _ => accumulators::<L>() * 3 / 2,
    };

    #[inline(always)]
    fn add_packed<const MR: usize, const NR: usize>(
        lanes: L,
        layout: Layout,
        prefetcher: Prefetcher,
        table: &L::Table,
        weights: &[PanelBlock<'_>; NR],
        x: &[u32],
        (sums, _): (&mut Sums<MR, NR>, Partial<'_, MR>),
    ) {
        // The sums are loaded and stored for every block, to change streams. Doing that a quarter as
        // often gains a tenth from the cache, but loses over a third from memory.
        let zero = lanes.splat_f32(0.0);
        let mut factors = [Factors { scale: zero, shift: zero, centre: zero }; NR];
        let mut totals = [[zero; MR]; NR];
        for panel in 0..NR {
            factors[panel] = S::factors(lanes, layout, &weights[panel]);
            for row in 0..MR {
                totals[panel][row] = lanes.load_line(&sums[panel][row]);
            }
        }
        for (index, x) in x.chunks_exact(MR * KR).enumerate() {
            let mut lines = [&[][..]; NR];
            let mut first = [std::ptr::null(); NR];
            unroll!(panel < NR => {
                lines[panel] = &weights[panel].codes[index * S::LINES..(index + 1) * S::LINES];
                first[panel] = lines[panel].as_ptr();
            });
            // The hardware's prefetcher keeps up with dense panels that are read in step, and on
            // some CPUs with one of f32.
            if const { prefetches_every_line::<L>() || S::CODES.bits() < 16 }
                || NR == 1 && prefetcher.is_on()
            {
                prefetcher.prefetch_ahead(lanes, first, S::LINES);
            }
            if const { MR > 1 && S::CODES.bits() >= 16 } {
                unroll!(k < KR => {
                    add_place::<L, S, MR, NR>(lanes, table, &factors, lines, k, x, &mut totals);
                });
                continue;
            }
            unroll!(half < 2 => {
                unroll!(panel < NR => {
                    // Or the compiler keeps each line for its second half, and spills it.
                    compiler_fence(Ordering::SeqCst);
                    let (factors, totals) = (&factors[panel], &mut totals[panel]);
                    add_quad::<L, S, MR>(lanes, table, factors, lines[panel], half, x, totals);
                });
            });
        }
        for panel in 0..NR {
            for row in 0..MR {
                lanes.store_line(totals[panel][row], &mut sums[panel][row]);
            }
        }
    }
}

/// Half of KR. The panels alternate at these, which hides the latency of a sum's multiply-adds.
#[inline(always)]
fn add_quad<L: Lanes, S: Source, const MR: usize>(
    lanes: L,
    table: &L::Table,
    factors: &Factors<L>,
    lines: &[Line],
    half: usize,
    x: &[u32],
    totals: &mut [L::Floats; MR],
) {
    let per_line = S::CODES.per_line();
    unroll!(step < 4 => {
        let k = 4 * half + step;
        let weight = S::weight(lanes, table, factors, &lines[k / per_line], k % per_line);
        for row in 0..MR {
            let x = lanes.splat_f32(f32::from_bits(x[row * KR + k]));
            totals[row] = lanes.pin(lanes.mul_add(x, weight, totals[row]));
        }
    });
}

/// One place along K. The panels share each activation: dense weights have so little else to do
/// that a load for every multiply-add would bound them.
#[inline(always)]
fn add_place<L: Lanes, S: Source, const MR: usize, const NR: usize>(
    lanes: L,
    table: &L::Table,
    factors: &[Factors<L>; NR],
    lines: [&[Line]; NR],
    k: usize,
    x: &[u32],
    totals: &mut [[L::Floats; MR]; NR],
) {
    // Or the compiler keeps each line for its next place, and spills it.
    compiler_fence(Ordering::SeqCst);
    let per_line = S::CODES.per_line();
    let mut weights = [lanes.splat_f32(0.0); NR];
    unroll!(panel < NR => {
        weights[panel] = S::weight(lanes, table, &factors[panel], &lines[panel][k / per_line], k % per_line);
    });
    for row in 0..MR {
        let x = lanes.splat_f32(f32::from_bits(x[row * KR + k]));
        for panel in 0..NR {
            totals[panel][row] = lanes.pin(lanes.mul_add(x, weights[panel], totals[panel][row]));
        }
    }
}
