//! Helpers that stay awake between back-to-back products.
//!
//! Handing a job to a rayon pool from outside puts the caller to sleep, and costs as much as a
//! small model's whole layer. Here the caller starts at once and never waits for a thread to wake:
//! it posts one ticket for each other worker, and takes back those that nobody has come for.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

use super::scratch::lock;

/// How long a helper waits for another job. It spans an engine's work between two products.
const LINGER: Duration = Duration::from_micros(200);

/// Spins, about a microsecond's worth, after which a waiting thread offers its CPU to others.
const SPINS_PER_YIELD: usize = 32;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Debug, Default)]
pub(super) struct Crew {
    /// Whether a caller has posted a job. There is room for one.
    busy: AtomicBool,
    /// Points to that caller's [`Job`], and may be followed only by the holder of a ticket.
    job: AtomicPtr<()>,
    /// Tickets that nobody has taken. Each one's number is its worker's index.
    tickets: AtomicUsize,
    /// Tickets whose job has not returned.
    unfinished: AtomicUsize,
    /// Helpers that are working, waiting or about to start.
    helpers: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Crew {
    /// Runs `job` for each worker. If another caller has the crew, does nothing and returns false.
    pub fn try_run(self: &Arc<Self>, pool: &ThreadPool, workers: usize, job: Job<'_>) -> bool {
        if workers == 0 || self.busy.swap(true, SeqCst) {
            return false;
        }
        self.job.store((&raw const job).cast_mut().cast(), SeqCst);
        self.unfinished.store(workers - 1, SeqCst);
        self.tickets.store(workers - 1, SeqCst);
        // Nothing may unwind from here until every ticket is finished, or `job` would dangle.
        self.catching(|| {
            let wanted = workers.min(pool.current_num_threads()) - 1;
            for _ in self.helpers.fetch_max(wanted, SeqCst)..wanted {
                let crew = Arc::clone(self);
                pool.spawn(move || crew.help());
            }
            job(0);
        });
        while self.serve_ticket() {}
        while !spin_until(|| self.unfinished.load(SeqCst) == 0) {}

        let panic = lock(&self.panic).take();
        self.busy.store(false, SeqCst);
        panic.is_none_or(|panic| resume_unwind(panic))
    }

    fn help(&self) {
        let mut idle_since = Instant::now();
        while idle_since.elapsed() < LINGER {
            if spin_until(|| self.tickets.load(SeqCst) > 0) {
                self.serve_ticket();
                idle_since = Instant::now();
            }
        }
        self.helpers.fetch_sub(1, SeqCst);
        // A caller that still counted this helper has posted its tickets by now.
        self.serve_ticket();
    }

    /// Takes a ticket and runs its job, if there is one.
    fn serve_ticket(&self) -> bool {
        let Ok(worker) = self.tickets.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
        else {
            return false;
        };
        // SAFETY: the pointer was stored before this ticket was posted. Its caller neither returns
        // nor lets another caller in until `unfinished` has been lowered for the ticket, below.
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
