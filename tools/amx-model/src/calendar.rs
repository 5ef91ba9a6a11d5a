//! A resource that can be booked out of order.

/// Far more periods than any instruction waits.
const PERIODS: usize = 1 << 14;

/// So many uses in each period of so many cycles.
pub(crate) struct Calendar {
    period: u64,
    capacity: u64,
    /// The number of a period, and its uses.
    booked: Vec<(u64, u64)>,
    /// Periods that are known to be full, which spares most searches.
    full: std::ops::Range<u64>,
    uses: u64,
}

impl Calendar {
    pub fn new(capacity: u64, period: u64) -> Self {
        Self { period, capacity, booked: vec![(0, 0); PERIODS], full: 0..0, uses: 0 }
    }

    /// The first cycle from `earliest` on at which there is room.
    #[inline]
    pub fn next_free(&mut self, earliest: u64) -> u64 {
        let first = if self.period == 1 { earliest } else { earliest / self.period };
        let mut number = first;
        while self.booked[number as usize % PERIODS] == (number, self.capacity) {
            number = if self.full.contains(&number) { self.full.end } else { number + 1 };
        }
        if number > first {
            self.full = first..number;
        }
        earliest.max(number * self.period)
    }

    /// Books the first cycle from `earliest` on, and returns it.
    #[inline]
    pub fn book(&mut self, earliest: u64) -> u64 {
        let cycle = self.next_free(earliest);
        let number = if self.period == 1 { cycle } else { cycle / self.period };
        let entry = &mut self.booked[number as usize % PERIODS];
        *entry = (number, if entry.0 == number { entry.1 + 1 } else { 1 });
        self.uses += 1;
        cycle
    }

    /// The cycles that the uses so far would fill.
    pub fn busy(&self) -> u64 {
        self.uses * self.period / self.capacity
    }
}

/// A queue of fixed size, whose entries leave in order.
pub(crate) struct Queue {
    leaving: Vec<u64>,
    oldest: usize,
}

impl Queue {
    pub fn new(entries: usize) -> Self {
        Self { leaving: vec![0; entries], oldest: 0 }
    }

    /// The cycle from which so many entries are free.
    #[inline]
    pub fn room_for(&self, entries: usize) -> u64 {
        let index = self.oldest + entries - 1;
        self.leaving[index.checked_sub(self.leaving.len()).unwrap_or(index)]
    }

    #[inline]
    pub fn push(&mut self, leaves: u64) {
        self.leaving[self.oldest] = leaves;
        self.oldest = if self.oldest + 1 == self.leaving.len() { 0 } else { self.oldest + 1 };
    }
}
