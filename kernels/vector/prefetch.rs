//! Asking for weights and activations ahead of their use.

use super::Lanes;
use super::macros::unroll;
use crate::kernels::Prefetch;
use crate::quant::{LINE_BYTES, Line, Panels};
use crate::types::Backend;

/// Asks for a line that the next tile or pass will read. AVX-512's tiles leave no room for it in L1.
#[inline(always)]
pub(crate) fn prefetch<L: Lanes>(lanes: L, address: *const Line) {
    if const { matches!(L::BACKEND, Backend::Avx2) } {
        lanes.prefetch_l1(address)
    } else {
        lanes.prefetch_l2(address)
    }
}

#[inline(always)]
pub(super) fn prefetch_words<L: Lanes>(lanes: L, first: *const u32, count: usize) {
    for line in 0..count.div_ceil(super::LANES) {
        prefetch(lanes, first.wrapping_add(line * super::LANES).cast());
    }
}

/// Whether decoding prefetches every line as the tuning says. AVX2 has twice the instructions for
/// each line already, so there each method prefetches only where that pays.
pub(super) const fn prefetches_every_line<L: Lanes>() -> bool {
    !matches!(L::BACKEND, Backend::Avx2)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cache {
    L1,
    L2,
    Neither,
}

/// Runs ahead of a decode kernel in the panels that it is reading.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    cache: Cache,
    /// See [`Prefetch::L1Eager`].
    pub(super) is_eager: bool,
    /// How many lines ahead. There is one for each cache, so that both are constants in the loop.
    l1_distance: usize,
    l2_distance: usize,
}

impl Prefetcher {
    /// About one trip to memory.
    pub(super) const ONE_TRIP: Self = Self::into_l1(12);
    pub(super) const TWO_TRIPS: Self = Self::into_l1(24);

    /// For a tile of so many rows. Further slows a short tile down, and less is too late for a
    /// tall one.
    #[inline(always)]
    pub(super) fn new<L: Lanes>(
        prefetch: Prefetch,
        rows: usize,
        has_two_streams: bool,
        is_first_tile: bool,
    ) -> Self {
        if has_two_streams {
            return Self::into_l1(64);
        }
        if !prefetches_every_line::<L>() {
            let usual =
                if prefetch == Prefetch::L1Close { Self::ONE_TRIP } else { Self::into_l1(48) };
            let cache = if prefetch == Prefetch::Off { Cache::Neither } else { Cache::L1 };
            return Self { cache, is_eager: prefetch == Prefetch::L1Eager, ..usual };
        }
        let cache = match prefetch {
            // Later tiles find the panels in L2. One row has no time for the test.
            Prefetch::L2 if is_first_tile || rows == 1 => Cache::L2,
            Prefetch::L2 | Prefetch::Off => Cache::Neither,
            _ => Cache::L1,
        };
        Self { cache, l2_distance: 16 + 2 * rows, ..Self::into_l1(32 + 2 * rows) }
    }

    const fn into_l1(lines: usize) -> Self {
        Self { cache: Cache::L1, is_eager: false, l1_distance: lines, l2_distance: 0 }
    }

    /// Lanes that do not prefetch every line test this themselves, where it can be false.
    #[inline(always)]
    pub(super) fn is_on(self) -> bool {
        self.cache != Cache::Neither
    }

    /// So many lines further into L2.
    #[inline(always)]
    pub(super) fn further(self, lines: usize) -> Self {
        Self { l2_distance: self.l2_distance + lines, ..self }
    }

    /// Asks for what lies ahead of `count` lines, from `first` on, of each stream.
    #[inline(always)]
    pub(super) fn prefetch_ahead<L: Lanes, const NR: usize>(
        self,
        lanes: L,
        first: [*const Line; NR],
        count: usize,
    ) {
        if const { !prefetches_every_line::<L>() } || self.cache == Cache::L1 {
            for line in 0..count {
                unroll!(panel < NR => { lanes.prefetch_l1(first[panel].wrapping_add(self.l1_distance + line)); });
            }
        } else if self.cache == Cache::L2 {
            for line in 0..count {
                unroll!(panel < NR => { lanes.prefetch_l2(first[panel].wrapping_add(self.l2_distance + line)); });
            }
        }
    }
}

/// With more rows than one tile holds, each panel is read several times. Only the first read touches
/// memory, so every tile prefetches a share of the next panels. That gains up to a third from
/// memory, and costs up to a tenth from L2, where no model's weights stay between tokens.
#[derive(Clone, Copy)]
pub(super) struct NextPanels {
    pub is_first_tile: bool,
    /// This tile's share of a panel, in bytes.
    start: usize,
    per_block: usize,
}

impl NextPanels {
    /// A tile of one row prefetches nothing, which keeps the loops for M = 1 short.
    pub const FEWEST_ROWS: usize = 2;

    /// For a tile that prefetches nothing.
    #[inline(always)]
    pub fn idle(first_row: usize) -> Self {
        Self { is_first_tile: first_row == 0, start: 0, per_block: 0 }
    }

    /// For `height` of all the `rows`, from `first_row` on.
    #[inline(never)]
    pub fn sharing(weights: &Panels<'_>, first_row: usize, height: usize, rows: usize) -> Self {
        let per_row = weights.layout.lines(weights.blocks) * LINE_BYTES / rows;
        let per_block = (per_row * height).div_ceil(weights.blocks);
        Self { start: per_row * first_row, per_block, ..Self::idle(first_row) }
    }

    /// Asks for as much of each of `panels` as is due during this `block`.
    #[inline(always)]
    pub fn prefetch<L: Lanes>(self, lanes: L, panels: &[*const Line], block: usize) {
        let mut offset = self.start + block * self.per_block;
        let end = offset + self.per_block;
        while offset < end {
            for panel in panels {
                prefetch(lanes, panel.wrapping_byte_add(offset));
            }
            offset += LINE_BYTES;
        }
    }
}

/// Asks for what lies ahead of these `lines` of a compact panel. The hardware does not follow the
/// order in which expanding reads them, and a whole block's requests at once would stall.
#[inline(always)]
pub(super) fn prefetch_compact<L: Lanes>(lanes: L, lines: &[Line]) {
    /// Measured on Zen 5, where 48 lines are a tenth slower.
    const DISTANCE: usize = 192;
    for line in lines {
        lanes.prefetch_l1(std::ptr::from_ref(line).wrapping_add(DISTANCE));
    }
}
