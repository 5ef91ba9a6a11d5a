//! What each thread did, in order of time.

use super::{Matrix, Phase, ProductInfo, RangeEnd, Step};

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

impl Track {
    pub fn new(name: String, number: usize) -> Self {
        Self { name, events: Vec::new(), number, open: 0, skipped: 0 }
    }

    /// Callers first, and `qgemm-9` before `qgemm-10`.
    pub fn order(&self) -> impl Ord {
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

pub(super) fn all_events(tracks: &[Track]) -> impl Iterator<Item = &Event> {
    tracks.iter().flat_map(|track| &track.events).map(|(_, event)| event)
}
