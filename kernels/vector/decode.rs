//! The decode kernel: few rows, so the weights are unpacked in registers as they stream by.
//!
//! One stream of addresses cannot keep memory busy, so it reads up to `STREAMS` panels at once.
//! Each stream walks its own run of consecutive panels, which the hardware prefetcher can follow.

use std::hint::black_box;

use bytemuck::Zeroable;

use super::int8::outliers::{Tiles, add_outliers};
use super::macros::{unroll, with_height};
use super::method::Sums;
use super::prefetch::{NextPanels, prefetches_every_line};
use super::prepare::tiles;
use super::store::store_sums;
use super::{Decode, Lanes, Method, Prefetcher};
use crate::kernels::outliers::Outliers;
use crate::kernels::{Cpu, Epilogue, Prefetch, Task};
use crate::quant::{Line, Panels, ScaleType};
use crate::types::Backend;

pub(super) fn multiply<F: Decode, const MR: usize, const STREAMS: usize>(cpu: Cpu, task: Task<'_>) {
    let lanes = F::Lanes::new(cpu);
    let Task { weights, activations, mut epilogue, params, .. } = task;
    let row_words = weights.blocks * F::Method::block_words(weights.layout);
    let rows = epilogue.y.rows();
    let used = match params.streams.min(STREAMS) {
        wanted if wanted.min(weights.count()) <= 2 && rows <= F::TWO_STREAM_ROWS => 2,
        8 if !idles_four_streams(weights.count()) => 8,
        _ => 4,
    };
    let run = weights.count().div_ceil(used);
    let lead = lead(run);
    for first in 0..run {
        let (streams, indices) =
            Streams::<STREAMS>::new(&weights, used, params.prefetch, first, run, lead);
        for tile in tiles(rows, MR, span::<F, MR>()) {
            let (x, height) =
                (&activations[tile.start * row_words..tile.end * row_words], tile.len());
            let next_panels = if rows >= MR + NextPanels::FEWEST_ROWS && first + 1 < run {
                NextPanels::sharing(&weights, tile.start, height, rows)
            } else {
                NextPanels::idle(tile.start)
            };
            with_height!(HEIGHT = height, below MR + 1 => {
                let mut sums = [[Line::zeroed(); HEIGHT]; STREAMS];
                // A short tile leaves registers for more panels, which then share its activations.
                if const { HEIGHT <= F::TWO_STREAM_ROWS } && used == 2 {
                    streams.sweep::<F, HEIGHT, 2, 2>(lanes, x, next_panels, &mut sums);
                } else if const { HEIGHT * 4 <= F::ACCUMULATORS } {
                    streams.sweep::<F, HEIGHT, 4, STREAMS>(lanes, x, next_panels, &mut sums);
                } else if const { HEIGHT * 2 <= F::ACCUMULATORS } {
                    streams.sweep::<F, HEIGHT, 2, STREAMS>(lanes, x, next_panels, &mut sums);
                } else {
                    streams.sweep::<F, HEIGHT, 1, STREAMS>(lanes, x, next_panels, &mut sums);
                }
                if const { F::Method::PRECISION.rounds_to_int8() } && let Some(outliers) = &epilogue.outliers {
                    add_to_streams(lanes, outliers, sums.as_flattened_mut(), HEIGHT, tile.start, &indices[..used]);
                }
                store(lanes, sums.as_flattened(), HEIGHT, tile.start, &indices[..used], &mut epilogue);
            });
        }
    }
}

/// The rows that are cut into even tiles. On AVX-512, dense weights cost a tile of one or two rows
/// as much as they do one of three.
pub(super) const fn span<F: Decode, const MR: usize>() -> usize {
    if F::CLASS.is_dense() && matches!(F::Lanes::BACKEND, Backend::Avx512) { 3 * MR } else { MR }
}

/// Whether eight streams would do four more panels than four streams, and those are over 3% of all.
fn idles_four_streams(panels: usize) -> bool {
    panels < 128 && panels.div_ceil(4) % 2 == 1
}

/// Adds the outliers of so many `rows` to their sums for each of `panels`.
#[inline(never)]
fn add_to_streams<L: Lanes>(
    lanes: L,
    outliers: &Outliers<'_>,
    sums: &mut [Line],
    rows: usize,
    first_row: usize,
    panels: &[usize],
) {
    for (sums, &panels) in sums.chunks_mut(2 * rows).zip(panels.as_chunks::<2>().0) {
        add_outliers(
            lanes,
            outliers,
            Tiles { rows: first_row..first_row + rows, panels, sums, height: rows },
        );
    }
}

/// Stores `height` sums for each of `panels`.
#[inline(never)]
fn store<L: Lanes>(
    lanes: L,
    sums: &[Line],
    height: usize,
    row: usize,
    panels: &[usize],
    epilogue: &mut Epilogue<'_>,
) {
    for (sums, &panel) in sums.chunks(height).zip(panels) {
        store_sums(lanes, sums, row, panel, epilogue);
    }
}

/// How many panels further into its run each stream starts than the one before.
///
/// Some L1 caches confuse addresses that are 33 times a large power of two apart, which costs a fifth
/// of the speed. Groups of 128 have that factor, so the distance must add no 2, 3 or 11.
fn lead(run: usize) -> usize {
    let is_safe = |lead: &usize| [2, 3, 11].iter().all(|&p| !(run + lead).is_multiple_of(p));
    (0..).find(is_safe).unwrap_or(0)
}

pub(super) fn fewest_streams<F: Decode>(rows: usize) -> usize {
    if rows <= F::TWO_STREAM_ROWS { 2 } else { 4 }
}

#[inline(always)]
fn cut<const STREAMS: usize>(mut panels: [&[Line]; STREAMS], length: usize) -> [&[Line]; STREAMS] {
    for panel in &mut panels {
        *panel = &panel[..length];
    }
    panels
}

/// The panel that each stream has reached.
struct Streams<'a, const STREAMS: usize> {
    weights: &'a Panels<'a>,
    used: usize,
    prefetch: Prefetch,
    panels: [&'a [Line]; STREAMS],
    /// The panels after these.
    upcoming: [*const Line; STREAMS],
}

impl<'a, const STREAMS: usize> Streams<'a, STREAMS> {
    /// The streams at place `first` of their runs, and the numbers of their panels.
    #[inline(never)]
    fn new(
        weights: &'a Panels<'a>,
        used: usize,
        prefetch: Prefetch,
        first: usize,
        run: usize,
        lead: usize,
    ) -> (Self, [usize; STREAMS]) {
        let (length, last) = (weights.layout.lines(weights.blocks), weights.count() - 1);
        let (mut panels, mut indices) = ([&weights.lines[..length]; STREAMS], [0; STREAMS]);
        let mut upcoming = [std::ptr::null(); STREAMS];
        for stream in 0..used {
            // A stream that has run off the end repeats the last panel.
            let index = |place: usize| (place + stream * run).min(last);
            let place = (first + stream * lead) % run;
            let next = if place + 1 < run { place + 1 } else { 0 };
            indices[stream] = index(place);
            panels[stream] = &weights.lines[index(place) * length..][..length];
            upcoming[stream] = weights.lines.as_ptr().wrapping_add(index(next) * length);
        }
        (Self { weights, used, prefetch, panels, upcoming }, indices)
    }

    /// Multiplies one tile of rows by the panels in use, up to `MOST`, `NR` of them at a time,
    /// along all of K.
    fn sweep<F: Decode, const MR: usize, const NR: usize, const MOST: usize>(
        &self,
        lanes: F::Lanes,
        x: &[u32],
        next_panels: NextPanels,
        sums: &mut Sums<MR, STREAMS>,
    ) {
        const { assert!(MOST.is_multiple_of(NR) && MOST <= STREAMS) };
        let used = self.used;
        assert!(used <= MOST);
        lanes.enter(
            #[inline(always)]
            move || {
                let (layout, table) =
                    (F::known(self.weights.layout), lanes.table(self.weights.table));
                let geometry = layout.geometry();
                let prefetcher = Prefetcher::new::<F::Lanes>(
                    self.prefetch,
                    MR,
                    MOST == 2,
                    next_panels.is_first_tile,
                );
                // Cut to one length, the panels share one bounds check.
                let length = self.panels[0].len();
                let panels = cut(self.panels, length);
                // `black_box` keeps the sums of the other streams in L1.
                let sums = black_box(sums);
                let (step, mut partial) =
                    (layout.blocks_per_rescale(), [[Line::zeroed(); MR]; MOST]);
                let (partial, mut left) = (
                    if F::Method::HAS_PARTIAL_SUMS { black_box(&mut partial[..]) } else { &mut [] },
                    step,
                );
                for (index, x) in x.chunks_exact(MR * F::Method::block_words(layout)).enumerate() {
                    let place = geometry.place(index);
                    let groups = panels[..MOST].as_chunks::<NR>().0.iter();
                    let totals =
                        if F::Method::HAS_PARTIAL_SUMS { &mut *partial } else { &mut sums[..MOST] };
                    for (group, (panels, sums)) in
                        groups.zip(totals[..MOST].as_chunks_mut().0).enumerate()
                    {
                        if group * NR >= 4 && used == 4 {
                            break;
                        }
                        if const { MR >= NextPanels::FEWEST_ROWS } {
                            next_panels.prefetch(lanes, &self.upcoming[group * NR..][..NR], index);
                        }
                        let mut blocks = [place.of(&panels[0][..length]); NR];
                        let mut headers = [std::ptr::null(); NR];
                        unroll!(panel < NR => {
                            blocks[panel] = place.of(&panels[panel][..length]);
                            headers[panel] = std::ptr::from_ref(blocks[panel].header).cast();
                        });
                        if const { prefetches_every_line::<F::Lanes>() && !F::CLASS.is_super() } {
                            // The method asks for the codes, a few lines at a time.
                            prefetcher.prefetch_ahead(
                                lanes,
                                headers,
                                usize::from(layout.scale != ScaleType::None),
                            );
                        } else if let Some(own) = F::own_prefetcher(NR) {
                            own.prefetch_ahead(lanes, headers, 1);
                        }
                        F::add_packed::<MR, NR>(
                            lanes, layout, prefetcher, &table, &blocks, x, sums,
                        );
                    }
                    left -= 1;
                    if F::Method::HAS_PARTIAL_SUMS
                        && (left == 0 || index + 1 == self.weights.blocks)
                    {
                        F::Method::rescale(
                            lanes,
                            layout,
                            x,
                            &mut partial[..used],
                            &mut sums[..used],
                        );
                    }
                    left = if left == 0 { step } else { left };
                }
            },
        );
    }
}
