//! What a recorder heard.

use std::{fmt, io};

use super::{Matrix, Phase, ProductInfo, RangeEnd, Step, Summary, chrome, tally};

/// The ranges and marks of each thread, from [`Recorder::take`](super::Recorder::take).
pub struct Recording {
    pub(super) tracks: Vec<Track>,
    dropped: u64,
}

/// One thread's events, each with its time in nanoseconds. Its ranges are balanced once it is cut.
pub(super) struct Track {
    pub name: String,
    pub events: Vec<(u64, Event)>,
    open: usize,
}

pub(super) enum Event {
    Begin(Opening),
    End(RangeEnd),
    /// The end of a range that was still open when the recording, or its thread, ended.
    Cut,
    Mark(Box<str>),
}

pub(super) enum Opening {
    Product(Box<ProductInfo<'static>>),
    /// With the id of its product.
    Step(u64, Step),
    Pack(Box<Matrix>),
    User(Box<str>),
}

impl Recording {
    pub(super) fn new(mut tracks: Vec<Track>, dropped: u64) -> Self {
        tracks.retain(|track| !track.events.is_empty());
        // Callers first, and `qgemm-9` before `qgemm-10`.
        tracks.sort_by_cached_key(|track| {
            let is_caller = track
                .events
                .iter()
                .any(|(_, event)| matches!(event, Event::Begin(Opening::Product(_))));
            (!is_caller, track.name.len(), track.name.clone())
        });
        Self { tracks, dropped }
    }

    /// How many ranges and marks are missing, because their thread's buffer was full, or the
    /// thread was exiting.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Where the time went, by thread and by product.
    pub fn summary(&self) -> Summary {
        tally::summarize(self)
    }

    /// Writes JSON in Chrome's trace format, with a track for each thread.
    /// [Perfetto](https://ui.perfetto.dev) opens it. `out` needs no buffer.
    ///
    /// # Errors
    ///
    /// Those of `out`.
    pub fn write_chrome_trace(&self, mut out: impl io::Write) -> io::Result<()> {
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
    pub fn new(name: String) -> Self {
        Self { name, events: Vec::new(), open: 0 }
    }

    pub fn push(&mut self, time: u64, event: Event) {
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
            Event::End(_) if self.open == 0 => return,
            Event::End(_) | Event::Cut => self.open -= 1,
            Event::Mark(_) => {}
        }
        self.events.push((time, event));
    }

    /// Ends every open range at `time`, or with the last event if that is later.
    pub fn cut(&mut self, time: u64) {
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
