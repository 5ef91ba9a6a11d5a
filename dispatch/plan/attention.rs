//! Plans an attention: its kernel, its workers and its parts.
//!
//! Whether it decodes, and where the keys are cut, follow from the shapes alone. Nothing else here
//! changes a bit of the result.

use std::ops::Range;

use super::Selector;
use super::cut::Cut;
use crate::kernels::attention::{
    AttentionKernel, BLOCK, HEADS_AT_ONCE, MOST_CHUNKS, MOST_ROWS, Part,
};
use crate::quant::PANEL_COLUMNS;
use crate::types::{Heads, Report};

/// Up to so many passes over a block, decoding takes less time than one vector of queries would.
/// A pass costs less if it has one head.
const MOST_DECODE_PASSES: [usize; 2] = [6, 4];

/// Up to so many keys, transposing Q and the sums costs about as much as the keys do. That doubles
/// the passes that pay.
const FEW_KEYS: usize = 16;

/// The most states that wait to be merged. It bounds the memory, however long the cache is.
const MOST_STATES: usize = 4096;

/// The fewest keys that pay for a state of their own, in decoding and otherwise.
const FEWEST_KEYS: [usize; 2] = [256, 1024];

/// The work that pays for waking a worker, in rows times values of the cache: about 5 µs.
const WORK_PER_WORKER: usize = 200_000;

/// A row costs about so many times more in decoding, and as much as sixteen keys before it has any.
const DECODE_COST: usize = 2;
const START_KEYS: usize = 16;

/// With fewer, a late worker would keep the others waiting.
const TASKS_PER_WORKER: usize = 4;

/// The results are cut into *tiles* of some tokens by some heads, and the keys into *chunks*. A task
/// is one tile and one chunk.
#[derive(Clone, Copy)]
pub(crate) struct AttentionPlan {
    pub kernel: &'static AttentionKernel,
    /// The one that these queries would have with a long cache.
    long_kernel: &'static AttentionKernel,
    pub workers: usize,
    /// The tokens of all sequences.
    pub tokens: Cut,
    pub heads: Cut,
    pub chunks: Cut,
    /// The most that any cache could call for with these queries: rows in a part, and
    /// states that wait to be merged. Scratch is made for these, so that it does not grow with the cache.
    pub most_rows: usize,
    pub most_states: usize,
}

impl AttentionPlan {
    /// `q` is not empty. A query meets `keys` of `k`'s on average, each with `values` in K and V together.
    pub fn new(
        selector: &Selector,
        [q, k]: [&Heads<'_>; 2],
        [keys, values]: [usize; 2],
        may_cut_keys: bool,
        most_workers: impl FnOnce() -> usize,
    ) -> Self {
        let (group, rows) = (q.heads / k.heads, q.sequences * q.tokens * q.heads);
        let (passes, most_passes) =
            (q.tokens * group.div_ceil(HEADS_AT_ONCE), MOST_DECODE_PASSES[usize::from(group > 1)]);
        let always_decodes = passes <= most_passes;
        let decodes = always_decodes || k.tokens <= FEW_KEYS && passes <= 2 * most_passes;
        let most_chunks = if may_cut_keys { (MOST_STATES / rows).clamp(1, MOST_CHUNKS) } else { 1 };
        let chunk = k.tokens.div_ceil(most_chunks).max(FEWEST_KEYS[usize::from(!decodes)]);
        let chunks =
            Cut { periods: 1, period: k.tokens.max(1), step: chunk.next_multiple_of(BLOCK) };

        let row_work =
            (keys + START_KEYS).saturating_mul(values * if decodes { DECODE_COST } else { 1 });
        let worth = rows.saturating_mul(row_work) / WORK_PER_WORKER;
        let workers = if worth > 1 { most_workers().clamp(1, worth) } else { 1 };
        let wanted = if workers > 1 { workers.saturating_mul(TASKS_PER_WORKER) } else { 1 };
        // The chunks that no query reaches are no work.
        let wanted =
            wanted.div_ceil(q.sequences * keys.div_ceil(chunks.step).clamp(1, chunks.count()));

        let (tokens, heads) = if decodes {
            let unit = if wanted > k.heads { HEADS_AT_ONCE.min(group) } else { group };
            (
                q.tokens,
                Cut {
                    periods: 1,
                    period: q.heads,
                    step: q.heads.div_ceil(wanted).next_multiple_of(unit),
                },
            )
        } else {
            let share = (q.tokens * group).div_ceil(wanted.div_ceil(k.heads));
            let rows = share.next_multiple_of(PANEL_COLUMNS).min(MOST_ROWS);
            // The fewest tokens whose heads fill their vectors.
            let unit = PANEL_COLUMNS >> group.trailing_zeros().min(PANEL_COLUMNS.ilog2());
            let unit = if unit * group <= MOST_ROWS { unit } else { 1 };
            let step = if group > rows { rows } else { group };
            ((rows / group / unit).max(1) * unit, Cut { periods: k.heads, period: group, step })
        };
        let tokens = Cut { periods: q.sequences, period: q.tokens, step: tokens.min(q.tokens) };
        // Rounding a cut up to whole pieces less than doubles it, and decoding cuts no tokens.
        let most_rows = if decodes { q.tokens * q.heads } else { MOST_ROWS.min(q.tokens * group) };
        let padding = if always_decodes { 2 } else { 4 };
        let most_states = if most_chunks > 1 { padding * most_chunks * rows } else { 0 };
        let plan = Self {
            kernel: selector.select_attention(decodes, k.format),
            long_kernel: selector.select_attention(always_decodes, k.format),
            workers,
            tokens,
            heads,
            chunks,
            most_rows,
            most_states,
        };
        Self { workers: workers.min(plan.tasks()), ..plan }
    }

    pub fn report(&self) -> Report {
        Report { kernel: &self.kernel.info, threads: self.workers }
    }

    /// What a worker's kernel needs with any cache, for keys and values of these sizes.
    pub fn scratch_lines(&self, sizes: [usize; 2]) -> usize {
        let lines = |kernel: &AttentionKernel| (kernel.scratch_lines)(self.most_rows, sizes);
        lines(self.kernel).max(lines(self.long_kernel))
    }

    pub fn tasks(&self) -> usize {
        self.tokens.count() * self.heads.count() * self.chunks.count()
    }

    /// The most that a part has.
    pub fn rows(&self) -> usize {
        self.tokens.step * self.heads.step.min(self.heads.period)
    }

    /// `tokens` count through all sequences.
    pub fn part(&self, tokens: Range<usize>, heads: Range<usize>, keys: Range<usize>) -> Part {
        let (sequence, start) =
            (tokens.start / self.tokens.period, tokens.start % self.tokens.period);
        Part { sequence, tokens: start..start + tokens.len(), heads, keys }
    }
}
