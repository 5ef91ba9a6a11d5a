//! Prepares X in the order that tiles load it:
//!
//! ```text
//! rows | tile 0 | tile 1 | …                  32 rows each; the last may have 16
//! tile | block 0 | block 1 | … | padding |    all of the tile's rows, as the method likes
//! ```

use super::ROWS;
use super::method::TileMethod;
use crate::kernels::vector::{Lanes, Slot, batch};
use crate::kernels::{Cpu, Rows};
use crate::quant::{Layout, Panels};

/// A row is an odd number of these, 256 bytes. With a power of two, the same stretch of every
/// tile would fall on the same sets of L2.
const ROW_UNIT_WORDS: usize = 64;

pub(super) fn row_words<M: TileMethod>(layout: Layout, blocks: usize) -> usize {
    let step = M::step(layout);
    ((step.count(layout, blocks) * step.words).div_ceil(ROW_UNIT_WORDS) | 1) * ROW_UNIT_WORDS
}

pub(super) fn prepare<M: TileMethod>(cpu: Cpu, rows: Rows<'_>, out: &mut [u32]) {
    let lanes = M::Lanes::new(cpu);
    lanes.enter(
        #[inline(always)]
        move || {
            let Panels { layout, blocks, .. } = rows.weights;
            let (step, row_words) = (M::step(layout), row_words::<M>(layout, blocks));
            let block_len = step.block_len;
            // The same places along K, in the method's own blocks.
            let cut = Panels {
                layout: Layout { block_len, ..layout },
                blocks: (blocks * layout.block_len).div_ceil(block_len),
                ..rows.weights
            };
            let (block_words, steps) = (step.words / step.blocks, step.count(layout, blocks));
            let (calibration, mut buffer) = (rows.x.calibration, None);
            for (index, tile) in out.chunks_mut(ROWS * row_words).enumerate() {
                let height = tile.len() / row_words;
                let tile = &mut tile[..height * steps * step.words];
                for row in 0..height {
                    let values = rows.get(index * ROWS + row);
                    let mut slots = tile.chunks_exact_mut(height * block_words);
                    let mut done = 0;
                    while done < cut.blocks * block_len {
                        let batch = batch(lanes, values, &cut, done, &mut buffer);
                        done += batch.len();
                        for (block, words) in batch.chunks_exact(block_len).zip(&mut slots) {
                            let (units, slot) = (block.as_chunks().0, Slot { words, row, height });
                            M::prepare_block(lanes, cpu, step, units, calibration, slot);
                        }
                    }
                    for words in slots {
                        M::prepare_block(lanes, cpu, step, &[], None, Slot { words, row, height });
                    }
                }
            }
        },
    );
}
