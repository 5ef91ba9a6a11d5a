//! What a pass does besides its products, a little at a time, while the tile unit is busy: it
//! prefetches, stores finished sums, and unpacks the next pass's weights over those that it has
//! finished with. A second buffer for them would not fit in L1.

use std::ops::Range;

use super::method::{Sums, TileMethod};
use super::{PANELS, ROWS};
use crate::kernels::Ending;
use crate::kernels::vector::{LANES, Lanes, store_sums};
use crate::quant::{Line, Panels};

/// The weights of one pass.
pub(super) struct Piece {
    pub first_panel: usize,
    pub steps: Range<usize>,
}

/// Two runs of lines, so far `apart`, that are prefetched in order: so many after each step.
#[derive(Clone, Copy)]
struct Stream {
    next: *const Line,
    apart: usize,
    pace: usize,
}

impl Stream {
    fn idle(apart: usize) -> Self {
        Self { next: std::ptr::null(), apart, pace: 0 }
    }

    #[inline(always)]
    fn step(&mut self, lanes: impl Lanes) {
        let end = self.next.wrapping_add(self.pace);
        while self.next < end {
            lanes.prefetch(self.next);
            lanes.prefetch(self.next.wrapping_add(self.apart));
            self.next = self.next.wrapping_add(1);
        }
    }
}

pub(super) struct Chores<'a, 'y, M: TileMethod> {
    lanes: M::Lanes,
    weights: Panels<'a>,
    ending: &'a mut Ending<'y>,

    /// The steps to unpack, and their panels.
    next_steps: Range<usize>,
    next_panels: [&'a [Line]; PANELS],
    packed: Stream,

    /// This pass's share of the next stretch of X, and where it starts in the next tile of rows.
    x: Stream,
    next_x: *const Line,

    /// The panels that this pass finishes, if it is of the last stretch.
    finished: Range<usize>,
    /// The number of the first tile of rows that the method has been given.
    first_tile: usize,
    /// The next row of Y to prefetch, and how many after each step.
    y_row: usize,
    y_pace: usize,
}

impl<'a, 'y, M: TileMethod> Chores<'a, 'y, M> {
    /// `first` is the piece to unpack before any pass.
    pub fn new(
        lanes: M::Lanes,
        weights: Panels<'a>,
        ending: &'a mut Ending<'y>,
        half_words: usize,
        first: Piece,
    ) -> Self {
        Self {
            lanes,
            weights,
            ending,
            next_panels: weights.group(first.first_panel),
            next_steps: first.steps,
            packed: Stream::idle(weights.layout.lines(weights.blocks)),
            x: Stream::idle(half_words / LANES),
            next_x: std::ptr::null(),
            finished: 0..0,
            first_tile: 0,
            y_row: 0,
            y_pace: 0,
        }
    }

    /// Paces the chores of the pass over `now`, which meets so many tiles of rows.
    pub fn start_pass(&mut self, now: &Piece, is_last: bool, next: Piece, tiles: usize) {
        let layout = self.weights.layout;
        let line = |step| layout.lines(step * M::BLOCKS * M::block_len(layout) / layout.block_len);
        let (start, end) = (line(next.steps.start), line(next.steps.end));
        (self.next_panels, self.next_steps) = (self.weights.group(next.first_panel), next.steps);
        self.packed.next = self.next_panels[0].as_ptr().wrapping_add(start);
        self.packed.pace = (end - start).div_ceil(tiles * now.steps.len());
        let panels = now.first_panel..self.weights.count().min(now.first_panel + PANELS);
        (self.finished, self.y_pace) =
            if is_last { (panels, ROWS.div_ceil(now.steps.len())) } else { (0..0, 0) };
    }

    /// The tiles of rows from `first` on are next. Each step prefetches `pace` words from `x` on.
    pub fn start_rows(&mut self, first: usize, x: *const u32, pace: usize) {
        (self.first_tile, self.next_x, self.x.pace) = (first, x.cast(), pace.div_ceil(LANES));
    }

    #[inline(always)]
    pub fn start_tile(&mut self, index: usize) {
        self.x.next = self.next_x;
        self.next_x = self.next_x.wrapping_add(2 * self.x.apart);
        self.y_row = (self.first_tile + index) * ROWS;
    }

    #[inline(always)]
    pub fn after_step(&mut self) {
        self.x.step(self.lanes);
        self.packed.step(self.lanes);
        if self.y_pace > 0 {
            self.prefetch_y();
        }
    }

    #[inline(never)]
    fn prefetch_y(&mut self) {
        for row in self.y_row..self.y_row + self.y_pace {
            for panel in self.finished.start..self.finished.start + PANELS {
                // The panel's last element: its first shares a line with the panel before.
                self.lanes.prefetch(self.ending.y.address(row, (panel + 1) * LANES - 1).cast());
            }
        }
        self.y_row += self.y_pace;
    }

    /// Replaces one step of `unpacked` with the next pass's.
    #[inline(always)]
    pub fn unpack(&self, step: usize, unpacked: &mut [Line]) {
        if step < self.next_steps.len() {
            let out = &mut unpacked[step * PANELS * M::LINES..][..PANELS * M::LINES];
            M::unpack(
                self.lanes,
                &self.weights,
                self.next_panels,
                self.next_steps.start + step,
                out,
            );
        }
    }

    pub fn unpack_from(&self, first: usize, unpacked: &mut [Line]) {
        (first..self.next_steps.len()).for_each(|step| self.unpack(step, unpacked));
    }

    /// Called once the pass has added all that it has to a tile of rows.
    #[inline(always)]
    pub fn finish_tile(&mut self, index: usize, sums: &Sums) {
        if !self.finished.is_empty() {
            self.store(index, sums);
        }
    }

    #[inline(never)]
    fn store(&mut self, index: usize, sums: &Sums) {
        let first = (self.first_tile + index) * ROWS;
        let rows = ROWS.min(self.ending.y.rows() - first);
        for (sums, panel) in sums.iter().zip(self.finished.clone()) {
            store_sums(self.lanes, &sums.as_flattened()[..rows], first, panel, self.ending);
        }
    }
}
