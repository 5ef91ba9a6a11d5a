//! What is done for the next pass, a little at a time, while the tile unit is busy: its operands are
//! prefetched, and its weights are unpacked over those that this pass has finished with. A second
//! buffer for them would not fit in L1.

use std::ops::Range;

use super::NR;
use crate::kernels::vector::prefetch;

use crate::kernels::Destination;
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::{LINE_BYTES, Line, Panels};

/// The weights of one pass.
#[derive(Default)]
pub(super) struct Pass {
    pub pair: usize,
    pub kc: usize,
    pub steps: Range<usize>,
}

/// Two runs of lines that are prefetched in order, `pace` of each at a time. Distances are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    next: *const Line,
    gap: usize,
    stride: usize,
    pace: usize,
}

impl Stream {
    const IDLE: Self = Self::of_lines(std::ptr::null(), 0, 0);

    #[inline(always)]
    pub const fn of_lines(first: *const Line, gap_lines: usize, pace: usize) -> Self {
        Self { next: first, gap: gap_lines * LINE_BYTES, stride: LINE_BYTES, pace }
    }

    /// The last element of each panel of a pair, since the first shares a line with the panel before.
    #[inline(always)]
    pub fn of_rows(y: &Destination<'_>, pair: usize, pace: usize) -> Self {
        let gap = y.address(0, LANES).addr() - y.address(0, 0).addr();
        let next = y.address(0, pair * NR * LANES + LANES - 1).cast();
        Self { next, gap, stride: y.stride_bytes(), pace }
    }

    #[inline(always)]
    fn step(&mut self, lanes: impl Lanes) {
        self.run_to(lanes, self.next.wrapping_byte_add(self.pace * self.stride));
    }

    #[inline(always)]
    fn run_to(&mut self, lanes: impl Lanes, end: *const Line) {
        while self.next < end {
            prefetch(lanes, self.next);
            prefetch(lanes, self.next.wrapping_byte_add(self.gap));
            self.next = self.next.wrapping_byte_add(self.stride);
        }
    }
}

pub(super) struct NextPass<'a, L> {
    lanes: L,
    pub weights: Panels<'a>,
    /// The steps and the packed lines of a panel.
    steps: usize,
    lines: usize,

    /// The steps to unpack, and their panels.
    pub next_steps: Range<usize>,
    pub next_panels: [&'a [Line]; NR],

    packed: Stream,
    packed_end: *const Line,
    pub x: Stream,
    pub y: Stream,
}

impl<'a, L: Lanes> NextPass<'a, L> {
    pub fn new(lanes: L, weights: Panels<'a>, steps: usize) -> Self {
        Self {
            lanes,
            weights,
            steps,
            lines: weights.layout.lines(weights.blocks),
            next_steps: 0..0,
            next_panels: [&[]; NR],
            packed: Stream::IDLE,
            packed_end: std::ptr::null(),
            x: Stream::IDLE,
            y: Stream::IDLE,
        }
    }

    /// Has the packed weights of `pass` prefetched in so many shares.
    pub fn fetch(&mut self, pass: &Pass, shares: usize) {
        let [start, end] =
            [pass.steps.start, pass.steps.end].map(|step| step * self.lines / self.steps);
        let first = self.weights.lines.as_ptr().wrapping_add(pass.pair * NR * self.lines + start);
        self.packed = Stream::of_lines(first, self.lines, (end - start).div_ceil(shares));
        self.packed_end = first.wrapping_add(end - start);
    }

    /// Has `pass` unpacked from now on.
    pub fn aim_unpacking(&mut self, pass: &Pass) {
        // A missing panel repeats the one before, and its sums are not stored.
        let (first, rest) = self.weights.lines[pass.pair * NR * self.lines..].split_at(self.lines);
        self.next_panels = [first, rest.get(..self.lines).unwrap_or(first)];
        self.next_steps = pass.steps.clone();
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
}
