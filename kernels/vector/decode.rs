//! The decode kernel: few rows, so the weights are unpacked in registers as they stream by.
//!
//! One stream of addresses cannot keep memory busy, so it reads up to `STREAMS` panels at once.
//! Each stream walks its own run of consecutive panels, which the hardware prefetcher can follow.

use std::hint::black_box;

use bytemuck::Zeroable;

use super::int8::outliers::{Tiles, add_outliers};
use super::macros::{unroll, with_height};
use super::method::{Partial, Sums};
use super::prefetch::{NextPanels, prefetches_every_line};
use super::prepare::tiles;
use super::store::{store_sums, try_store};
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
    let mut streams = Streams::<STREAMS>::new(&weights, used, params.prefetch);
    // Each sweep leaves them as zeros.
    let partial = if const { F::Method::HAS_PARTIAL_SUMS } {
        &mut [[Line::zeroed(); MR]; STREAMS][..]
    } else {
        &mut []
    };
    let partial = partial.as_flattened_mut();
    for first in 0..streams.run {
        streams.advance();
        for tile in tiles(rows, MR, span::<F, MR>()) {
            let (x, height) =
                (&activations[tile.start * row_words..tile.end * row_words], tile.len());
            let next_panels = if rows >= MR + NextPanels::FEWEST_ROWS && first + 1 < streams.run {
                NextPanels::sharing(&weights, tile.start, height, rows)
            } else {
                NextPanels::idle(tile.start)
            };
            with_height!(HEIGHT = height, below MR + 1 => {
                let mut sums = [[Line::zeroed(); HEIGHT]; STREAMS];
                // A short tile leaves registers for more panels, which then share its activations.
                if const { HEIGHT <= F::TWO_STREAM_ROWS } && used == 2 {
                    streams.sweep::<F, HEIGHT, 2, 2>(lanes, x, next_panels, &mut sums, partial);
                } else if const { HEIGHT * 4 <= F::ACCUMULATORS } {
                    streams.sweep::<F, HEIGHT, 4, STREAMS>(lanes, x, next_panels, &mut sums, partial);
                } else if const { HEIGHT * 2 <= F::ACCUMULATORS } {
                    streams.sweep::<F, HEIGHT, 2, STREAMS>(lanes, x, next_panels, &mut sums, partial);
                } else {
                    streams.sweep::<F, HEIGHT, 1, STREAMS>(lanes, x, next_panels, &mut sums, partial);
                }
                if const { F::Method::PRECISION.rounds_to_int8() } && let Some(outliers) = &epilogue.outliers {
                    add_to_streams(lanes, outliers, sums.as_flattened_mut(), HEIGHT, tile.start, &streams.indices[..used]);
                }
                store(lanes, sums.as_flattened(), HEIGHT, tile.start, &streams.indices[..used], &mut epilogue);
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
    lanes.enter(
        #[inline(always)]
        move || {
            for (index, &panel) in panels.iter().enumerate() {
                let sums = &sums[index * height..][..height];
                if !try_store::<L, 1>(lanes, sums, height, row..row + height, panel, epilogue) {
                    store_sums(lanes, sums, row, panel, epilogue);
                }
            }
        },
    );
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
    /// The panels in a stream's run, and the lines in each.
    run: usize,
    length: usize,
    panels: [&'a [Line]; STREAMS],
    indices: [usize; STREAMS],
    /// The panels after these, and their places in their runs.
    places: [usize; STREAMS],
    upcoming: [*const Line; STREAMS],
}

impl<'a, const STREAMS: usize> Streams<'a, STREAMS> {
    /// They have yet to [`advance`](Self::advance) to their first panels.
    #[inline(never)]
    fn new(weights: &'a Panels<'a>, used: usize, prefetch: Prefetch) -> Self {
        let (run, length) = (weights.count().div_ceil(used), weights.layout.lines(weights.blocks));
        let (lead, mut places) = (lead(run), [0; STREAMS]);
        for (stream, place) in places[..used].iter_mut().enumerate() {
            *place = stream * lead % run;
        }
        let (panels, indices, upcoming) =
            ([&weights.lines[..length]; _], [0; _], [std::ptr::null(); _]);
        Self { weights, used, prefetch, run, length, panels, indices, places, upcoming }
    }

    #[inline(never)]
    fn advance(&mut self) {
        let Self { weights, run, length, .. } = *self;
        for stream in 0..self.used.min(STREAMS) {
            // A stream that has run off the end repeats the last panel.
            let index = |place: usize| (place + stream * run).min(weights.count() - 1);
            let place = self.places[stream];
            let next = if place + 1 < run { place + 1 } else { 0 };
            (self.indices[stream], self.places[stream]) = (index(place), next);
            self.panels[stream] = &weights.lines[index(place) * length..][..length];
            self.upcoming[stream] = weights.lines.as_ptr().wrapping_add(index(next) * length);
        }
    }

    /// Multiplies one tile of rows by the panels in use, up to `MOST`, `NR` of them at a time,
    /// along all of K.
    fn sweep<F: Decode, const MR: usize, const NR: usize, const MOST: usize>(
        &self,
        lanes: F::Lanes,
        x: &[u32],
        next_panels: NextPanels,
        sums: &mut Sums<MR, STREAMS>,
        partial: &mut [Line],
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
                let partial = partial[..if F::Method::HAS_PARTIAL_SUMS { MOST * MR } else { 0 }]
                    .as_chunks_mut()
                    .0;
                let (step, mut left) = (layout.blocks_per_rescale(), 0);
                for (index, x) in x.chunks_exact(MR * F::Method::block_words(layout)).enumerate() {
                    let place = geometry.place(index);
                    let groups = panels[..MOST].as_chunks::<NR>().0.iter();
                    left = if left == 0 { step } else { left } - 1;
                    let ends = left == 0 || index + 1 == self.weights.blocks;
                    for (group, (panels, sums)) in groups.zip(sums.as_chunks_mut().0).enumerate() {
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
                        let partial = Partial {
                            sums: partial.get_mut(group * NR..).unwrap_or_default(),
                            ends,
                        };
                        F::add_packed::<MR, NR>(
                            lanes,
                            layout,
                            prefetcher,
                            &table,
                            &blocks,
                            x,
                            (sums, partial),
                        );
                    }
                }
            },
        );
    }
}
