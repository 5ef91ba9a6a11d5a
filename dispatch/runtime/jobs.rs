//! The queue through which callers give jobs to a pool's threads, which stay awake between products.
//!
//! Handing a job to an ordinary thread pool puts the caller to sleep, and costs as much as a
//! small model's whole layer. Here the caller starts at once and never waits for a thread to wake:
//! it posts one ticket for each other worker, and takes back those that no helper has come for.
//! Tickets lie at several *desks*, so that only a few helpers meet at each.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicIsize, AtomicPtr, AtomicUsize, fence};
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

/// The tickets at one desk. The last takes all that are left over.
pub const DESK_TICKETS: usize = 8;
const DESKS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct JobQueue {
    /// The tickets that each slot's caller has posted, or zero. Helpers keep reading the slots, but
    /// seldom these.
    busy: CachePadded<[AtomicUsize; SLOTS]>,
    slots: [[CachePadded<Desk>; DESKS]; SLOTS],
    /// The most desks that a job has had.
    reach: AtomicUsize,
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

/// Some of the tickets of one caller's job.
#[derive(Debug, Default)]
struct Desk {
    /// Points to the caller's [`Job`], and may be followed only by the holder of a ticket.
    job: AtomicPtr<()>,
    /// Tickets that nobody has taken. It falls below zero when several threads come for the last.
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
        let (mut slots, tickets) = (self.slots.iter().zip(&*self.busy), workers.saturating_sub(1));
        let is_taken =
            |busy: &AtomicUsize| busy.compare_exchange(0, tickets, SeqCst, SeqCst).is_ok();
        let free = slots.find(|(_, busy)| {
            isize::try_from(tickets).is_ok_and(|tickets| tickets > 0) && is_taken(busy)
        });
        let Some((slot, busy)) = free else { return (0..workers).for_each(job) };
        let desks = &slot[..tickets.div_ceil(DESK_TICKETS).min(DESKS)];
        if self.reach.load(SeqCst) < desks.len() {
            self.reach.fetch_max(desks.len(), SeqCst);
        }
        for (index, desk) in desks.iter().enumerate() {
            let is_last = index + 1 == desks.len();
            let own = if is_last { tickets - index * DESK_TICKETS } else { DESK_TICKETS };
            // Posting the tickets publishes these two.
            desk.job.store((&raw const job).cast_mut().cast(), Relaxed);
            desk.unfinished.store(own, Relaxed);
            desk.tickets.store(own as isize, Release);
        }
        // A helper that leaves after this sees the tickets.
        fence(SeqCst);
        // Nothing may unwind from here until every ticket is finished, or `job` would dangle.
        desks[0].catching(|| {
            self.wake_helpers(helpers, is_alive);
            job(0);
        });
        desks.iter().enumerate().for_each(|(index, desk)| while desk.serve_ticket(index) {});
        while !spin_until(|| desks.iter().all(|desk| desk.unfinished.load(SeqCst) == 0)) {}

        let mut panics = desks.iter().filter_map(|desk| lock(&desk.panic).take());
        let panic = panics.next();
        // Dropping them could panic again.
        panics.for_each(std::mem::forget);
        busy.store(0, SeqCst);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    /// Sees that a helper is awake for each ticket, as far as there are `helpers`.
    fn wake_helpers(&self, helpers: usize, is_alive: impl Fn() -> bool) {
        let tickets = self.busy.iter().map(|busy| busy.load(SeqCst));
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
        let mut sleepers = lock(&self.sleepers);
        let own_desk = (sleepers.arrived / DESK_TICKETS).min(DESKS - 1);
        sleepers.arrived += 1;
        drop(sleepers);
        self.arrival.notify_one();
        while self.sleep() {
            self.help(own_desk);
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

    /// It watches its own desk, and looks at the others only between spins.
    fn help(&self, own_desk: usize) {
        let serve_at = |desk: usize| self.slots.iter().any(|slot| slot[desk].serve_ticket(desk));
        let serve_any = || (0..self.reach.load(SeqCst)).any(serve_at);
        let is_in_product = || self.busy.iter().any(|busy| busy.load(Relaxed) > 0);
        let (mut idle_since, mut patience) = (Instant::now(), SPIN);
        loop {
            if spin_until(|| serve_at(own_desk)) || serve_any() {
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

impl Desk {
    /// Takes a ticket and runs its job, if there is one. The desk has this `index` in its slot.
    fn serve_ticket(&self, index: usize) -> bool {
        if self.tickets.load(SeqCst) <= 0 {
            return false;
        }
        // Helpers all come at once, so most tries to compare and exchange would fail.
        let Ok(ticket @ 1..) = usize::try_from(self.tickets.fetch_sub(1, SeqCst)) else {
            return false;
        };
        let worker = index * DESK_TICKETS + ticket;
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
pub(super) fn spin_until(condition: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}
