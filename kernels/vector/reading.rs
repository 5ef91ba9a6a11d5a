//! How a decode kernel reads the weights, which is worth a quarter of its speed.

use super::Lanes;
use super::macros::unroll;
use crate::quant::Line;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    /// All of the kernel's streams, prefetched into L2.
    AllFar,
    FourFar,
    /// Four streams, left to the hardware's prefetcher.
    FourUnaided,
    /// Four streams, prefetched into L1.
    FourNear,
    /// The same, but only one trip to memory ahead. Further costs Zen 2 a tenth.
    FourClose,
    /// As `FourNear`, even for four panels of short blocks of bytes. Skylake gains a fifth from
    /// that, and Zen nothing.
    FourEager,
    /// Only for integer products of up to [`Reading::TWO_STREAM_ROWS`].
    TwoNear,
}

impl Reading {
    /// More rows gain nothing from two streams.
    pub const TWO_STREAM_ROWS: usize = 1;

    #[inline(always)]
    pub(super) fn streams(self, all: usize) -> usize {
        match self {
            Self::AllFar => all,
            Self::TwoNear => 2,
            _ => 4,
        }
    }

    /// For a tile of so many rows. Further slows a short tile down, and less is too late for a
    /// tall one. Measured on Zen 4 for L2, and on Zen 5 for L1.
    #[inline(always)]
    pub(super) fn lookahead<L: Lanes>(
        self,
        rows: usize,
        reads_two: bool,
        is_first: bool,
    ) -> Lookahead {
        if reads_two {
            return Lookahead::near(64);
        }
        if !L::LOOKS_AHEAD {
            let lookahead =
                if self == Self::FourClose { Lookahead::ONE_TRIP } else { Lookahead::near(48) };
            let cache = if self == Self::FourUnaided { Cache::Neither } else { Cache::Near };
            return Lookahead { cache, is_eager: self == Self::FourEager, ..lookahead };
        }
        let cache = match self {
            Self::FourNear => Cache::Near,
            Self::FourUnaided => Cache::Neither,
            // Later tiles find the panels in L2. One row has no time for the test.
            _ if is_first || rows == 1 => Cache::Far,
            _ => Cache::Neither,
        };
        Lookahead { cache, far: 16 + 2 * rows, ..Lookahead::near(32 + 2 * rows) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cache {
    Near,
    Far,
    Neither,
}

/// How many lines ahead to prefetch into L1, or else into L2. Both are kept, so that both are
/// constants in the loop.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    cache: Cache,
    /// See [`Reading::FourEager`].
    pub(super) is_eager: bool,
    near: usize,
    far: usize,
}

impl Lookahead {
    /// About one trip to memory.
    pub(super) const ONE_TRIP: Self = Self::near(12);
    pub(super) const TWO_TRIPS: Self = Self::near(24);

    const fn near(lines: usize) -> Self {
        Self { cache: Cache::Near, is_eager: false, near: lines, far: 0 }
    }

    /// Lanes that do not always look ahead test this themselves, where it can be false.
    #[inline(always)]
    pub(super) fn is_on(self) -> bool {
        self.cache != Cache::Neither
    }

    /// So many lines further into L2.
    #[inline(always)]
    pub(super) fn further(self, lines: usize) -> Self {
        Self { far: self.far + lines, ..self }
    }

    /// Asks for what lies ahead of `count` lines, from `first` on, of each stream.
    #[inline(always)]
    pub(super) fn ask<L: Lanes, const PANELS: usize>(
        self,
        lanes: L,
        first: [*const Line; PANELS],
        count: usize,
    ) {
        if const { !L::LOOKS_AHEAD } || self.cache == Cache::Near {
            for line in 0..count {
                unroll!(panel < PANELS => { lanes.prefetch_near(first[panel].wrapping_add(self.near + line)); });
            }
        } else if self.cache == Cache::Far {
            for line in 0..count {
                unroll!(panel < PANELS => { lanes.prefetch(first[panel].wrapping_add(self.far + line)); });
            }
        }
    }
}
