//! Packs group-wise weights whose words need only be transposed, or not even that.

use bytemuck::{Zeroable, bytes_of_mut, must_cast_slice_mut, pod_read_unaligned};

use super::repack::WRITE_AHEAD;
use super::{LANES, Lanes};
use crate::quant::grouped::{Packer, WordGrid};
use crate::quant::{LINE_BYTES, Line, MAX_BLOCK_LEN};

const WORD: usize = size_of::<u32>();

/// Writes all of `panels`, which start at row `first` of W.
pub(crate) fn pack_panels<L: Lanes>(
    lanes: L,
    (packer, grid): (&Packer<'_>, WordGrid<'_>),
    first: usize,
    panels: &mut [Line],
) {
    let ([blocks, block_lines, panel_lines], is_across) = (packer.sizes(), grid.row_bytes == WORD);
    let count = panels.len() / panel_lines;
    lanes.enter(
        #[inline(always)]
        move || {
            let mut lines = [Line::zeroed(); MAX_BLOCK_LEN / WORD];
            let second =
                grid.bytes.as_ptr().wrapping_add(first * WORD + block_lines * grid.word_bytes);
            let mut next_block =
                Runs { first: second.cast(), step: grid.word_bytes, len: count, done: 0 };
            for step in 0..count * blocks {
                // The source is read in its own order.
                let (panel, block) = if is_across {
                    (step % count, step / count)
                } else {
                    (step / blocks, step % blocks)
                };
                let first = first + panel * LANES;
                let start = first * grid.row_bytes + block * block_lines * grid.word_bytes;
                if is_across {
                    read_across(lanes, &grid, start, &mut next_block, &mut lines[..block_lines]);
                } else {
                    read_along(lanes, &grid, start, block_lines, &mut lines);
                }
                let (panel, ahead) = (
                    &mut panels[panel * panel_lines..],
                    if is_across { block_lines } else { WRITE_AHEAD },
                );
                let next = panel.as_ptr().wrapping_add(block * panel_lines / blocks + ahead);
                lanes.prefetch_l2(next.wrapping_add(block_lines));
                for (index, line) in lines[..block_lines].iter_mut().enumerate() {
                    lanes.prefetch_l2(next.wrapping_add(index));
                    lanes.store(arrange(lanes, &grid, line), line);
                }
                let codes = &mut lines[..block_lines];
                let zeros = packer.zeros(first, block);
                packer.write_block(first, block, must_cast_slice_mut(codes), &zeros, panel);
            }
        },
    );
}

/// For words that lie as in a line, as GPTQ's do.
#[inline(always)]
fn read_across<L: Lanes>(
    lanes: L,
    grid: &WordGrid<'_>,
    start: usize,
    next: &mut Runs,
    lines: &mut [Line],
) {
    for (index, line) in lines.iter_mut().enumerate() {
        next.prefetch(lanes);
        *line = pod_read_unaligned(&grid.bytes[start + index * grid.word_bytes..][..LINE_BYTES]);
    }
}

/// Runs of lines that are `step` bytes apart. Memory serves them faster one after the other than
/// side by side, as they are read.
struct Runs {
    first: *const Line,
    step: usize,
    len: usize,
    done: usize,
}

impl Runs {
    #[inline(always)]
    fn prefetch<L: Lanes>(&mut self, lanes: L) {
        lanes.prefetch_l2(self.first.wrapping_add(self.done));
        self.done += 1;
        if self.done == self.len {
            // A run that is not aligned reaches into one more line.
            lanes.prefetch_l2(self.first.wrapping_add(self.done).wrapping_byte_sub(1));
            (self.first, self.done) = (self.first.wrapping_byte_add(self.step), 0);
        }
    }
}

/// For rows of words, of which it reads `count`. It prefetches the next panel's.
#[inline(always)]
fn read_along<L: Lanes>(
    lanes: L,
    grid: &WordGrid<'_>,
    start: usize,
    count: usize,
    lines: &mut [Line],
) {
    for (square, done) in lines.as_chunks_mut().0.iter_mut().zip((0..count).step_by(LANES)) {
        let square: &mut [Line; LANES] = square;
        for (row, line) in square.iter_mut().enumerate() {
            let bytes = &grid.bytes[start + row * grid.row_bytes + done * WORD..];
            lanes.prefetch_l2(bytes.as_ptr().wrapping_add(LANES * grid.row_bytes).cast());
            // No byte outside a shard is read.
            match count - done {
                LANES.. => *line = pod_read_unaligned(&bytes[..LINE_BYTES]),
                8 => bytes_of_mut(line)[..8 * WORD].copy_from_slice(&bytes[..8 * WORD]),
                4 => bytes_of_mut(line)[..4 * WORD].copy_from_slice(&bytes[..4 * WORD]),
                left => bytes_of_mut(line)[..left * WORD].copy_from_slice(&bytes[..left * WORD]),
            }
        }
        lanes.transpose(square);
    }
}

#[inline(always)]
fn arrange<L: Lanes>(lanes: L, grid: &WordGrid<'_>, line: &Line) -> L::Ints {
    let words = lanes.load(line);
    if !grid.has_nibbles {
        return lanes.xor_rotated(lanes.splat(grid.signs), words, 0, u32::MAX);
    }
    // From nibbles 0 to 7 to nibbles 0, 4, 1, 5, 2, 6, 3, 7.
    let mut arranged = lanes.bits(words, 0, 0xf000_000f);
    for (rotation, mask) in
        [(4, 0xf00), (8, 0xf_0000), (12, 0xf00_0000), (20, 0xf0), (24, 0xf000), (28, 0xf0_0000)]
    {
        arranged = lanes.xor_rotated(arranged, words, rotation, mask);
    }
    arranged
}
