//! L1, L2, and the traffic between them and beyond. Addresses are taken for physical ones.

use crate::calendar::Calendar;

pub(crate) const LINE: u64 = 64;
const PAGE_LINES: u64 = 4096 / LINE;

const L2_LATENCY: u64 = 11;
const L3_LATENCY: u64 = 100;

/// A tile from L2 takes about 21 cycles.
const L2_LINES_IN_CYCLES: (u64, u64) = (16, 21);

/// Operands from L3 give 11 to 15% of the peak, at which a product takes a tile in 16 cycles.
const L3_LINES_IN_CYCLES: (u64, u64) = (4, 30);

/// A prefetch cannot retire until there is room for it among 16 fills of L1 or 48 of L2.
const L1_FILL_CYCLES: u64 = 16 * L2_LINES_IN_CYCLES.1 / L2_LINES_IN_CYCLES.0 + L2_LATENCY;
const L2_FILL_CYCLES: u64 = 48 * L3_LINES_IN_CYCLES.1 / L3_LINES_IN_CYCLES.0;

/// How far L2's own prefetcher runs ahead of lines that are used in order, within a page.
const STREAM_LINES: u64 = 12;

/// What lies behind L1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// An L2 that holds everything.
    L2,
    /// An L2 of 2 MiB, and an L3 that holds everything.
    L3,
}

impl Memory {
    /// Both, the kinder first.
    pub const ALL: [Self; 2] = [Self::L2, Self::L3];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    /// A line that is not in L1 does not stay there.
    ReadOnce,
    Write,
}

#[derive(Clone, Copy, Default)]
struct Way {
    line: u64,
    arrives: u64,
    is_dirty: bool,
}

/// Each set has its most recently used line first.
struct Cache<const WAYS: usize>(Vec<[Way; WAYS]>);

impl<const WAYS: usize> Cache<WAYS> {
    fn new(bytes: usize) -> Self {
        Self(vec![[Way::default(); WAYS]; bytes / LINE as usize / WAYS])
    }

    #[inline]
    fn set(&mut self, line: u64) -> &mut [Way; WAYS] {
        let last = self.0.len() - 1;
        &mut self.0[line as usize & last]
    }

    #[inline]
    fn touch(&mut self, line: u64) -> Option<&mut Way> {
        let set = self.set(line);
        let place = set.iter().position(|way| way.line == line)?;
        (0..place).rev().for_each(|earlier| set.swap(earlier, earlier + 1));
        Some(&mut set[0])
    }

    /// Returns the line that makes room, if it has to be written back.
    fn insert(&mut self, way: Way) -> Option<u64> {
        let set = self.set(way.line);
        let oldest = set[WAYS - 1];
        set.copy_within(..WAYS - 1, 1);
        set[0] = way;
        oldest.is_dirty.then_some(oldest.line)
    }
}

pub(crate) struct Caches {
    memory: Memory,
    l1: Cache<12>,
    l2: Cache<16>,
    pub l2_traffic: Calendar,
    pub l3_traffic: Calendar,
    /// The last line that L1 asked for, in each of some pages.
    streams: [u64; 61],
}

impl Caches {
    pub fn new(memory: Memory) -> Self {
        Self {
            memory,
            l1: Cache::new(48 << 10),
            l2: Cache::new(2 << 20),
            l2_traffic: Calendar::new(L2_LINES_IN_CYCLES.0, L2_LINES_IN_CYCLES.1),
            l3_traffic: Calendar::new(L3_LINES_IN_CYCLES.0, L3_LINES_IN_CYCLES.1),
            streams: [0; _],
        }
    }

    /// The cycle at which a line that is asked for at `cycle` is in L1.
    #[inline]
    pub fn fetch(&mut self, line: u64, cycle: u64, intent: Intent) -> u64 {
        let writes = intent == Intent::Write;
        if let Some(way) = self.l1.touch(line) {
            way.is_dirty |= writes;
            return way.arrives.max(cycle);
        }
        let in_l2 = self.fetch_to_l2(line, cycle);
        let last = &mut self.streams[(line / PAGE_LINES) as usize % 61];
        if (1..=2).contains(&line.wrapping_sub(std::mem::replace(last, line))) {
            let end = (line + 1).next_multiple_of(PAGE_LINES).min(line + 1 + STREAM_LINES);
            (line + 1..end).for_each(|ahead| _ = self.fetch_to_l2(ahead, cycle));
        }
        let arrives = self.l2_traffic.book(in_l2) + L2_LATENCY;
        if intent != Intent::ReadOnce
            && let Some(dirty) = self.l1.insert(Way { line, arrives, is_dirty: writes })
        {
            self.l2_traffic.book(cycle);
            self.l2.touch(dirty).into_iter().for_each(|way| way.is_dirty = true);
        }
        arrives
    }

    /// The cycle at which the prefetch is accepted.
    pub fn prefetch(&mut self, line: u64, cycle: u64, is_near: bool) -> u64 {
        let accepted = if is_near {
            self.fetch(line, cycle, Intent::Read).saturating_sub(L1_FILL_CYCLES)
        } else {
            self.fetch_to_l2(line, cycle).saturating_sub(L2_FILL_CYCLES)
        };
        accepted.max(cycle)
    }

    fn fetch_to_l2(&mut self, line: u64, cycle: u64) -> u64 {
        if self.memory == Memory::L2 {
            return cycle;
        }
        if let Some(way) = self.l2.touch(line) {
            return way.arrives.max(cycle);
        }
        let arrives = self.l3_traffic.book(cycle) + L3_LATENCY;
        if self.l2.insert(Way { line, arrives, is_dirty: false }).is_some() {
            self.l3_traffic.book(cycle);
        }
        arrives
    }
}
