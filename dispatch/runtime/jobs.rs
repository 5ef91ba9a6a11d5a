//! The queue through which callers give jobs to a pool's threads, which stay awake between products.
//!
//! Handing a job to an ordinary thread pool puts the caller to sleep, and costs as much as a
//! small model's whole layer. Here the caller starts at once and never waits for a thread to wake:
//! it posts one ticket for each other worker, and takes back those that no helper has come for.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::host::{CachePadded, lock};
use crate::profile::Job;

/// How long a helper waits for another job. It spans an engine's work between two products.
const SPIN: Duration = Duration::from_micros(200);

/// The most that it waits while a caller is still at work. A slow worker must not keep it awake.
const LONGEST_SPIN: Duration = Duration::from_millis(2);

/// Far longer than a thread takes to start, unless something holds it up.
const LONGEST_START: Duration = Duration::from_millis(200);

/// Spins, about a microsecond's worth, after which a waiting thread offers its CPU to others.
const SPINS_PER_YIELD: usize = 32;

/// Jobs that can be posted at once. More callers than this keep the cores busy by themselves.
const SLOTS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct JobQueue {
    /// Whether a caller has each slot. Helpers keep reading the slots, but seldom these.
    busy: CachePadded<[AtomicBool; SLOTS]>,
    slots: [CachePadded<Slot>; SLOTS],
    /// Helpers that are working, spinning or about to wake.
    awake: AtomicUsize,
    sleepers: Mutex<Sleepers>,
    wake_up: Condvar,
    arrival: Condvar,
}

#[derive(Debug, Default)]
struct Sleepers {
    /// Threads that have ever come to serve.
    arrived: usize,
    /// So many are to wake.
    wanted: usize,
    are_dismissed: bool,
}

/// Room for one caller's job.
#[derive(Debug, Default)]
struct Slot {
    /// Points to the caller's [`Job`], and may be followed only by the holder of a ticket.
    job: AtomicPtr<()>,
    /// Tickets that nobody has taken. Each one's number is its worker's index. It falls below
    /// zero when several threads come for the last.
    tickets: AtomicIsize,
    /// Tickets whose job has not returned.
    unfinished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl JobQueue {
    /// Runs `job` for each worker, with so many `helpers` in [`serve`](Self::serve).
    ///
    /// `is_alive` says whether their threads exist. It is asked only before waking one.
    pub fn run(&self, helpers: usize, is_alive: impl Fn() -> bool, workers: usize, job: Job<'_>) {
        let mut slots = self.slots.iter().zip(&*self.busy);
        let tickets = isize::try_from(workers).map_or(0, |workers| workers - 1);
        let free = slots.find(|(_, busy)| tickets > 0 && !busy.swap(true, SeqCst));
        let Some((slot, busy)) = free else { return (0..workers).for_each(job) };
        // Posting the tickets publishes these two.
        slot.job.store((&raw const job).cast_mut().cast(), Relaxed);
        slot.unfinished.store(workers - 1, Relaxed);
        slot.tickets.store(tickets, SeqCst);
        // Nothing may unwind from here until every ticket is finished, or `job` would dangle.
        slot.catching(|| {
            self.wake_helpers(helpers, is_alive);
            job(0);
        });
        while slot.serve_ticket() {}
        while !spin_until(|| slot.unfinished.load(SeqCst) == 0) {}

        let panic = lock(&slot.panic).take();
        busy.store(false, SeqCst);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    /// Sees that a helper is awake for each unfinished ticket, as far as there are `helpers`.
    fn wake_helpers(&self, helpers: usize, is_alive: impl Fn() -> bool) {
        let tickets = self.slots.iter().map(|slot| slot.unfinished.load(SeqCst));
        let wanted = tickets.fold(0, usize::saturating_add).min(helpers);
        if self.awake.load(SeqCst) >= wanted || !is_alive() {
            return;
        }
        let missing = wanted.saturating_sub(self.awake.fetch_max(wanted, SeqCst));
        lock(&self.sleepers).wanted += missing;
        if missing == helpers {
            self.wake_up.notify_all();
        } else {
            (0..missing).for_each(|_| self.wake_up.notify_one());
        }
    }

    /// The life of a helper's thread, until [`dismiss`](Self::dismiss). It allocates nothing.
    pub fn serve(&self) {
        lock(&self.sleepers).arrived += 1;
        self.arrival.notify_one();
        while self.sleep() {
            self.help();
        }
    }

    /// Returns whether there is work.
    fn sleep(&self) -> bool {
        let is_idle = |sleepers: &mut Sleepers| sleepers.wanted == 0 && !sleepers.are_dismissed;
        let woken = self.wake_up.wait_while(lock(&self.sleepers), is_idle);
        let mut sleepers = woken.unwrap_or_else(PoisonError::into_inner);
        sleepers.wanted = sleepers.wanted.saturating_sub(1);
        !sleepers.are_dismissed
    }

    /// Waits a while for so many helpers to have come, and returns whether they have.
    pub fn wait_for_arrivals(&self, helpers: usize) -> bool {
        let is_short = |sleepers: &mut Sleepers| sleepers.arrived < helpers;
        let waited = self.arrival.wait_timeout_while(lock(&self.sleepers), LONGEST_START, is_short);
        waited.is_ok_and(|(_, wait)| !wait.timed_out())
    }

    pub fn dismiss(&self) {
        lock(&self.sleepers).are_dismissed = true;
        self.wake_up.notify_all();
    }

    fn help(&self) {
        let serve_any = || self.slots.iter().any(|slot| slot.serve_ticket());
        let is_in_product = || self.busy.iter().any(|busy| busy.load(Relaxed));
        let (mut idle_since, mut patience) = (Instant::now(), SPIN);
        loop {
            if spin_until(serve_any) {
                (idle_since, patience) = (Instant::now(), SPIN);
            } else if idle_since.elapsed() >= patience {
                // The next job follows the end of the caller's last task, not of this helper's.
                if patience >= LONGEST_SPIN || !is_in_product() {
                    break;
                }
                patience += SPIN;
            }
        }
        self.awake.fetch_sub(1, SeqCst);
        // A caller that still counted this helper has posted its tickets by now.
        serve_any();
    }
}

impl Slot {
    /// Takes a ticket and runs its job, if there is one.
    fn serve_ticket(&self) -> bool {
        if self.tickets.load(SeqCst) <= 0 {
            return false;
        }
        // Helpers all come at once, so most tries to compare and exchange would fail.
        let Ok(worker @ 1..) = usize::try_from(self.tickets.fetch_sub(1, SeqCst)) else {
            return false;
        };
        // SAFETY: the pointer was stored before this ticket was posted. Its caller neither returns
        // nor frees the slot until `unfinished` has been lowered for the ticket, below.
        self.catching(|| unsafe { (*self.job.load(SeqCst).cast::<Job<'_>>())(worker) });
        self.unfinished.fetch_sub(1, SeqCst);
        true
    }

    /// Keeps the first panic for the caller. It never unwinds.
    fn catching(&self, work: impl FnOnce()) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            let mut kept = lock(&self.panic);
            match *kept {
                // Dropping it could panic again.
                Some(_) => std::mem::forget(panic),
                None => *kept = Some(panic),
            }
        }
    }
}

/// Spins briefly for `condition`. If it does not come true, yields the CPU and returns false.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}
