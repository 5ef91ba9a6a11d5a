//! How the library marks its own work.

use std::cell::Cell;
use std::iter;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::audience::Listeners;
use super::info::Subject;
use super::ranges::{LibraryRange, library_depth, thread_address};
use super::{Audience, Matrix, ProductInfo, RangeEnd, Step, clock};
use crate::types::Report;

/// A task may take as little as a microsecond, which is too short for a range of its own, or even
/// for reading the clock twice. The gaps that are timed stand for the rest.
const TASKS_PER_TIMED_GAP: u32 = 8;

/// What each worker runs, given its number.
pub(crate) type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Marks the steps of one product. That is compiled for each kind, so a product that nobody
/// watches runs code with no ranges in it.
///
/// Jobs hold it by value: each pointer that a helper follows into the caller's stack misses its
/// cache.
pub(crate) trait Probe: Copy + Sync {
    /// Does `work` on each few rows of X that this thread can `take`, in one range if there are any.
    fn prepare<T>(self, take: impl FnMut() -> Option<T>, work: impl FnMut(T));

    /// Does `work` on each task that this thread can `take`, in one range if there are any.
    fn compute<T>(self, even_share: usize, take: impl FnMut() -> Option<T>, work: impl FnMut(T));

    /// Has `execute` run `job` on so many workers, and marks the caller's wait for them.
    fn run(self, workers: usize, job: impl Fn(usize) + Sync, execute: impl FnOnce(Job<'_>));
}

#[derive(Clone, Copy)]
pub(crate) struct Unwatched;

impl Probe for Unwatched {
    fn prepare<T>(self, take: impl FnMut() -> Option<T>, work: impl FnMut(T)) {
        iter::from_fn(take).for_each(work);
    }

    fn compute<T>(self, _: usize, take: impl FnMut() -> Option<T>, work: impl FnMut(T)) {
        iter::from_fn(take).for_each(work);
    }

    fn run(self, _: usize, job: impl Fn(usize) + Sync, execute: impl FnOnce(Job<'_>)) {
        execute(&job);
    }
}

/// Workers report to the caller's audience, so an observer sees all of a product or none of it.
#[derive(Clone, Copy)]
pub(crate) struct Watched<'a> {
    audience: Listeners<'a>,
    product: &'a ProductInfo<'a>,
    id: u64,
}

/// Runs `work` in the range of a product.
pub(crate) fn watch<T>(
    audience: &Audience,
    label: &str,
    report: Report,
    (m, weights): (usize, Matrix),
    work: impl FnOnce(Watched<'_>) -> T,
) -> T {
    let (id, audience) = (new_id(), audience.listeners());
    let product = &ProductInfo { id, label: label.into(), report, m, weights };
    let _range = LibraryRange::begin(audience, Subject::Product(product));
    work(Watched { audience, product, id })
}

/// Threads take ids in batches, so that they seldom share a counter.
fn new_id() -> u64 {
    const BATCH: u64 = 1024;
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
    let id =
        if NEXT.get().is_multiple_of(BATCH) { TAKEN.fetch_add(BATCH, Relaxed) } else { NEXT.get() };
    NEXT.set(id + 1);
    id
}

/// Opens the range of packing `weights`, until the result is dropped.
pub(crate) fn packing(audience: Option<&Audience>, weights: Matrix) -> impl Sized {
    LibraryRange::begin(audience?.listeners(), Subject::Pack(&weights))
}

impl<'a> Watched<'a> {
    #[inline]
    fn begin(self, step: Step) -> Option<LibraryRange<'a>> {
        let Self { audience, product, id } = self;
        LibraryRange::begin(audience, Subject::Step { product, id, step })
    }
}

impl Probe for Watched<'_> {
    fn prepare<T>(self, mut take: impl FnMut() -> Option<T>, work: impl FnMut(T)) {
        let Some(first) = take() else { return };
        let _range = self.begin(Step::Quantize);
        iter::once(first).chain(iter::from_fn(take)).for_each(work);
    }

    fn compute<T>(
        self,
        even_share: usize,
        mut take: impl FnMut() -> Option<T>,
        mut work: impl FnMut(T),
    ) {
        let mut next = take();
        let mut range = next.as_ref().and_then(|_| self.begin(Step::Compute));
        let (mut tasks, mut gap_ticks) = (0_u32, 0);
        while let Some(task) = next {
            work(task);
            let start = tasks.is_multiple_of(TASKS_PER_TIMED_GAP).then(clock::ticks);
            next = take();
            gap_ticks += start.map_or(0, |start| clock::ticks().saturating_sub(start));
            tasks += 1;
        }
        if let Some(range) = &mut range {
            let timed = tasks.div_ceil(TASKS_PER_TIMED_GAP);
            range.end = RangeEnd {
                tasks,
                tasks_taken_over: (tasks as usize).saturating_sub(even_share) as u32,
                scheduling_ticks: gap_ticks * u64::from(tasks) / u64::from(timed),
            };
        }
    }

    fn run(self, _: usize, job: impl Fn(usize) + Sync, execute: impl FnOnce(Job<'_>)) {
        let caller = Place::here();
        let _wait = Wait { probe: self, caller };
        execute(&move |worker| {
            let is_caller = Place::here() == caller;
            job(worker);
            // A job returns when there are no more tasks for it, so the caller's first is all its work.
            if is_caller {
                std::mem::forget(self.begin(Step::Wait));
            }
        });
    }
}

/// A thread, and how deep it is in the library's ranges.
#[derive(Clone, Copy, PartialEq)]
struct Place(usize, usize);

impl Place {
    fn here() -> Self {
        Self(thread_address(), library_depth())
    }
}

/// Ends the caller's wait, which began inside the executor, even if the executor panics.
struct Wait<'a> {
    probe: Watched<'a>,
    caller: Place,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if Place::here() == self.caller {
            drop(self.probe.begin(Step::PastWait));
        } else {
            drop(LibraryRange::adopt(self.probe.audience));
        }
    }
}
