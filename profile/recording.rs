//! What a recorder heard.

use std::{fmt, io};

use super::events::{Event, Opening, Track, all_events};
use super::{Summary, chrome, tally};
use crate::host::{ALLOCATION_BYTES, SMALL_ALLOCATIONS, has_room};

/// The ranges and marks of each thread, from [`Recorder::take`](super::Recorder::take).
pub struct Recording {
    tracks: Vec<Track>,
    dropped: u64,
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
        let summary =
            self.has_room_to_be_read().then(|| tally::summarize(&self.tracks, self.dropped));
        summary.flatten().unwrap_or_else(|| {
            let is_counted = |event: &&Event| matches!(event, Event::Begin(_) | Event::Mark(_));
            let dropped = self.dropped + all_events(&self.tracks).filter(is_counted).count() as u64;
            let (threads, products, span) = Default::default();
            Summary { threads, products, span, imbalance: None, dropped }
        })
    }

    /// Whether there is memory for the maps and lists that a summary or a trace is made from.
    fn has_room_to_be_read(&self) -> bool {
        /// A product's place in each of them, just after it has doubled.
        const PRODUCT_BYTES: usize = 1024;
        const RANGE_BYTES: usize = 128;
        let bytes = all_events(&self.tracks).map(|event| match event {
            Event::Begin(Opening::Product(info)) => PRODUCT_BYTES + 2 * info[0].label.len(),
            Event::Begin(Opening::User(name)) | Event::Mark(name) => RANGE_BYTES + 2 * name.len(),
            Event::Begin(_) => RANGE_BYTES,
            Event::End(_) | Event::Cut => 0,
        });
        has_room(SMALL_ALLOCATIONS + self.tracks.len() * ALLOCATION_BYTES + bytes.sum::<usize>())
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
        chrome::write(&self.tracks, self.dropped, &mut out)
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
