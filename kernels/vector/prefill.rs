//! The prefill kernel: many rows, so KC values along K are unpacked into L1 once for all of them.
//!
//! ```text
//! for each KC of K                   the task's MC rows of X stay in L2
//!     for each NR panels             a pass: they are unpacked into L1
//!         for each tile of MR rows   sums are in registers, and in scratch from one KC to the next
//! ```

use std::ops::Range;

use bytemuck::Zeroable;

use super::int8::outliers::{Tiles, add_outliers};
use super::macros::with_height;
use super::prefetch::{prefetch, prefetch_words};
use super::store::store_tiles;
use super::{LANES, Lanes, Method};
use crate::kernels::{Cpu, Epilogue, Task};
use crate::quant::{LINE_BYTES, Layout, Line, Panels};

/// [`Unpack::unpack`](super::Unpack::unpack). All else is compiled once for a method's families.
type UnpackFn<L, const NR: usize> = fn(L, &Panels<'_>, &[&[Line]; NR], usize, &mut [Line]);

fn blocks_per_rescale<M: Method>(layout: Layout) -> usize {
    if M::HAS_PARTIAL_SUMS { layout.blocks_per_rescale() } else { 1 }
}

pub(super) fn scratch_lines<M: Method, const MR: usize, const NR: usize>(
    layout: Layout,
    kc_lines: usize,
    rows: usize,
    panels: usize,
) -> usize {
    let layout = M::known(layout);
    kc_lines.max(NR * blocks_per_rescale::<M>(layout) * M::unpacked_lines(layout))
        + rows.next_multiple_of(MR) * panels.next_multiple_of(NR)
}

pub(super) fn multiply<M: Method, const MR: usize, const NR: usize>(
    cpu: Cpu,
    task: Task<'_>,
    unpack: UnpackFn<M::Lanes, NR>,
) {
    let lanes = M::Lanes::new(cpu);
    let Task { activations, weights, mut epilogue, params, scratch } = task;
    let layout = M::known(weights.layout);
    let (count, blocks) = (weights.count(), weights.blocks_of(layout.block_len));
    let rows = epilogue.y.rows().next_multiple_of(if M::PADS { MR } else { 1 });
    let block_lines = NR * M::unpacked_lines(layout);
    // A KC has all the blocks of a rescaling.
    let step = blocks_per_rescale::<M>(layout);
    let (unpacked, sums) = scratch.split_at_mut(params.kc_lines.max(step * block_lines));
    let kc_count = blocks.div_ceil(unpacked.len() / (step * block_lines) * step);
    let depth = blocks.div_ceil(kc_count).next_multiple_of(step);
    let (whole, rest) = (rows / MR * MR, rows % MR);
    let (x, x_rest) = activations.split_at(whole * blocks * M::block_words(layout));

    for start in (0..blocks).step_by(depth) {
        let kc = start..blocks.min(start + depth);
        let unpacked = &mut unpacked[..kc.len() * block_lines];
        for first in (0..count).step_by(NR) {
            unpack(lanes, &weights, &weights.group(first), start, unpacked);

            let (panel, block) = if first + NR < count { (first + NR, start) } else { (0, kc.end) };
            let packed_block = block * layout.block_len / weights.layout.block_len;
            let pass = Pass {
                layout,
                unpacked,
                kc: kc.clone(),
                blocks,
                rows,
                panels: first..count.min(first + NR),
                upcoming: weights.panel(panel)
                    [weights.layout.lines(packed_block.min(weights.blocks))..]
                    .as_ptr(),
                block_bytes: weights.layout.lines(4) * LINE_BYTES / 4 * layout.block_len
                    / weights.layout.block_len,
                panel_lines: weights.layout.lines(weights.blocks),
            };
            // With one KC no sums are carried over, so all groups can share the same ones.
            let sums = &mut sums[if kc_count > 1 { first * rows } else { 0 }..];
            let (sums, sums_rest) = sums.split_at_mut(whole * NR);
            pass.run::<M, MR, NR>(lanes, x, 0, sums, &mut epilogue);
            if const { M::PRECISION.rounds_to_int8() } && kc.end == blocks {
                const { assert!(M::PADS || !M::PRECISION.rounds_to_int8()) };
                finish_with_outliers::<_, NR>(lanes, first, sums, MR, &mut epilogue);
            }
            if const { !M::PADS } && rest > 0 {
                with_height!(HEIGHT = rest, below MR => {
                    pass.run::<M, HEIGHT, NR>(lanes, x_rest, whole, sums_rest, &mut epilogue);
                });
            }
        }
    }
}

/// Adds and stores what a last pass has left, if there are outliers. Rows have many in the same
/// columns, so taking all rows at once finds those weights in L1.
#[inline(never)]
fn finish_with_outliers<L: Lanes, const NR: usize>(
    lanes: L,
    first_panel: usize,
    sums: &mut [Line],
    height: usize,
    epilogue: &mut Epilogue<'_>,
) {
    let Some(outliers) = &epilogue.outliers else { return };
    let (rows, indices) = (epilogue.y.rows(), std::array::from_fn(|panel| first_panel + panel));
    add_outliers(lanes, outliers, Tiles::<NR> { rows: 0..rows, panels: indices, sums, height });
    store_tiles::<_, NR>(lanes, sums, height, 0..rows, first_panel, epilogue);
}

/// One KC of NR panels, ready to meet every row.
struct Pass<'a> {
    layout: Layout,
    unpacked: &'a [Line],
    /// Its blocks.
    kc: Range<usize>,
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
    /// Runs the tiles of `MR` rows that `x` holds.
    fn run<M: Method, const MR: usize, const NR: usize>(
        &self,
        lanes: M::Lanes,
        x: &[u32],
        first_row: usize,
        sums: &mut [Line],
        epilogue: &mut Epilogue<'_>,
    ) {
        lanes.enter(
            #[inline(always)]
            move || {
                let layout = M::known(self.layout);
                let words = MR * M::block_words(layout);
                let tiles = x.chunks_exact(self.blocks * words);
                let sums = sums.as_chunks_mut::<MR>().0.as_chunks_mut::<NR>().0;
                let mut next_pass = NextPass::new(self, first_row, MR);
                let next_tile = self.blocks * words;
                // The first pass brings X into L2. Float blocks are too long to prefetch.
                let fetches_x = M::PRECISION.rounds_to_int8() && self.panels.start == 0;
                let is_last = self.kc.end == self.blocks;
                for ((x, sums), row) in tiles.zip(sums).zip((first_row..).step_by(MR)) {
                    if self.kc.start == 0 {
                        *sums = Zeroable::zeroed();
                    }
                    if is_last {
                        prefetch_y(lanes, row..row + MR, self.panels.clone(), epilogue);
                    }
                    let x = &x[self.kc.start * words..];
                    let weights = self.unpacked.chunks_exact(NR * M::unpacked_lines(layout));
                    let blocks = x.chunks_exact(words).zip(weights).inspect(
                        #[inline(always)]
                        |(x, _)| {
                            next_pass.step::<_, NR>(lanes);
                            if fetches_x {
                                prefetch_words(lanes, x.as_ptr().wrapping_add(next_tile), words);
                            }
                        },
                    );
                    M::add_unpacked::<MR, NR>(lanes, layout, blocks, next_tile, sums);
                    if is_last && epilogue.outliers.is_none() {
                        let height = MR.min(epilogue.y.rows() - row);
                        store_tiles::<_, NR>(
                            lanes,
                            sums.as_flattened(),
                            MR,
                            row..row + height,
                            self.panels.start,
                            epilogue,
                        );
                    }
                }
            },
        );
    }
}

/// Fetches a tile's part of Y while it is being computed, so that its stores do not wait.
#[inline(never)]
fn prefetch_y<L: Lanes>(
    lanes: L,
    rows: Range<usize>,
    panels: Range<usize>,
    epilogue: &Epilogue<'_>,
) {
    for panel in panels {
        // The panel's last element: its first shares a line with the panel before.
        for row in rows.clone() {
            prefetch(lanes, epilogue.y.address(row, (panel + 1) * LANES - 1).cast());
        }
    }
}

/// Fetches the next pass's packed weights, spread evenly over this pass.
struct NextPass {
    next: *const Line,
    pace_bytes: usize,
    panel_lines: usize,
}

impl NextPass {
    /// For tiles of `height` rows from `first_row` on. Each row has an equal share to fetch.
    #[inline(always)]
    fn new(pass: &Pass<'_>, first_row: usize, height: usize) -> Self {
        let pace_bytes = (pass.block_bytes * height).div_ceil(pass.rows);
        let fetched = pass.block_bytes * pass.kc.len() * first_row / pass.rows;
        let next = pass.upcoming.wrapping_byte_add(fetched);
        Self { next, pace_bytes, panel_lines: pass.panel_lines }
    }

    /// Called once for each block of each tile.
    #[inline(always)]
    fn step<L: Lanes, const NR: usize>(&mut self, lanes: L) {
        let end = self.next.wrapping_byte_add(self.pace_bytes);
        loop {
            for panel in 0..NR {
                prefetch(lanes, self.next.wrapping_add(panel * self.panel_lines));
            }
            self.next = self.next.wrapping_add(1);
            if self.next >= end {
                break;
            }
        }
        self.next = end;
    }
}
