//! What a pass does besides its products, a little after each step, while the tile unit is busy:
//! it unpacks the next pass's weights, prefetches what comes after, and stores finished sums.

use std::ops::Range;

use super::method::{Sums, TileMethod};
use super::{PANELS, ROWS};
use crate::kernels::vector::{LANES, Lanes, store_sums};
use crate::kernels::{Cpu, Ending};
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
    const IDLE: Self = Self { next: std::ptr::null(), apart: 0, pace: 0 };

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
    cpu: Cpu,
    weights: &'a Panels<'a>,

    /// What is unpacked into `out`, a *part* at a time: one step of one panel.
    piece: Piece,
    out: &'a mut [Line],
    parts: usize,
    parts_done: usize,
    /// Each step earns as much as there are parts, and a part costs as much as there are steps.
    credit: usize,
    steps: usize,

    /// The packed weights of the pass after the next.
    packed: Stream,
    /// This pass's share of the next stretch of X, and where it starts in the next tile of rows.
    x: Stream,
    next_x: *const Line,

    ending: &'a mut Ending<'y>,
    /// The panels that this pass finishes.
    panels: Range<usize>,
    /// The next row of Y to prefetch, and how many after each step.
    y_row: usize,
    y_pace: usize,
    first_tile: usize,
}

impl<'a, 'y, M: TileMethod> Chores<'a, 'y, M> {
    pub fn new(
        lanes: M::Lanes,
        cpu: Cpu,
        weights: &'a Panels<'a>,
        ending: &'a mut Ending<'y>,
        piece: Piece,
        out: &'a mut [Line],
    ) -> Self {
        Self {
            lanes,
            cpu,
            weights,
            parts: PANELS * piece.steps.len(),
            piece,
            out,
            parts_done: 0,
            credit: 0,
            steps: 1,
            packed: Stream::IDLE,
            x: Stream::IDLE,
            next_x: std::ptr::null(),
            ending,
            panels: 0..0,
            y_row: 0,
            y_pace: 0,
            first_tile: 0,
        }
    }

    /// Paces unpacking for a pass of so many steps, and with it the prefetching of `later`.
    pub fn spread_over(&mut self, steps: usize, later: &Piece) {
        let layout = self.weights.layout;
        let line = |step: usize| layout.lines(step * M::BLOCKS * M::block_len(layout) / layout.block_len);
        let (start, end) = (line(later.steps.start), line(later.steps.end));
        let next = self.weights.panel(later.first_panel).as_ptr().wrapping_add(start);
        (self.steps, self.packed) = (steps, Stream { next, apart: layout.lines(self.weights.blocks), pace: (end - start).div_ceil(steps) });
    }

    /// Makes this the pass that finishes a pair. A tile of rows has so many steps in it.
    pub fn store_panels(&mut self, first: usize, steps: usize) {
        self.panels = first..self.weights.count().min(first + PANELS);
        self.y_pace = ROWS.div_ceil(steps);
    }

    /// The tiles of rows from `first` on are next. Each step prefetches `pace` words from `x` on.
    pub fn start_rows(&mut self, first: usize, x: *const u32, pace: usize, half_words: usize) {
        (self.first_tile, self.next_x) = (first, x.cast());
        (self.x.apart, self.x.pace) = (half_words / LANES, pace.div_ceil(LANES));
    }

    /// Called before the steps of each tile of rows.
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
        self.credit += self.parts;
        if self.credit >= self.steps {
            self.unpack_earned();
        }
    }

    #[inline(never)]
    fn prefetch_y(&mut self) {
        for row in self.y_row..self.y_row + self.y_pace {
            for panel in self.panels.start..self.panels.start + PANELS {
                // The panel's last element: its first shares a line with the panel before.
                self.lanes.prefetch(self.ending.y.address(row, (panel + 1) * LANES - 1).cast());
            }
        }
        self.y_row += self.y_pace;
    }

    #[inline(never)]
    fn unpack_earned(&mut self) {
        while self.credit >= self.steps {
            self.credit -= self.steps;
            self.unpack_part();
        }
    }

    pub fn unpack_rest(&mut self) {
        while self.parts_done < self.parts {
            self.unpack_part();
        }
    }

    #[inline(always)]
    fn unpack_part(&mut self) {
        let (part, lines) = (self.parts_done, M::LINES);
        // A pair that runs off the end repeats the last panel, whose sums are not stored.
        let panel = (self.piece.first_panel + part % PANELS).min(self.weights.count() - 1);
        let (panel, index) = (self.weights.panel(panel), self.piece.steps.start + part / PANELS);
        M::unpack(
            self.lanes,
            self.cpu,
            self.weights,
            panel,
            index,
            &mut self.out[part * lines..][..lines],
        );
        self.parts_done += 1;
    }

    /// Called once the pass has added all that it has to a tile of rows.
    #[inline(always)]
    pub fn finish_tile(&mut self, index: usize, sums: &Sums) {
        if !self.panels.is_empty() {
            self.store(index, sums);
        }
    }

    #[inline(never)]
    fn store(&mut self, index: usize, sums: &Sums) {
        let first = (self.first_tile + index) * ROWS;
        let rows = ROWS.min(self.ending.y.rows() - first);
        for (sums, panel) in sums.iter().zip(self.panels.clone()) {
            store_sums(self.lanes, &sums.as_flattened()[..rows], first, panel, self.ending);
        }
    }
}
