//! Which keys of a block a query sees, and what is added to their logits.

use std::f32::consts::LOG2_E;

use super::entry::{BLOCK, Part};
use super::stored::{F16, Steps, Stored, widen};
use crate::kernels::vector::{LANES, Lanes};
use crate::quant::Line;
use crate::types::{Attention, Format};

/// A value for each key of a block. It is −∞ for a hidden one.
pub(super) type Biases = [Line; BLOCK / LANES];

/// A bit for each key of a block.
#[derive(Clone, Copy, Default)]
pub(super) struct Sight {
    pub seen: u64,
    /// Those that are seen, with a bias of zero.
    pub plain: u64,
}

/// What a head's biases are multiplied by.
#[inline(always)]
pub(super) fn bias_factor(attention: &Attention<'_>, head: usize) -> f32 {
    attention.options.slopes.map_or(LOG2_E, |slopes| slopes[head] * LOG2_E)
}

/// Whether all the heads of a token have the same biases.
#[inline(always)]
pub(super) fn is_shared(attention: &Attention<'_>) -> bool {
    attention.options.mask.is_none_or(|mask| mask.heads == 1)
}

/// The first key of each block that any query of `part` reaches.
#[inline(always)]
pub(super) fn blocks(attention: &Attention<'_>, part: &Part) -> impl Iterator<Item = usize> {
    let start = attention.reach(part.sequence, part.tokens.start).start.max(part.keys.start);
    let end = attention.reach(part.sequence, part.tokens.end - 1).end.min(part.keys.end);
    (start / BLOCK * BLOCK..end).step_by(BLOCK)
}

/// The lowest so many bits, up to all of them.
#[inline(always)]
pub(super) fn low_bits(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// Looks at the block that starts with the key `first`.
#[inline(always)]
pub(super) fn look<L: Lanes>(
    lanes: L,
    attention: &Attention<'_>,
    [sequence, token, head]: [usize; 3],
    first: usize,
    biases: &mut Biases,
) -> Sight {
    const PLACES: [u8; LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    let reach = attention.reach(sequence, token);
    let (start, end) =
        (reach.start.saturating_sub(first), reach.end.saturating_sub(first).min(BLOCK));
    let (zero, hidden) = (lanes.splat_f32(0.0), lanes.splat_f32(f32::NEG_INFINITY));
    if let Some(mask) = &attention.options.mask {
        let (row, element) = (
            mask.row(sequence % mask.sequences, token, head % mask.heads),
            mask.row_bytes / mask.size,
        );
        let bytes = &row[first * element..][..end * element];
        lanes.prefetch_l2(bytes.as_ptr_range().end.wrapping_add(BLOCK * element - 1).cast());
        if mask.format == Format::F16 && end == BLOCK {
            for (block, line) in bytes.chunks_exact(F16::BYTES).zip(&mut *biases) {
                lanes.store_line(F16::load(lanes, block, 0), line);
            }
        } else {
            widen(lanes, mask.format, &[bytes], biases.len(), biases, Steps { row: 0, unit: 1 });
        }
    } else if attention.options.slopes.is_some() {
        let own = attention.position(sequence, token) - first as i128;
        for (unit, line) in biases.iter_mut().enumerate() {
            let own = lanes.splat_f32((own - (unit * LANES) as i128) as i64 as f32);
            let (after, before) =
                (lanes.sub(lanes.load_u8(&PLACES), own), lanes.sub(own, lanes.load_u8(&PLACES)));
            lanes.store_line(lanes.min(after, before), line);
        }
    } else {
        for line in &mut *biases {
            lanes.store_line(zero, line);
        }
    }

    let mut sight = Sight::default();
    for (unit, line) in biases.iter_mut().enumerate() {
        let mut bias = lanes.load_line(line);
        if start > 0 || end < BLOCK {
            let places = lanes.add(lanes.load_u8(&PLACES), lanes.splat_f32((unit * LANES) as f32));
            let is_inside = lanes.clamp(places, start.min(BLOCK) as f32, end as f32 - 1.0);
            bias = if start < end {
                lanes.select_equal(is_inside, places, bias, hidden)
            } else {
                hidden
            };
            lanes.store_line(bias, line);
        }
        sight.seen |= u64::from(!lanes.equal_lanes(bias, hidden)) << (unit * LANES);
        sight.plain |= u64::from(lanes.equal_lanes(bias, zero)) << (unit * LANES);
    }
    sight
}
