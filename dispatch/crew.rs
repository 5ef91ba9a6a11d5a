//! Helpers that stay awake between back-to-back products.
//!
//! Handing a job to a rayon pool from outside puts the caller to sleep, and costs as much as a
//! small model's whole layer. Here the caller starts at once and never waits for a thread to wake:
//! it posts one ticket for each other worker, and takes back those that nobody has come for.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

use super::apart::Apart;
use super::scratch::lock;

/// How long a helper waits for another job. It spans an engine's work between two products.
const LINGER: Duration = Duration::from_micros(200);

/// The most that it waits while a caller is still at work. A slow worker must not keep it awake.
const LONGEST_LINGER: Duration = Duration::from_millis(2);

/// Spins, about a microsecond's worth, after which a waiting thread offers its CPU to others.
const SPINS_PER_YIELD: usize = 32;

/// Jobs that can be posted at once. More callers than this keep the cores busy by themselves.
const SLOTS: usize = 4;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Debug, Default)]
pub(super) struct Crew {
    /// Whether a caller has each slot. Helpers keep reading the slots, but seldom these.
    busy: Apart<[AtomicBool; SLOTS]>,
    slots: [Apart<Slot>; SLOTS],
    /// Helpers that are working, waiting or about to start.
    helpers: AtomicUsize,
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

impl Crew {
    /// Runs `job` for each worker. Nothing else may use `pool`: a thread that waited there for
    /// other work could pick up a helper's loop, and not return while products keep coming.
    ///
    /// `is_alive` says whether the pool's threads exist. It is asked only before waking one.
    pub fn run(
        self: &Arc<Self>,
        pool: &ThreadPool,
        is_alive: impl Fn() -> bool,
        workers: usize,
        job: Job<'_>,
    ) {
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
            self.wake_helpers(pool, is_alive);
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

    /// Sees that there is a helper for each unfinished ticket, as far as the pool has threads.
    fn wake_helpers(self: &Arc<Self>, pool: &ThreadPool, is_alive: impl Fn() -> bool) {
        let tickets = self.slots.iter().map(|slot| slot.unfinished.load(SeqCst));
        let wanted = tickets.fold(0, usize::saturating_add).min(pool.current_num_threads());
        if self.helpers.load(SeqCst) >= wanted || !is_alive() {
            return;
        }
        for _ in self.helpers.fetch_max(wanted, SeqCst)..wanted {
            let crew = Arc::clone(self);
            pool.spawn(move || crew.help());
        }
    }

    fn help(&self) {
        let serve_any = || self.slots.iter().any(|slot| slot.serve_ticket());
        let is_in_product = || self.busy.iter().any(|busy| busy.load(Relaxed));
        let (mut idle_since, mut patience) = (Instant::now(), LINGER);
        loop {
            if spin_until(serve_any) {
                (idle_since, patience) = (Instant::now(), LINGER);
            } else if idle_since.elapsed() >= patience {
                // The next job follows the end of the caller's last task, not of this helper's.
                if patience >= LONGEST_LINGER || !is_in_product() {
                    break;
                }
                patience += LINGER;
            }
        }
        self.helpers.fetch_sub(1, SeqCst);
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
