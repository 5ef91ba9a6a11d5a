//! The built-in observer, which keeps what it hears.

use std::cell::Cell;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use thread_local::ThreadLocal;

use super::events::{Event, Track};
use super::log::{Entry, Item, Log};
use super::{Observer, RangeEnd, RangeInfo, Recording, clock};
use crate::host::{CachePadded, SMALL_ALLOCATIONS, available_cpus, lock};
use crate::types::memory::check_room;
use crate::types::{Error, Result};

/// A trace is about ten times the size of its buffers, and viewers open a gigabyte or two.
const USUAL_BYTES: usize = 128 << 20;
const USUAL_BYTES_PER_THREAD: usize = 16 << 20;

const UNNUMBERED: u64 = u64::MAX;
/// `ThreadLocal` would panic on a thread that has begun to drop its locals.
const EXITING: u64 = u64::MAX - 1;

/// The next thread's number.
static THREADS: AtomicU64 = AtomicU64::new(1);

const LANE_BYTES: usize = 2 * size_of::<CachePadded<Lane>>();

thread_local! {
    /// `thread::current().id()` would cost two atomic operations.
    static THREAD_NUMBER: Cell<u64> = const { Cell::new(UNNUMBERED) };
}

/// An [`Observer`] that keeps every range and mark, with its time, in a buffer for each thread.
///
/// When a thread's buffer is full, it drops new ranges whole and counts them. It can be detached
/// and attached again. The [module's example](crate::profile) shows its use.
pub struct Recorder {
    bytes_per_thread: usize,
    /// A thread that exits leaves its lane to the next, so short-lived threads do not add up.
    lanes: CachePadded<ThreadLocal<CachePadded<Lane>>>,
    /// Logs that no thread has taken yet.
    spare: Mutex<Vec<Log>>,
    /// Ranges and marks of threads that have no lane.
    dropped_elsewhere: AtomicU64,
}

#[derive(Default)]
struct Lane {
    log: Log,
    /// Ranges and marks that had no room, since the last [`Recorder::take`].
    dropped: AtomicU64,
    // Only the lane's thread uses these three. They are atomic so that the lane can be shared.
    /// The thread whose name was last logged.
    owner: AtomicU64,
    /// Open ranges that are in the log. It keeps room for their ends.
    open: AtomicUsize,
    /// Open ranges inside those, which were dropped.
    skipped: AtomicUsize,
    /// The last name that was read from the log. Its lock admits one reader at a time.
    name: Mutex<String>,
}

impl Recorder {
    /// With a buffer for each CPU that the process may use. They have 128 MiB between them at
    /// most, and 16 MiB each, which holds about 60,000 short products.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn new() -> Result<Self> {
        let threads = available_cpus();
        Self::with_capacity(threads, (USUAL_BYTES / threads).min(USUAL_BYTES_PER_THREAD))
    }

    /// With buffers for so many threads, whose size is rounded down to a power of two. Any further
    /// thread makes its own, which holds up its first range.
    ///
    /// # Errors
    ///
    /// If memory runs out.
    pub fn with_capacity(threads: usize, bytes_per_thread: usize) -> Result<Self> {
        let mut spare = Vec::new();
        let bytes = threads.saturating_mul(bytes_per_thread);
        spare.try_reserve_exact(threads).map_err(|_| Error::OutOfMemory { bytes })?;
        for _ in 0..threads {
            spare.push(Log::new(bytes_per_thread)?);
        }
        // For the caller to share it and attach it.
        check_room(SMALL_ALLOCATIONS)?;
        Ok(Self {
            bytes_per_thread,
            lanes: CachePadded::default(),
            spare: Mutex::new(spare),
            dropped_elsewhere: AtomicU64::new(0),
        })
    }

    /// Removes what has been recorded, which makes room for more. Products may be running: a range
    /// that is still open ends now, and does not go on in the next recording. The result
    /// takes about four times the memory that it did in the buffers. What finds no memory is dropped,
    /// and counted.
    pub fn take(&self) -> Recording {
        let mut tracks = Vec::new();
        self.lanes.iter().for_each(|lane| lane.drain(&mut tracks));
        let counts = self.lanes.iter().map(|lane| &lane.dropped).chain([&self.dropped_elsewhere]);
        Recording::new(tracks, counts.map(|count| count.swap(0, Relaxed)).sum())
    }

    /// The lane of a thread that has not used it yet, unless it is exiting or memory is short.
    #[cold]
    fn first_lane(&self, thread: u64) -> Option<&Lane> {
        // `ThreadLocal` doubles its room for lanes as threads come.
        let bytes = SMALL_ALLOCATIONS + THREADS.load(Relaxed).min(1 << 16) as usize * LANE_BYTES;
        let new_lane = || {
            let made = lock(&self.spare).pop().or_else(|| Log::new(self.bytes_per_thread).ok());
            check_room(bytes)
                .map(|()| CachePadded(Lane { log: made.unwrap_or_default(), ..Lane::default() }))
        };
        if thread == EXITING || check_room(SMALL_ALLOCATIONS).is_err() {
            return None;
        }
        self.lanes.get_or_try(new_lane).ok().map(|lane| &lane.0)
    }

    /// Logs `entry` with room for so many more ends, or counts it as dropped.
    #[inline(always)]
    fn write(&self, entry: Entry<'_>, more_ends: usize) -> Option<(&Lane, bool)> {
        let thread = THREAD_NUMBER.get();
        let known = (thread < EXITING).then(|| self.lanes.get()).flatten();
        let Some(lane) = known.map(|lane| &lane.0).or_else(|| self.first_lane(thread)) else {
            self.dropped_elsewhere.fetch_add(1, Relaxed);
            return None;
        };
        let is_kept = (lane.owner.load(Relaxed) == thread || lane.change_hands())
            && lane.skipped.load(Relaxed) == 0
            && lane.log.write(entry, clock::ticks(), lane.open.load(Relaxed) + more_ends);
        if !is_kept {
            lane.dropped.fetch_add(1, Relaxed);
        }
        Some((lane, is_kept))
    }
}

impl Observer for Recorder {
    fn begin(&self, range: &RangeInfo<'_>) {
        if let Some((lane, is_kept)) = self.write(Entry::Begin(range.0), 1) {
            let count = if is_kept { &lane.open } else { &lane.skipped };
            count.store(count.load(Relaxed) + 1, Relaxed);
        }
    }

    fn end(&self, range: &RangeEnd) {
        if THREAD_NUMBER.get() >= EXITING {
            return;
        }
        let Some(lane) = self.lanes.get() else { return };
        if let Some(skipped) = lane.skipped.load(Relaxed).checked_sub(1) {
            lane.skipped.store(skipped, Relaxed);
        } else if let Some(open) = lane.open.load(Relaxed).checked_sub(1) {
            lane.log.write(Entry::End(range), clock::ticks(), open);
            lane.open.store(open, Relaxed);
        }
    }

    fn mark(&self, name: &str) {
        self.write(Entry::Mark(name), 0);
    }
}

impl Lane {
    /// Moves its events to `tracks`. Threads of one name that used the lane in turn share a track.
    fn drain(&self, tracks: &mut Vec<Track>) {
        let nanoseconds = |ticks| clock::duration(ticks).as_nanos() as u64;
        let (mut name, first) = (lock(&self.name), tracks.len());
        let mut current = find_track(tracks, first, &name);
        let mut dropped = 0;
        self.log.drain(|ticks, item| {
            let track = current.map(|at| &mut tracks[at]);
            match item {
                Item::Thread(new_name) => {
                    track.into_iter().for_each(|track| track.cut(0));
                    *name = new_name;
                    current = find_track(tracks, first, &name);
                }
                Item::Event(event) => {
                    let is_counted = !matches!(event, Event::End(_));
                    let is_kept = track.is_some_and(|track| track.push(nanoseconds(ticks), event));
                    dropped += u64::from(is_counted && !is_kept);
                }
                Item::Lost { is_range } => {
                    track.filter(|_| is_range).into_iter().for_each(Track::skip_range);
                    dropped += 1;
                }
            }
        });
        current.into_iter().for_each(|at| tracks[at].cut(nanoseconds(clock::ticks())));
        self.dropped.fetch_add(dropped, Relaxed);
    }

    /// Starts the lane afresh for this thread, and says whether there was room for its name.
    #[cold]
    fn change_hands(&self) -> bool {
        self.open.store(0, Relaxed);
        self.skipped.store(0, Relaxed);
        let (thread, number) = (std::thread::current(), number_this_thread());
        let is_named = self.log.write(Entry::Thread(thread.name().unwrap_or("thread")), 0, 0);
        if is_named {
            self.owner.store(number, Relaxed);
        }
        is_named
    }
}

/// The place of the track called `name`, from `first` on. It is added if there is memory for it.
fn find_track(tracks: &mut Vec<Track>, first: usize, name: &str) -> Option<usize> {
    (first..tracks.len()).find(|&at| tracks[at].name == name).or_else(|| {
        let mut own = String::new();
        own.try_reserve_exact(name.len()).and(tracks.try_reserve(1)).ok()?;
        tracks.push(Track::new(own + name, tracks.len()));
        Some(tracks.len() - 1)
    })
}

/// This thread's number, which no other will have. It must already have a lane.
fn number_this_thread() -> u64 {
    struct Sentinel;
    impl Drop for Sentinel {
        fn drop(&mut self) {
            THREAD_NUMBER.set(EXITING);
        }
    }
    // Made after the thread's place in `ThreadLocal`, and so dropped before it.
    thread_local!(static SENTINEL: Sentinel = const { Sentinel });
    if THREAD_NUMBER.get() == UNNUMBERED {
        SENTINEL.with(|_| THREAD_NUMBER.set(THREADS.fetch_add(1, Relaxed)));
    }
    THREAD_NUMBER.get()
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut recorder = f.debug_struct("Recorder");
        recorder.field("bytes_per_thread", &self.bytes_per_thread).finish_non_exhaustive()
    }
}
