//! What a pass does besides its products, a little at a time, while the tile unit is busy: it
//! prefetches, and unpacks the next pass's weights over those that it has finished with. A second
//! buffer for them would not fit in L1.

use std::ops::Range;

use super::PANELS;
use super::method::TileMethod;
use crate::kernels::Destination;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::{LINE_BYTES, Line, Panels};

/// The weights of one pass.
#[derive(Default)]
pub(super) struct Piece {
    pub pair: usize,
    pub stretch: usize,
    pub steps: Range<usize>,
}

/// Two runs of lines that are prefetched in order, `pace` of each at a time. Distances are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    next: *const Line,
    apart: usize,
    stride: usize,
    pace: usize,
}

impl Stream {
    const IDLE: Self = Self::of_lines(std::ptr::null(), 0, 0);

    #[inline(always)]
    pub const fn of_lines(first: *const Line, lines_apart: usize, pace: usize) -> Self {
        Self { next: first, apart: lines_apart * LINE_BYTES, stride: LINE_BYTES, pace }
    }

    /// The last element of each panel of a pair, since the first shares a line with the panel before.
    #[inline(always)]
    pub fn of_rows(y: &Destination<'_>, pair: usize, pace: usize) -> Self {
        let apart = y.address(0, LANES).addr() - y.address(0, 0).addr();
        let next = y.address(0, pair * PANELS * LANES + LANES - 1).cast();
        Self { next, apart, stride: y.stride_bytes(), pace }
    }

    #[inline(always)]
    fn step(&mut self, lanes: impl Lanes) {
        self.run_to(lanes, self.next.wrapping_byte_add(self.pace * self.stride));
    }

    #[inline(always)]
    fn run_to(&mut self, lanes: impl Lanes, end: *const Line) {
        while self.next < end {
            lanes.prefetch(self.next);
            lanes.prefetch(self.next.wrapping_byte_add(self.apart));
            self.next = self.next.wrapping_byte_add(self.stride);
        }
    }
}

pub(super) struct Chores<'a, M: TileMethod> {
    lanes: M::Lanes,
    weights: Panels<'a>,
    /// The steps and the packed lines of a panel.
    steps: usize,
    lines: usize,

    /// The steps to unpack, and their panels.
    next_steps: Range<usize>,
    next_panels: [&'a [Line]; PANELS],

    packed: Stream,
    packed_end: *const Line,
    pub x: Stream,
    pub y: Stream,
}

impl<'a, M: TileMethod> Chores<'a, M> {
    pub fn new(lanes: M::Lanes, weights: Panels<'a>, steps: usize) -> Self {
        Self {
            lanes,
            weights,
            steps,
            lines: weights.layout.lines(weights.blocks),
            next_steps: 0..0,
            next_panels: [&[]; PANELS],
            packed: Stream::IDLE,
            packed_end: std::ptr::null(),
            x: Stream::IDLE,
            y: Stream::IDLE,
        }
    }

    /// Has the packed weights of `piece` prefetched over so many steps.
    pub fn fetch(&mut self, piece: &Piece, steps: usize) {
        let [start, end] =
            [piece.steps.start, piece.steps.end].map(|step| step * self.lines / self.steps);
        let first =
            self.weights.lines.as_ptr().wrapping_add(piece.pair * PANELS * self.lines + start);
        self.packed =
            Stream::of_lines(first, self.lines, (end - start).div_ceil(steps * M::SHARES));
        self.packed_end = first.wrapping_add(end - start);
    }

    /// Has `piece` unpacked from now on.
    pub fn aim_unpacking(&mut self, piece: &Piece) {
        // A missing panel repeats the one before, and its sums are not stored.
        let (first, rest) =
            self.weights.lines[piece.pair * PANELS * self.lines..].split_at(self.lines);
        self.next_panels = [first, rest.get(..self.lines).unwrap_or(first)];
        self.next_steps = piece.steps.clone();
    }

    /// Asks for so many shares of the packed weights.
    #[inline(always)]
    pub fn prefetch_weights(&mut self, shares: usize) {
        let end = self.packed.next.wrapping_add(shares * self.packed.pace);
        self.packed.run_to(self.lanes, end.min(self.packed_end));
    }

    /// Asks for one step's part of X and Y.
    #[inline(always)]
    pub fn prefetch_rows(&mut self) {
        self.x.step(self.lanes);
        self.y.step(self.lanes);
    }

    /// Replaces one step of `unpacked` with the next pass's.
    #[inline(always)]
    pub fn unpack(&self, step: usize, unpacked: &mut [Line]) {
        if step < self.next_steps.len() {
            let out = &mut unpacked[step * PANELS * M::LINES..][..PANELS * M::LINES];
            let index = self.next_steps.start + step;
            M::unpack(self.lanes, &self.weights, self.next_panels, index, out);
        }
    }

    #[inline(never)]
    pub fn unpack_from(&self, first: usize, unpacked: &mut [Line]) {
        (first..self.next_steps.len()).for_each(|step| self.unpack(step, unpacked));
    }
}
