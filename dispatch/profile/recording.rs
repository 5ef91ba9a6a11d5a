//! What a recorder heard.

use std::{fmt, io};

use super::{Matrix, Phase, ProductInfo, RangeEnd, Step, Summary, chrome, tally};
use crate::dispatch::host::{ALLOCATION_BYTES, SMALL_ALLOCATIONS, check_room};

/// The ranges and marks of each thread, from [`Recorder::take`](super::Recorder::take).
pub struct Recording {
    pub(super) tracks: Vec<Track>,
    dropped: u64,
}

/// One thread's events, each with its time in nanoseconds. Its ranges are balanced once it is cut.
pub(super) struct Track {
    pub name: String,
    pub events: Vec<(u64, Event)>,
    /// How many tracks were made before it.
    number: usize,
    /// `events` keeps room for the ends of these.
    open: usize,
    /// Open ranges inside those, for which there was no memory.
    skipped: usize,
}

pub(super) enum Event {
    Begin(Opening),
    End(RangeEnd),
    /// The end of a range that was still open when the recording, or its thread, ended.
    Cut,
    Mark(Box<str>),
}

pub(super) enum Opening {
    Product(Box<[ProductInfo<'static>; 1]>),
    /// With the id of its product.
    Step(u64, Step),
    Pack(Box<[Matrix; 1]>),
    User(Box<str>),
}

impl Recording {
    pub(super) fn new(mut tracks: Vec<Track>, dropped: u64) -> Self {
        tracks.retain(|track| !track.events.is_empty());
        tracks.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
        Self { tracks, dropped }
    }

    /// How many ranges and marks are missing, because their thread's buffer was full, or the
    /// thread was exiting, or memory ran out.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Where the time went, by thread and by product. If memory runs out it is empty, and counts
    /// everything as dropped.
    pub fn summary(&self) -> Summary {
        let summary = self.has_room_to_be_read().then(|| tally::summarize(self));
        summary.flatten().unwrap_or_else(|| {
            let is_counted = |event: &&Event| matches!(event, Event::Begin(_) | Event::Mark(_));
            let dropped = self.dropped + self.events().filter(is_counted).count() as u64;
            let (threads, products, span) = Default::default();
            Summary { threads, products, span, imbalance: None, dropped }
        })
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.tracks.iter().flat_map(|track| &track.events).map(|(_, event)| event)
    }

    /// Whether there is memory for the maps and lists that a summary or a trace is made from.
    fn has_room_to_be_read(&self) -> bool {
        /// A product's place in each of them, just after it has doubled.
        const PRODUCT_BYTES: usize = 1024;
        const RANGE_BYTES: usize = 128;
        let bytes = self.events().map(|event| match event {
            Event::Begin(Opening::Product(info)) => PRODUCT_BYTES + 2 * info[0].label.len(),
            Event::Begin(Opening::User(name)) | Event::Mark(name) => RANGE_BYTES + 2 * name.len(),
            Event::Begin(_) => RANGE_BYTES,
            Event::End(_) | Event::Cut => 0,
        });
        check_room(SMALL_ALLOCATIONS + self.tracks.len() * ALLOCATION_BYTES + bytes.sum::<usize>())
            .is_ok()
    }

    /// Writes JSON in Chrome's trace format, with a track for each thread.
    /// [Perfetto](https://ui.perfetto.dev) opens it. `out` needs no buffer.
    ///
    /// # Errors
    ///
    /// Those of `out`, and if memory runs out.
    pub fn write_chrome_trace(&self, mut out: impl io::Write) -> io::Result<()> {
        if !self.has_room_to_be_read() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        chrome::write(self, &mut out)
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording")
            .field("threads", &self.tracks.len())
            .field("dropped", &self.dropped)
            .finish_non_exhaustive()
    }
}

impl Track {
    pub fn new(name: String, number: usize) -> Self {
        Self { name, events: Vec::new(), number, open: 0, skipped: 0 }
    }

    /// Callers first, and `qgemm-9` before `qgemm-10`.
    fn order(&self) -> impl Ord {
        let mut events = self.events.iter();
        let is_caller = events.any(|(_, event)| matches!(event, Event::Begin(Opening::Product(_))));
        (!is_caller, self.name.len(), &self.name, self.number)
    }

    /// Leaves out the range that begins here, and all inside it.
    pub fn skip_range(&mut self) {
        self.skipped += 1;
    }

    /// Returns whether the event is kept.
    pub fn push(&mut self, time: u64, event: Event) -> bool {
        let is_end = matches!(event, Event::End(_) | Event::Cut);
        if self.skipped > 0 || (!is_end && self.events.try_reserve(self.open + 2).is_err()) {
            self.skipped += usize::from(matches!(event, Event::Begin(_)));
            self.skipped -= usize::from(is_end);
            return false;
        }
        let last = self.events.last().map_or(0, |&(time, _)| time);
        // The clocks of two cores may differ a little.
        let mut time = time.max(last);
        match event {
            Event::Begin(ref opening) => {
                self.open += 1;
                if matches!(opening, Opening::Step(_, Step::PastWait)) && !self.events.is_empty() {
                    time = last;
                }
            }
            // An earlier recording has its beginning.
            Event::End(_) if self.open == 0 => return false,
            Event::End(_) | Event::Cut => self.open -= 1,
            Event::Mark(_) => {}
        }
        self.events.push((time, event));
        true
    }

    /// Ends every open range at `time`, or with the last event if that is later.
    pub fn cut(&mut self, time: u64) {
        self.skipped = 0;
        while self.open > 0 {
            self.push(time, Event::Cut);
        }
    }
}

impl Opening {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Product(_) => Phase::Product,
            Self::Step(_, step) => step.phase(),
            Self::Pack(_) => Phase::Pack,
            Self::User(_) => Phase::User,
        }
    }
}
