//! The decode kernel: few rows, so the weights are unpacked in registers as they stream by.
//!
//! One stream of addresses cannot keep memory busy, so it reads up to `STREAMS` panels at once.
//! Each stream walks its own run of consecutive panels, which the hardware prefetcher can follow.

use std::hint::black_box;

use bytemuck::Zeroable;

use super::macros::{unroll, with_height};
use super::method::Sums;
use super::store::store_sums;
use super::turn::Turn;
use super::{BlockKind, Decode, Lanes, Method, Reading};
use crate::Precision;
use crate::kernels::{Cpu, Ending, Task};
use crate::quant::{Line, Panels, ScaleType};

pub(super) fn multiply<F: Decode, const ROWS: usize, const STREAMS: usize>(
    cpu: Cpu,
    task: Task<'_>,
) {
    let lanes = F::Lanes::new(cpu);
    let Task { weights, activations, mut ending, .. } = task;
    let row_words = weights.blocks * F::Method::block_words(weights.layout);
    let rows = ending.y.rows();
    let reading = match F::Lanes::reading(cpu, rows, F::BLOCKS) {
        _ if weights.count() <= 2 && may_read_two::<F::Method>(rows) => Reading::TwoNear,
        Reading::AllFar if idles_four_streams(weights.count()) => Reading::FourFar,
        best => best,
    };
    let used = reading.streams(STREAMS);
    let run = weights.count().div_ceil(used);
    let lead = lead(run);
    for first in 0..run {
        let (streams, indices) = Streams::<STREAMS>::new(&weights, reading, first, run, lead);
        for (index, x) in activations.chunks(ROWS * row_words).enumerate() {
            let height = x.len() / row_words;
            let turn = if rows >= ROWS + Turn::FEWEST_ROWS && first + 1 < run {
                Turn::sharing(&weights, index * ROWS, height, rows)
            } else {
                Turn::idle(index * ROWS)
            };
            with_height!(HEIGHT = height, below ROWS + 1 => {
                let mut sums = [[Line::zeroed(); HEIGHT]; STREAMS];
                // A short tile leaves registers for more panels, which then share its activations.
                if const { may_read_two::<F::Method>(HEIGHT) } && reading == Reading::TwoNear {
                    streams.sweep::<F, HEIGHT, 2, 2>(lanes, x, turn, &mut sums);
                } else if const { HEIGHT * 4 <= F::TILE_VECTORS } {
                    streams.sweep::<F, HEIGHT, 4, STREAMS>(lanes, x, turn, &mut sums);
                } else if const { HEIGHT * 2 <= F::TILE_VECTORS } {
                    streams.sweep::<F, HEIGHT, 2, STREAMS>(lanes, x, turn, &mut sums);
                } else {
                    streams.sweep::<F, HEIGHT, 1, STREAMS>(lanes, x, turn, &mut sums);
                }
                store(lanes, sums.as_flattened(), HEIGHT, index * ROWS, &indices[..used], &mut ending);
            });
        }
    }
}

/// Whether eight streams would do four more panels than four streams, and those are over 3% of all.
fn idles_four_streams(panels: usize) -> bool {
    panels < 128 && panels.div_ceil(4) % 2 == 1
}

/// Stores `height` sums for each of `panels`.
#[inline(never)]
fn store<L: Lanes>(
    lanes: L,
    sums: &[Line],
    height: usize,
    row: usize,
    panels: &[usize],
    ending: &mut Ending<'_>,
) {
    for (sums, &panel) in sums.chunks(height).zip(panels) {
        store_sums(lanes, sums, row, panel, ending);
    }
}

/// How many panels further into its run each stream starts than the one before.
///
/// Zen's L1 confuses addresses that are 33 times a large power of two apart, which costs a fifth
/// of the speed. Groups of 128 have that factor, so the distance must add no 2, 3 or 11.
fn lead(run: usize) -> usize {
    let is_safe = |lead: &usize| [2, 3, 11].iter().all(|&p| !(run + lead).is_multiple_of(p));
    (0..).find(is_safe).unwrap_or(0)
}

pub(super) fn fewest_streams<M: Method>(rows: usize) -> usize {
    if may_read_two::<M>(rows) { 2 } else { 4 }
}

const fn may_read_two<M: Method>(rows: usize) -> bool {
    rows <= Reading::TWO_STREAM_ROWS && matches!(M::PRECISION, Precision::Int8)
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
    reading: Reading,
    panels: [&'a [Line]; STREAMS],
    /// The panels after these.
    upcoming: [*const Line; STREAMS],
}

impl<'a, const STREAMS: usize> Streams<'a, STREAMS> {
    /// The streams at place `first` of their runs, and the numbers of their panels.
    #[inline(never)]
    fn new(
        weights: &'a Panels<'a>,
        reading: Reading,
        first: usize,
        run: usize,
        lead: usize,
    ) -> (Self, [usize; STREAMS]) {
        let (length, last) = (weights.layout.lines(weights.blocks), weights.count() - 1);
        let (mut panels, mut indices) = ([&weights.lines[..length]; STREAMS], [0; STREAMS]);
        let mut upcoming = [std::ptr::null(); STREAMS];
        for stream in 0..reading.streams(STREAMS) {
            // A stream that has run off the end repeats the last panel.
            let index = |place: usize| (place + stream * run).min(last);
            let place = (first + stream * lead) % run;
            let next = if place + 1 < run { place + 1 } else { 0 };
            indices[stream] = index(place);
            panels[stream] = &weights.lines[index(place) * length..][..length];
            upcoming[stream] = weights.lines.as_ptr().wrapping_add(index(next) * length);
        }
        (Self { weights, reading, panels, upcoming }, indices)
    }

    /// Multiplies one tile of rows by the panels in use, up to `MOST`, `PANELS` of them at a time,
    /// along all of K.
    fn sweep<F: Decode, const ROWS: usize, const PANELS: usize, const MOST: usize>(
        &self,
        lanes: F::Lanes,
        x: &[u32],
        turn: Turn,
        sums: &mut Sums<ROWS, STREAMS>,
    ) {
        const { assert!(MOST.is_multiple_of(PANELS) && MOST <= STREAMS) };
        let used = self.reading.streams(STREAMS);
        assert!(used <= MOST);
        lanes.enter(
            #[inline(always)]
            move || {
                let (layout, table) =
                    (F::known(self.weights.layout), lanes.table(self.weights.table));
                let geometry = layout.geometry();
                let lookahead = self.reading.lookahead::<F::Lanes>(ROWS, MOST == 2, turn.is_first);
                // Cut to one length, the panels share one bounds check.
                let length = self.panels[0].len();
                let panels = cut(self.panels, length);
                // Hidden, the sums of a block that is not being worked on stay in L1.
                let sums = black_box(sums);
                for (index, x) in x.chunks_exact(ROWS * F::Method::block_words(layout)).enumerate()
                {
                    let place = geometry.place(index);
                    let groups = panels[..MOST].as_chunks::<PANELS>().0.iter();
                    for (group, (panels, sums)) in groups.zip(sums.as_chunks_mut().0).enumerate() {
                        if group * PANELS >= 4 && used == 4 {
                            break;
                        }
                        if const { ROWS >= Turn::FEWEST_ROWS } {
                            turn.fetch(lanes, &self.upcoming[group * PANELS..][..PANELS], index);
                        }
                        let mut blocks = [place.of(&panels[0][..length]); PANELS];
                        let mut headers = [std::ptr::null(); PANELS];
                        unroll!(panel < PANELS => {
                            blocks[panel] = place.of(&panels[panel][..length]);
                            headers[panel] = std::ptr::from_ref(blocks[panel].header).cast();
                        });
                        if const { F::Lanes::LOOKS_AHEAD && !matches!(F::BLOCKS, BlockKind::Super) }
                        {
                            // The method asks for the codes, a few lines at a time.
                            lookahead.ask(
                                lanes,
                                headers,
                                usize::from(layout.scale != ScaleType::None),
                            );
                        } else if let Some(own) = F::own_lookahead(PANELS) {
                            own.ask(lanes, headers, 1);
                        }
                        F::add_packed::<ROWS, PANELS>(
                            lanes, layout, lookahead, &table, &blocks, x, sums,
                        );
                    }
                }
            },
        );
    }
}
