//! Cutting an axis into pieces.

use std::ops::Range;

/// So many `periods` of equal length, each cut into pieces of `step`. A period's last may be shorter.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    pub periods: usize,
    pub period: usize,
    pub step: usize,
}

impl Cut {
    /// A piece for each of so many.
    pub fn singles(count: usize) -> Self {
        Self { periods: count, period: 1, step: 1 }
    }

    fn in_period(self) -> usize {
        self.period.div_ceil(self.step)
    }

    pub fn count(self) -> usize {
        self.periods * self.in_period()
    }

    /// No two overlap.
    pub fn piece(self, index: usize) -> Range<usize> {
        let (first, start) =
            (index / self.in_period() * self.period, index % self.in_period() * self.step);
        first + start..first + self.period.min(start + self.step)
    }

    /// The piece that holds `place`.
    pub fn index_of(self, place: usize) -> usize {
        place / self.period * self.in_period() + place % self.period / self.step
    }
}
