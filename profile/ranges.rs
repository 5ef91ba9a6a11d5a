//! Keeps the ranges of each thread nested, whatever order they are closed in.
//!
//! The library's ranges are nested by their scopes, so they are only counted. A user's are kept on
//! a stack, each with that count, which places it among the library's.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

use super::audience::Listeners;
use super::info::Subject;
use super::{Audience, RangeEnd, RangeInfo, is_in_observer};
use crate::host;

struct UserRange {
    /// `None` for a `push` that nobody heard, which a `pop` must match all the same.
    audience: Option<Audience>,
    /// `None` if `push` opened it.
    guard: Option<u64>,
    library_depth: usize,
    /// It ends as soon as no range of the library is open inside it.
    is_closed: bool,
}

thread_local! {
    static LIBRARY_DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Whether a user's range was opened or closed inside the library's that are open now. That is
    /// rare, and until it happens they need not look at the stack.
    static IS_TANGLED: Cell<bool> = const { Cell::new(false) };
    static GUARDS_MADE: Cell<u64> = const { Cell::new(0) };
    static USER_RANGES: RefCell<Vec<UserRange>> = const { RefCell::new(Vec::new()) };
}

/// Closes its range when it is dropped, along with any that you left open inside it.
#[derive(Debug)]
#[must_use = "dropping it closes the range"]
pub struct RangeGuard {
    /// `None` if nobody heard the range begin.
    number: Option<u64>,
    stays_on_its_thread: PhantomData<*const ()>,
}

/// Opens a range on this thread, until the guard is dropped. The name may be any text.
pub fn range(name: &str) -> RangeGuard {
    let number = Audience::current().map(|audience| {
        let number = GUARDS_MADE.replace(GUARDS_MADE.get() + 1);
        open(name, Some(audience), Some(number));
        number
    });
    RangeGuard { number, stays_on_its_thread: PhantomData }
}

impl Drop for RangeGuard {
    fn drop(&mut self) {
        if self.number.is_some() {
            close(|ranges| ranges.iter().rposition(|range| range.guard == self.number));
        }
    }
}

/// Opens a range on this thread, until [`pop`]. It is for code that cannot hold a guard.
pub fn push(name: &str) {
    let audience = Audience::current();
    let is_inside_another = || with_ranges(|ranges| !ranges.is_empty());
    if audience.is_some() || (is_inside_another() && !is_in_observer()) {
        open(name, audience, None);
    }
}

/// Closes the innermost range that [`push`] opened on this thread, along with any that you left
/// open inside it. If there is none, it does nothing.
pub fn pop() {
    if !is_in_observer() {
        close(|ranges| ranges.iter().rposition(|range| range.guard.is_none() && !range.is_closed));
    }
}

/// Marks this instant on this thread. The name may be any text.
pub fn mark(name: &str) {
    if let Some(audience) = Audience::current() {
        audience.listeners().mark(name);
    }
}

/// Gives the default on a thread that has no stack: it is exiting, or has never had the memory.
fn with_ranges<T: Default>(change: impl FnOnce(&mut Vec<UserRange>) -> T) -> T {
    thread_local!(static HAS_STARTED: Cell<bool> = const { Cell::new(false) });
    // The first use of a thread's stack allocates, to have it dropped with the thread.
    let has_stack = host::start_once_with_room(&HAS_STARTED, || _ = USER_RANGES.try_with(|_| ()));
    let change = || USER_RANGES.try_with(|ranges| change(&mut ranges.borrow_mut())).ok();
    has_stack.then(change).flatten().unwrap_or_default()
}

fn open(name: &str, audience: Option<Audience>, guard: Option<u64>) {
    if with_ranges(|ranges| ranges.try_reserve(1).is_ok()) {
        if let Some(audience) = &audience {
            audience.listeners().begin(&RangeInfo(Subject::User(name)));
        }
        let range = UserRange { audience, guard, library_depth: library_depth(), is_closed: false };
        with_ranges(|ranges| ranges.push(range));
        IS_TANGLED.set(library_depth() > 0);
    }
}

/// Closes the range that `find` gives, and those inside it. Then ends all that can end.
#[inline(never)]
fn close(find: impl FnOnce(&[UserRange]) -> Option<usize>) {
    let has_ranges = with_ranges(|ranges| {
        let first = find(ranges).unwrap_or(ranges.len());
        ranges[first..].iter_mut().for_each(|range| range.is_closed = true);
        !ranges.is_empty()
    });
    IS_TANGLED.set(library_depth() > 0);
    if has_ranges && !is_in_observer() {
        let can_end =
            |range: &mut UserRange| range.is_closed && range.library_depth == library_depth();
        while let Some(range) = with_ranges(|ranges| ranges.pop_if(can_end)) {
            range.audience.inspect(|audience| audience.listeners().end(&RangeEnd::PLAIN));
        }
    }
}

/// How many of the library's ranges are open on this thread.
pub(super) fn library_depth() -> usize {
    LIBRARY_DEPTH.get()
}

/// One of the library's ranges, which ends with its scope.
pub(super) struct LibraryRange<'a> {
    audience: Listeners<'a>,
    pub end: RangeEnd,
}

impl<'a> LibraryRange<'a> {
    /// `None` inside an observer, where rayon may run a task of the product that is observed.
    #[inline]
    pub fn begin(audience: Listeners<'a>, subject: Subject<'_>) -> Option<Self> {
        (!is_in_observer()).then(|| {
            audience.begin(&RangeInfo(subject));
            LIBRARY_DEPTH.set(library_depth() + 1);
            Self::adopt(audience)
        })
    }

    /// Takes back the innermost range, whose value was forgotten in an inner scope.
    pub fn adopt(audience: Listeners<'a>) -> Self {
        Self { audience, end: RangeEnd::PLAIN }
    }
}

impl Drop for LibraryRange<'_> {
    #[inline]
    fn drop(&mut self) {
        let (depth, is_tangled) = (library_depth(), IS_TANGLED.get());
        if is_tangled {
            close(|ranges| Some(ranges.partition_point(|range| range.library_depth < depth)));
        }
        self.audience.end(&self.end);
        LIBRARY_DEPTH.set(depth - 1);
        if is_tangled {
            close(|_| None);
        }
    }
}

/// A number that no other running thread has.
pub(super) fn thread_address() -> usize {
    LIBRARY_DEPTH.with(|depth| std::ptr::from_ref(depth).addr())
}
