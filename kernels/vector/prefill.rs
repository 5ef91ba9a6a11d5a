//! The prefill kernel: many rows, so a *stretch* of K is unpacked into L1 once for all of them.
//!
//! ```text
//! for each stretch of K                   its activations stay in L2
//!     for each group of PANELS panels     unpacked into L1
//!         for each tile of ROWS rows      sums in registers, and in scratch between stretches
//! ```

use std::ops::Range;

use bytemuck::Zeroable;

use super::macros::with_height;
use super::store::store_sums;
use super::{LANES, Lanes, Prefill};
use crate::Precision;
use crate::kernels::{Cpu, Ending, Task};
use crate::quant::{LINE_BYTES, Layout, Line, Table};

/// [`Unpack::unpack`](super::Unpack::unpack). All else is compiled once for a method's families.
type UnpackFn<L, const PANELS: usize> =
    fn(L, Layout, &Table, &[&[Line]; PANELS], usize, &mut [Line]);

pub(super) fn scratch_lines<M: Prefill, const ROWS: usize, const PANELS: usize>(
    rows: usize,
    panels: usize,
) -> usize {
    M::STRETCH_LINES + rows.next_multiple_of(ROWS) * panels.next_multiple_of(PANELS)
}

pub(super) fn multiply<M: Prefill, const ROWS: usize, const PANELS: usize>(
    cpu: Cpu,
    task: Task<'_>,
    unpack: UnpackFn<M::Lanes, PANELS>,
) {
    let lanes = M::Lanes::new(cpu);
    let Task { activations, weights, mut ending, scratch } = task;
    let layout = M::known(weights.layout);
    let (count, blocks) = (weights.count(), weights.blocks_of(layout.block_len));
    let rows = ending.y.rows().next_multiple_of(if M::PADS { ROWS } else { 1 });
    let cuts = blocks / weights.blocks;
    let (unpacked, sums) = scratch.split_at_mut(M::STRETCH_LINES);
    let block_lines = PANELS * M::unpacked_lines(layout);
    let stretches = blocks.div_ceil(M::STRETCH_LINES / block_lines);
    let depth = blocks.div_ceil(stretches);
    let (whole, rest) = (rows / ROWS * ROWS, rows % ROWS);
    let (x, x_rest) = activations.split_at(whole * blocks * M::block_words(layout));

    for start in (0..blocks).step_by(depth) {
        let stretch = start..blocks.min(start + depth);
        let unpacked = &mut unpacked[..stretch.len() * block_lines];
        for first in (0..count).step_by(PANELS) {
            unpack(lanes, weights.layout, weights.table, &weights.group(first), start, unpacked);

            let (panel, block) =
                if first + PANELS < count { (first + PANELS, start) } else { (0, stretch.end) };
            let pass = Pass {
                layout,
                unpacked,
                stretch: stretch.clone(),
                blocks,
                rows,
                panels: first..count.min(first + PANELS),
                upcoming: weights.panel(panel)[weights.layout.lines(block / cuts)..].as_ptr(),
                block_bytes: weights.layout.lines(4) * LINE_BYTES / 4 / cuts,
                panel_lines: weights.layout.lines(weights.blocks),
            };
            // With one stretch no sums are carried over, so all groups can share the same ones.
            let sums = &mut sums[if stretches > 1 { first * rows } else { 0 }..];
            let (sums, sums_rest) = sums.split_at_mut(whole * PANELS);
            pass.run::<M, ROWS, PANELS>(lanes, x, 0, sums, &mut ending);
            if const { !M::PADS } && rest > 0 {
                with_height!(HEIGHT = rest, below ROWS => {
                    pass.run::<M, HEIGHT, PANELS>(lanes, x_rest, whole, sums_rest, &mut ending);
                });
            }
        }
    }
}

/// One stretch of one group of panels, ready to meet every row.
struct Pass<'a> {
    layout: Layout,
    unpacked: &'a [Line],
    stretch: Range<usize>,
    /// Blocks in all of K.
    blocks: usize,
    /// Rows in all tiles.
    rows: usize,
    panels: Range<usize>,
    /// Where the next pass's packed weights start.
    upcoming: *const Line,
    /// The packed sizes of a block and of a panel.
    block_bytes: usize,
    panel_lines: usize,
}

impl Pass<'_> {
    /// Runs the tiles of `ROWS` rows that `x` holds.
    fn run<M: Prefill, const ROWS: usize, const PANELS: usize>(
        &self,
        lanes: M::Lanes,
        x: &[u32],
        first_row: usize,
        sums: &mut [Line],
        ending: &mut Ending<'_>,
    ) {
        lanes.enter(
            #[inline(always)]
            move || {
                let layout = M::known(self.layout);
                let words = ROWS * M::block_words(layout);
                let tiles = x.chunks_exact(self.blocks * words);
                let sums = sums.as_chunks_mut::<ROWS>().0.as_chunks_mut::<PANELS>().0;
                let mut prefetcher = Prefetcher::new(self, first_row, ROWS);
                let next_tile = self.blocks * words;
                // The first pass brings X into L2. Float blocks are too long to ask for at once.
                let fetches_x = matches!(M::PRECISION, Precision::Int8) && self.panels.start == 0;
                let is_last = self.stretch.end == self.blocks;
                for ((x, sums), row) in tiles.zip(sums).zip((first_row..).step_by(ROWS)) {
                    if self.stretch.start == 0 {
                        *sums = Zeroable::zeroed();
                    }
                    if is_last {
                        prefetch_y(lanes, row..row + ROWS, self.panels.clone(), ending);
                    }
                    let x = &x[self.stretch.start * words..];
                    let weights = self.unpacked.chunks_exact(PANELS * M::unpacked_lines(layout));
                    let blocks = x.chunks_exact(words).zip(weights).inspect(
                        #[inline(always)]
                        |(x, _)| {
                            prefetcher.step::<_, PANELS>(lanes);
                            if fetches_x {
                                prefetch_words(lanes, x.as_ptr().wrapping_add(next_tile), words);
                            }
                        },
                    );
                    M::add_unpacked::<ROWS, PANELS>(lanes, layout, blocks, next_tile, sums);
                    if is_last {
                        let height = ROWS.min(ending.y.rows() - row);
                        for (sums, panel) in sums.iter().zip(self.panels.clone()) {
                            store_sums(lanes, &sums[..height], row, panel, ending);
                        }
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn prefetch_words<L: Lanes>(lanes: L, first: *const u32, count: usize) {
    for line in 0..count.div_ceil(LANES) {
        lanes.prefetch(first.wrapping_add(line * LANES).cast());
    }
}

/// Fetches a tile's part of Y while it is being computed, so that its stores do not wait.
#[inline(never)]
fn prefetch_y<L: Lanes>(lanes: L, rows: Range<usize>, panels: Range<usize>, ending: &Ending<'_>) {
    for panel in panels {
        // The panel's last element: its first shares a line with the panel before.
        for row in rows.clone() {
            lanes.prefetch(ending.y.address(row, (panel + 1) * LANES - 1).cast());
        }
    }
}

/// Fetches the next pass's packed weights, spread evenly over this pass.
struct Prefetcher {
    next: *const Line,
    pace_bytes: usize,
    panel_lines: usize,
}

impl Prefetcher {
    /// For tiles of `height` rows from `first_row` on. Each row has an equal share to fetch.
    #[inline(always)]
    fn new(pass: &Pass<'_>, first_row: usize, height: usize) -> Self {
        let pace_bytes = (pass.block_bytes * height).div_ceil(pass.rows);
        let fetched = pass.block_bytes * pass.stretch.len() * first_row / pass.rows;
        let next = pass.upcoming.wrapping_byte_add(fetched);
        Self { next, pace_bytes, panel_lines: pass.panel_lines }
    }

    /// Called once for each block of each tile.
    #[inline(always)]
    fn step<L: Lanes, const PANELS: usize>(&mut self, lanes: L) {
        let end = self.next.wrapping_byte_add(self.pace_bytes);
        loop {
            for panel in 0..PANELS {
                lanes.prefetch(self.next.wrapping_add(panel * self.panel_lines));
            }
            self.next = self.next.wrapping_add(1);
            if self.next >= end {
                break;
            }
        }
        self.next = end;
    }
}
