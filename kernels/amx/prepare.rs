//! Prepares X in the order that tiles load it:
//!
//! ```text
//! rows | half 0 | half 1 | …                  16 rows each
//! half | block 0 | block 1 | … | padding |    all of the half's rows, as the method likes
//! ```

use super::method::TileMethod;
use super::tiles::TILE_M;
use crate::kernels::outliers::Lists;
use crate::kernels::vector::int8::Rounding;
use crate::kernels::vector::prefetch;
use crate::kernels::vector::{Block, BlockReader, LANES, Lanes, RowWords};
use crate::kernels::{Cpu, Rows};
use crate::quant::{Layout, Line, Panels};

/// A row is an odd number of these, 256 bytes. With a power of two, the same KC of every
/// half would fall on the same sets of L2.
const ROW_UNIT_WORDS: usize = 64;

/// Kernels rescale up to so many rows at once. Further rows of padding may stay garbage.
pub(super) const RESCALED_ROWS: usize = 4;

pub(super) fn row_words<M: TileMethod>(layout: Layout, blocks: usize) -> usize {
    ((M::steps(layout, blocks) * M::WORDS).div_ceil(ROW_UNIT_WORDS) | 1) * ROW_UNIT_WORDS
}

pub(super) fn prepare<M: TileMethod>(cpu: Cpu, rows: Rows<'_>, out: &mut [u32], lists: Lists<'_>) {
    let lanes = M::Lanes::new(cpu);
    lanes.enter(
        #[inline(always)]
        move || {
            let Panels { layout, blocks, .. } = rows.weights;
            let (block_len, row_words) = (M::block_len(layout), row_words::<M>(layout, blocks));
            let cut = rows.weights.in_blocks_of(block_len);
            let (block_words, steps) = (M::WORDS / M::BLOCKS, M::steps(layout, blocks));
            let mut reader = BlockReader::new(lanes, &rows, cut, lists);
            for (index, half) in out.chunks_exact_mut(TILE_M * row_words).enumerate() {
                let left = rows.count().saturating_sub(rows.first + index * TILE_M);
                let (next, ahead) =
                    (half.as_ptr_range().end, if left > TILE_M { row_words } else { 0 });
                let (half, height) = (&mut half[..TILE_M * steps * M::WORDS], TILE_M);
                for row in 0..height.min(left.next_multiple_of(RESCALED_ROWS)) {
                    // Stores lie far apart and would each wait for memory, so the next half's are fetched.
                    for word in (row * ahead..(row + 1) * ahead).step_by(LANES) {
                        prefetch(lanes, next.wrapping_add(word).cast::<Line>());
                    }
                    let mut slots = half.chunks_exact_mut(height * block_words);
                    reader.read_row(
                        M::PRECISION,
                        index * TILE_M + row,
                        cut.layout,
                        &mut slots,
                        #[inline(always)]
                        |block, words| {
                            M::prepare_block(lanes, block, RowWords { words, row, height })
                        },
                    );
                    const { assert!(M::BLOCKS <= 2) };
                    if const { M::BLOCKS > 1 }
                        && let Some(words) = slots.next()
                    {
                        // Past the end of K the weights' scale is zero. Adding −0 then changes no sum.
                        let block = Block { units: &[], rounding: Rounding::Zeros, scale: -0.0 };
                        M::prepare_block(lanes, block, RowWords { words, row, height });
                    }
                }
            }
        },
    );
}
