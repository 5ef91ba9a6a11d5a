//! The observers that are attached, and telling them of a range.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};

use super::{Observer, RangeEnd, RangeInfo, clock, itt};
use crate::host::{self, CachePadded, lock};

/// Keeps an [`Observer`] attached. Drop it to detach, which never waits for a product.
///
/// The observer still hears the rest of any product or range that it has seen begin, and is
/// released when the last of those ends.
#[must_use = "dropping it detaches the observer"]
pub struct Attachment(Arc<CachePadded<Seat>>);

struct Seat {
    /// `None` only while it is dropped.
    observer: Option<Arc<dyn Observer>>,
    /// Whether it has panicked, or could not be taken off the list.
    is_deaf: AtomicBool,
}

/// The last reference may go in any product, or as a thread exits.
impl Drop for Seat {
    fn drop(&mut self) {
        survives(|| drop(self.observer.take()));
    }
}

/// The observers that were attached at one moment. A range ends for those whom it began for.
#[derive(Clone)]
pub(crate) struct Audience(Arc<Seats>);

/// Workers read each seat, and the way to it, in every range.
type Seats = Vec<SeatRef>;
type SeatRef = CachePadded<Arc<CachePadded<Seat>>>;

/// An [`Audience`], borrowed.
#[derive(Clone, Copy)]
pub(super) struct Listeners<'a>(&'a [SeatRef]);

static ATTACHED: Mutex<Option<Audience>> = Mutex::new(None);

/// Names what is in [`ATTACHED`], and is all that an unobserved product reads. It is zero for
/// nobody, except that with `vtune` the first range has a collector to look for.
static VERSION: AtomicU64 = AtomicU64::new(if cfg!(feature = "vtune") { u64::MAX } else { 0 });

thread_local! {
    /// Spares callers the lock. It is weak so that an idle thread keeps no observer alive.
    static LAST_SEEN: RefCell<(u64, Weak<Seats>)> = const { RefCell::new((0, Weak::new())) };
    static IS_IN_OBSERVER: Cell<bool> = const { Cell::new(false) };
}

/// Tells `observer` of the products and ranges that begin from now on, in the whole process.
///
/// Any number may be attached at once.
pub fn attach(observer: Arc<dyn Observer>) -> Attachment {
    attach_collector();
    seat(observer)
}

fn seat(observer: Arc<dyn Observer>) -> Attachment {
    // Threads will drop what they keep for it as they exit, and a collector points into our data.
    host::stay_loaded();
    // Starts the clock, so that no range has to.
    clock::ticks();
    let seat =
        Arc::new(CachePadded(Seat { observer: Some(observer), is_deaf: AtomicBool::new(false) }));
    let attached = lock(&ATTACHED);
    let all = seats(&attached).cloned().chain([CachePadded(Arc::clone(&seat))]).collect();
    publish(attached, all);
    Attachment(seat)
}

impl Attachment {
    /// Whether the observer has panicked, and so is no longer called.
    pub fn has_panicked(&self) -> bool {
        self.0.is_deaf.load(Relaxed)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let attached = lock(&ATTACHED);
        let others = seats(&attached).filter(|seat| !Arc::ptr_eq(seat, &self.0));
        if others.clone().next().is_some() && !host::has_room(host::SMALL_ALLOCATIONS) {
            // There is no memory for a new list, so it stays in this one until the next is made.
            return self.0.is_deaf.store(true, Relaxed);
        }
        let others = others.cloned().collect();
        publish(attached, others);
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attachment").field("has_panicked", &self.has_panicked()).finish()
    }
}

/// Those that still listen.
fn seats(attached: &Option<Audience>) -> impl Iterator<Item = &SeatRef> + Clone {
    attached
        .iter()
        .flat_map(|audience| audience.0.iter())
        .filter(|seat| !seat.is_deaf.load(Relaxed))
}

/// With no seats it allocates nothing.
fn publish(mut attached: MutexGuard<'_, Option<Audience>>, seats: Seats) {
    static CHANGES: AtomicU64 = AtomicU64::new(1);
    let new = (!seats.is_empty()).then(|| Audience(Arc::new(seats)));
    VERSION.store(new.as_ref().map_or(0, |_| CHANGES.fetch_add(1, Relaxed)), Relaxed);
    let old = std::mem::replace(&mut *attached, new);
    // The lock goes first: an observer may attach another as it is dropped.
    drop((attached, old));
}

/// Whether this thread is in a method of an observer.
pub(crate) fn is_in_observer() -> bool {
    IS_IN_OBSERVER.get()
}

/// A thread that has no memory for its thread-locals goes unobserved until it has.
#[inline]
fn can_profile() -> bool {
    thread_local!(static HAS_STARTED: Cell<bool> = const { Cell::new(false) });
    host::start_once_with_room(&HAS_STARTED, || _ = LAST_SEEN.try_with(|_| ()))
}

impl Audience {
    /// Those who would hear of a range that began here and now.
    #[inline]
    pub fn current() -> Option<Self> {
        let version = VERSION.load(Relaxed);
        if version == 0 || is_in_observer() || !can_profile() {
            return None;
        }
        let again = |seen: &RefCell<(u64, Weak<Seats>)>| match &*seen.borrow() {
            (seen, seats) if *seen == version => seats.upgrade(),
            _ => None,
        };
        LAST_SEEN.try_with(again).ok()?.map(Self).or_else(Self::look_up)
    }

    #[cold]
    fn look_up() -> Option<Self> {
        attach_collector();
        let attached = lock(&ATTACHED);
        let audience = attached.clone()?;
        LAST_SEEN.set((VERSION.load(Relaxed), Arc::downgrade(&audience.0)));
        Some(audience)
    }

    pub(super) fn listeners(&self) -> Listeners<'_> {
        Listeners(&self.0)
    }
}

impl Listeners<'_> {
    #[inline]
    pub fn begin(self, range: &RangeInfo<'_>) {
        tell(self.0.iter(), |observer| observer.begin(range));
    }

    /// In reverse, so that what observers themselves open and close is nested too.
    #[inline]
    pub fn end(self, range: &RangeEnd) {
        tell(self.0.iter().rev(), |observer| observer.end(range));
    }

    pub fn mark(self, name: &str) {
        tell(self.0.iter(), |observer| observer.mark(name));
    }
}

#[inline]
fn tell<'a>(seats: impl Iterator<Item = &'a SeatRef>, news: impl Fn(&dyn Observer)) {
    IS_IN_OBSERVER.set(true);
    for seat in seats.filter(|seat| !seat.is_deaf.load(Relaxed)) {
        if !survives(|| seat.observer.as_deref().into_iter().for_each(&news)) {
            seat.is_deaf.store(true, Relaxed);
        }
    }
    IS_IN_OBSERVER.set(false);
}

#[inline]
fn survives(work: impl FnOnce()) -> bool {
    // Dropping the payload could panic again.
    catch_unwind(AssertUnwindSafe(work)).map_err(std::mem::forget).is_ok()
}

/// Attaches VTune's collector for good, if the process was started under one.
fn attach_collector() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| match itt::observer() {
        Some(observer) => std::mem::forget(seat(observer)),
        None => publish(lock(&ATTACHED), Vec::new()),
    });
}
