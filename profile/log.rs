//! One thread's events, in a ring of words that another thread can empty without stopping it.
//!
//! ```text
//! event = head [thread's name | product, label | product's id | tasks | weights | name]
//! head  = ticks (56 bits), tag (8 bits)
//! text  = length in bytes, then the bytes
//! ```
//!
//! A lock for each event would cost as much as reading the clock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use bytemuck::{Pod, Zeroable};

use super::events::{Event, Opening};
use super::info::Subject;
use super::{Matrix, ProductInfo, RangeEnd, Step};
use crate::types::{Error, Report, Result};

const WORD: usize = size_of::<u64>();
const TAG_BITS: u32 = 8;

const END: u8 = 0;
const END_OF_TASKS: u8 = 1;
const THREAD: u8 = 2;
const MARK: u8 = 3;
const USER: u8 = 4;
const PACK: u8 = 5;
const PRODUCT: u8 = 6;
/// From here on, each of [`STEPS`] has a tag.
const FIRST_STEP: u8 = 7;

/// In the order of their values.
const STEPS: [Step; 4] = [Step::Quantize, Step::Compute, Step::Wait, Step::PastWait];

const LINE_WORDS: usize = 64 / WORD;

/// About two short products ahead.
const PREFETCH_WORDS: usize = 8 * LINE_WORDS;

/// The words of the longest end.
const END_WORDS: usize = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ProductWords {
    id: u64,
    kernel_address: u64,
    threads: u64,
    m: u64,
    weights: Matrix,
}

/// What a log is given.
#[derive(Clone, Copy)]
pub(super) enum Entry<'a> {
    /// The events that follow come from a new thread, which has this name.
    Thread(&'a str),
    Begin(Subject<'a>),
    End(&'a RangeEnd),
    Mark(&'a str),
}

/// What a log gives back.
pub(super) enum Item {
    Thread(String),
    Event(Event),
    /// The beginning of a range, or a mark, for which there is no memory.
    Lost {
        is_range: bool,
    },
}

/// One thread at a time may write, and one may read. The default has room for nothing.
#[derive(Default)]
pub(super) struct Log {
    /// Its length is a power of two, or zero.
    ring: Vec<AtomicU64>,
    /// Words ever written, and ever read. They wrap.
    written: AtomicUsize,
    read: AtomicUsize,
}

impl Log {
    /// Touches all its memory: page faults would cost a short product more than all the rest of
    /// recording, and would count for whichever range they fell in.
    pub fn new(bytes: usize) -> Result<Self> {
        let words = (bytes / WORD).checked_ilog2().map_or(0, |bits| 1 << bits);
        let mut ring = Vec::new();
        ring.try_reserve_exact(words).map_err(|_| Error::OutOfMemory { bytes: words * WORD })?;
        // Zeros could be left to the operating system.
        ring.resize_with(words, || AtomicU64::new(u64::MAX));
        Ok(Self { ring, ..Self::default() })
    }

    /// Adds `entry`, if that leaves room for so many `ends`.
    #[inline(always)]
    pub fn write(&self, entry: Entry<'_>, ticks: u64, ends: usize) -> bool {
        let (product, step_words, end_words);
        let (tag, fixed, text): (u8, &[u64], _) = match entry {
            Entry::End(end) if end.tasks == 0 => (END, &[], None),
            Entry::End(&RangeEnd { tasks, tasks_taken_over, scheduling_ticks }) => {
                end_words = [bytemuck::must_cast([tasks, tasks_taken_over]), scheduling_ticks];
                (END_OF_TASKS, &end_words, None)
            }
            Entry::Thread(name) => (THREAD, &[], Some(name)),
            Entry::Mark(name) => (MARK, &[], Some(name)),
            Entry::Begin(Subject::User(name)) => (USER, &[], Some(name)),
            Entry::Begin(Subject::Pack(weights)) => (PACK, words_of(weights), None),
            Entry::Begin(Subject::Product(info)) => {
                product = ProductWords::from(info);
                (PRODUCT, words_of(&product), Some(&*info.label))
            }
            Entry::Begin(Subject::Step { id, step, .. }) => {
                step_words = [id];
                (FIRST_STEP + step as u8, &step_words, None)
            }
        };
        let length = 1 + fixed.len() + text.map_or(0, |text| 1 + text.len().div_ceil(WORD));
        let mut at = self.written.load(Relaxed);
        if length + ends * END_WORDS > self.ring.len() - at.wrapping_sub(self.read.load(Acquire)) {
            return false;
        }
        let ring = &self.ring[..];
        let mut put = |word| {
            ring[at & (ring.len() - 1)].store(word, Relaxed);
            at = at.wrapping_add(1);
        };
        put(ticks << TAG_BITS | u64::from(tag));
        fixed.iter().for_each(|&word| put(word));
        if let Some(text) = text {
            put(text.len() as u64);
            let (whole, rest) = text.as_bytes().as_chunks();
            whole.iter().for_each(|&bytes| put(u64::from_le_bytes(bytes)));
            if !rest.is_empty() {
                put(rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
            }
        }
        self.written.store(at, Release);
        for back in (0..length).step_by(LINE_WORDS) {
            prefetch(&ring[at.wrapping_add(PREFETCH_WORDS).wrapping_sub(back) & (ring.len() - 1)]);
        }
        true
    }

    /// Removes what has been written so far, and gives each item to `take` with its ticks.
    pub fn drain(&self, mut take: impl FnMut(u64, Item)) {
        let end = self.written.load(Acquire);
        let mut reader = Reader { ring: &self.ring, at: self.read.load(Relaxed) };
        while reader.at != end {
            let head = reader.word();
            take(head >> TAG_BITS, reader.item(head as u8));
        }
        self.read.store(end, Release);
    }
}

/// The kernels' streams crowd this one out of the CPU's own prefetcher, and the next atomic
/// operation would wait for a store that missed.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn prefetch(word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(word.as_ptr().cast());
    }
}

fn words_of<T: Pod>(value: &T) -> &[u64] {
    bytemuck::must_cast_slice(std::slice::from_ref(value))
}

struct Reader<'a> {
    ring: &'a [AtomicU64],
    at: usize,
}

impl Reader<'_> {
    fn item(&mut self, tag: u8) -> Item {
        let opening = match tag {
            THREAD => return Item::Thread(self.text().unwrap_or_default()),
            END => return Item::Event(Event::End(RangeEnd::PLAIN)),
            END_OF_TASKS => {
                let [tasks, tasks_taken_over] = bytemuck::must_cast(self.word());
                let end = RangeEnd { tasks, tasks_taken_over, scheduling_ticks: self.word() };
                return Item::Event(Event::End(end));
            }
            MARK => {
                let mark = self.text().map(|name| Item::Event(Event::Mark(name.into())));
                return mark.unwrap_or(Item::Lost { is_range: false });
            }
            USER => self.text().map(|name| Opening::User(name.into())),
            PACK => try_box(self.value()).map(Opening::Pack),
            PRODUCT => {
                let words = self.value::<ProductWords>();
                self.text().and_then(|label| try_box(words.with(label))).map(Opening::Product)
            }
            step => Some(Opening::Step(self.word(), STEPS[usize::from(step - FIRST_STEP)])),
        };
        opening.map_or(Item::Lost { is_range: true }, |opening| Item::Event(Event::Begin(opening)))
    }

    fn word(&mut self) -> u64 {
        let word = self.ring[self.at & (self.ring.len() - 1)].load(Relaxed);
        self.at = self.at.wrapping_add(1);
        word
    }

    fn value<T: Pod>(&mut self) -> T {
        let mut value = [T::zeroed()];
        bytemuck::must_cast_slice_mut(&mut value).fill_with(|| self.word());
        value[0]
    }

    /// `None` if there is no memory for it.
    fn text(&mut self) -> Option<String> {
        let (length, mut bytes) = (self.word() as usize, Vec::new());
        if bytes.try_reserve_exact(length).is_err() {
            self.at = self.at.wrapping_add(length.div_ceil(WORD));
            return None;
        }
        bytes.extend(std::iter::repeat_with(|| self.word().to_le_bytes()).flatten().take(length));
        Some(String::from_utf8(bytes).expect("it was a string"))
    }
}

/// `Box::new`, but `None` if memory runs out. Stable Rust has that only for a box of an array.
fn try_box<T>(value: T) -> Option<Box<[T; 1]>> {
    let mut one = Vec::new();
    one.try_reserve_exact(1).ok()?;
    one.push(value);
    one.try_into().ok()
}

impl From<&ProductInfo<'_>> for ProductWords {
    fn from(&ProductInfo { id, report, m, weights, .. }: &ProductInfo<'_>) -> Self {
        let kernel_address = std::ptr::from_ref(report.kernel).expose_provenance() as u64;
        Self { id, kernel_address, threads: report.threads as u64, m: m as u64, weights }
    }
}

impl ProductWords {
    fn with(self, label: String) -> ProductInfo<'static> {
        let Self { id, kernel_address, threads, m, weights } = self;
        // SAFETY: `Recorder` gives a log one writer and one reader at a time. So it gives back only
        // what was written, and this was a `&'static KernelInfo`.
        let kernel = unsafe { &*std::ptr::with_exposed_provenance(kernel_address as usize) };
        let report = Report { kernel, threads: threads as usize };
        ProductInfo { id, label: label.into(), report, m: m as usize, weights }
    }
}
