//! The decode kernel: few rows, so the weights are unpacked in registers as they stream by.
//!
//! One stream of addresses cannot keep memory busy, so it reads `STREAMS` panels at once. Each
//! stream walks its own run of consecutive panels, which the hardware prefetcher can follow.

use std::hint::black_box;

use bytemuck::Zeroable;

use super::activations::{Records, block_words};
use super::store::store_sums;
use super::tile::{add_block, with_height};
use super::{Dot, Lanes};
use crate::kernels::{Cpu, Task};
use crate::quant::Line;

/// How far ahead each stream is prefetched: about one trip to memory.
const PREFETCH_LINES: usize = 8;

pub(super) fn multiply<D: Dot, const ROWS: usize, const STREAMS: usize>(cpu: Cpu, task: Task<'_>) {
    let lanes = D::Lanes::new(cpu);
    let Task { weights, activations, mut ending, .. } = task;
    let (count, row_words) = (weights.count(), weights.blocks * block_words::<D>());
    let run = count.div_ceil(STREAMS);
    for first in 0..run {
        // A stream that has run off the end repeats the last panel.
        let indices: [usize; STREAMS] =
            std::array::from_fn(|stream| (first + stream * run).min(count - 1));
        let panels = indices.map(|index| weights.panel(index));
        for (index, x) in activations.chunks(ROWS * row_words).enumerate() {
            with_height!(HEIGHT = x.len() / row_words, below ROWS + 1 => {
                let mut sums = [[Line::zeroed(); HEIGHT]; STREAMS];
                // A short tile leaves registers for more panels, which then share its activations.
                if const { HEIGHT * 4 <= D::Lanes::TILE_VECTORS } {
                    sweep::<D, HEIGHT, 4, STREAMS>(lanes, &panels, x, index == 0, &mut sums);
                } else if const { HEIGHT * 2 <= D::Lanes::TILE_VECTORS } {
                    sweep::<D, HEIGHT, 2, STREAMS>(lanes, &panels, x, index == 0, &mut sums);
                } else {
                    sweep::<D, HEIGHT, 1, STREAMS>(lanes, &panels, x, index == 0, &mut sums);
                }
                for (sums, panel) in sums.iter().zip(indices) {
                    store_sums(lanes, sums, index * ROWS, panel, &mut ending);
                }
            });
        }
    }
}

/// Multiplies one tile of rows by each stream's panel, `PANELS` of them at a time, along all of K.
/// Only the first tile has to wait for memory.
fn sweep<D: Dot, const ROWS: usize, const PANELS: usize, const STREAMS: usize>(
    lanes: D::Lanes,
    panels: &[&[Line]; STREAMS],
    x: &[u32],
    is_first: bool,
    sums: &mut [[Line; ROWS]; STREAMS],
) {
    const { assert!(STREAMS.is_multiple_of(PANELS)) };
    lanes.enter(
        #[inline(always)]
        move || {
            // Cut to one length, the panels share one bounds check.
            let mut panels = *panels;
            let length = panels[0].len();
            for panel in &mut panels {
                *panel = &panel[..length];
            }
            // Hidden, the f32 sums stay in L1 and leave the registers to the integer ones.
            let sums = black_box(sums);
            for (index, words) in x.chunks_exact(ROWS * block_words::<D>()).enumerate() {
                let groups = panels.as_chunks::<PANELS>().0.iter();
                for (panels, sums) in groups.zip(sums.as_chunks_mut().0) {
                    let mut blocks = [D::LAYOUT.block(panels[0], index); PANELS];
                    for (block, panel) in blocks.iter_mut().zip(panels) {
                        *block = D::LAYOUT.block(panel, index);
                        // Several panels' prefetches in a row only hold up the loads behind them.
                        if is_first && PANELS == 1 {
                            for line in 0..=D::LAYOUT.code_lines() {
                                let ahead = PREFETCH_LINES + line;
                                lanes.prefetch(block.codes.as_ptr().wrapping_add(ahead));
                            }
                        }
                    }
                    add_block::<D, ROWS, PANELS>(lanes, &blocks, &Records::new(words), sums);
                }
            }
        },
    );
}
