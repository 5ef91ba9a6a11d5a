//! Makes ggml's threads the executor of a product.
//!
//! ggml calls us on each of its threads. Thread 0 leads: it calls qgemm, and posts the jobs that
//! qgemm hands it. The others serve those until it posts that the product is over.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use qgemm::Executor;

use crate::ggml::Opaque;

/// Spins after which a waiting thread offers its CPU to others. They outlast a small product.
const SPINS_PER_YIELD: usize = 1024;

// A post is one of these, or a job's number in the high half and its workers in the low half.
const NOTHING: u64 = 0;
const DONE: u64 = u64::MAX;
const FAILED: u64 = u64::MAX - 1;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// One of ggml's threads. Its `ggml_compute_params` start like this.
#[repr(C)]
pub struct Thread {
    pub index: c_int,
    pub count: c_int,
    pub unused_scratch: [usize; 2],
    pub pool: Opaque,
}

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Board {
    post: AtomicU64,
    /// The helpers that have found this board.
    arrived: AtomicUsize,
    /// Points to the leader's [`Job`].
    job: AtomicPtr<()>,
    /// The helpers that have not finished it.
    unfinished: AtomicUsize,
    has_panicked: AtomicBool,
}

thread_local! {
    /// It is not on the leader's stack, because helpers read the last post after it has returned.
    static BOARD: Board = Board::default();
    /// The threads of the team that this one leads.
    static WORKERS: Cell<usize> = const { Cell::new(1) };
}

/// Runs `lead` on thread 0, with the others as its [`Team`]. All return whether it succeeded.
///
/// # Safety
///
/// Every thread of a pool must call this together. They must meet at a barrier afterwards, before
/// any of them ends or calls it again. `barrier` must be that of the pool. `mailbox` must be the same
/// for all, and eight bytes that nothing else uses meanwhile. They get their value back.
pub unsafe fn run(
    thread: &Thread,
    barrier: unsafe extern "C" fn(Opaque),
    mailbox: Opaque,
    lead: impl FnOnce() -> bool,
) -> bool {
    let mailbox = mailbox.cast::<*const Board>();
    if thread.index != 0 {
        // SAFETY: the leader writes it before the barrier, and its board lives until the next one.
        return unsafe {
            barrier(thread.pool);
            (*mailbox.read_unaligned()).serve(thread.index as usize)
        };
    }
    BOARD.with(|board| {
        board.post.store(NOTHING, Relaxed);
        board.arrived.store(0, Relaxed);
        // SAFETY: no helper reads it before the barrier.
        let value = unsafe {
            let value = mailbox.read_unaligned();
            mailbox.write_unaligned(board);
            barrier(thread.pool);
            value
        };
        WORKERS.set(thread.count as usize);
        let has_succeeded = catch_unwind(AssertUnwindSafe(lead)).unwrap_or(false);
        WORKERS.set(1);
        board.post.store(if has_succeeded { DONE } else { FAILED }, Release);
        wait_for(|| (board.arrived.load(Acquire) + 1 == thread.count as usize).then_some(()));
        // SAFETY: every helper has read it.
        unsafe { mailbox.write_unaligned(value) };
        has_succeeded
    })
}

impl Board {
    fn serve(&self, worker: usize) -> bool {
        self.arrived.fetch_add(1, Release);
        let mut seen = NOTHING;
        loop {
            seen = wait_for(|| Some(self.post.load(Acquire)).filter(|&post| post != seen));
            if seen == DONE || seen == FAILED {
                return seen == DONE;
            }
            if worker < seen as u32 as usize {
                // SAFETY: the leader stored it before this post, and waits for `unfinished`.
                self.work(unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() }, worker);
                self.unfinished.fetch_sub(1, Release);
            }
        }
    }

    /// It never unwinds: not into ggml, and not while other threads have the job.
    fn work(&self, job: Job<'_>, worker: usize) {
        if catch_unwind(AssertUnwindSafe(|| job(worker))).is_err() {
            self.has_panicked.store(true, Relaxed);
        }
    }
}

/// The threads that the calling one leads.
pub struct Team;

impl Executor for Team {
    fn workers(&self) -> usize {
        WORKERS.get()
    }

    fn run(&self, workers: usize, job: Job<'_>) {
        assert!((1..=WORKERS.get()).contains(&workers));
        BOARD.with(|board| {
            board.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
            board.unfinished.store(workers - 1, Relaxed);
            let number = (board.post.load(Relaxed) >> 32) + 1;
            board.post.store(number << 32 | workers as u64, Release);
            board.work(job, 0);
            wait_for(|| (board.unfinished.load(Acquire) == 0).then_some(()));
            assert!(!board.has_panicked.swap(false, Relaxed), "a job panicked");
        });
    }
}

fn wait_for<T>(poll: impl Fn() -> Option<T>) -> T {
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if let Some(found) = poll() {
                return found;
            }
            std::hint::spin_loop();
        }
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    unsafe extern "C" fn barrier(pool: Opaque) {
        // SAFETY: the test's pool is a barrier.
        unsafe { &*pool.cast::<Barrier>() }.wait();
    }

    #[test]
    fn each_job_runs_once_and_every_thread_learns_the_outcome() {
        const THREADS: usize = 5;
        let (pool, mailbox) = (Barrier::new(THREADS), AtomicUsize::new(7));
        let lead = |round: usize| {
            assert_eq!(Team.workers(), THREADS);
            for workers in (2..=THREADS).cycle().skip(round).take(round % 7) {
                let calls = [const { AtomicUsize::new(0) }; THREADS];
                Team.run(workers, &|worker| _ = calls[worker].fetch_add(1, Relaxed));
                let expected = std::array::from_fn(|worker| usize::from(worker < workers));
                assert_eq!(calls.map(AtomicUsize::into_inner), expected);
            }
            if round % 100 == 1 {
                Team.run(THREADS, &|worker| assert_ne!(worker, round / 100));
            }
            !round.is_multiple_of(3)
        };
        let outcomes = |index: usize| {
            let (mailbox, raw_pool) =
                (mailbox.as_ptr().cast(), ptr::from_ref(&pool).cast_mut().cast());
            let (index, count) = (index as c_int, THREADS as c_int);
            let thread = Thread { index, count, unused_scratch: [0; 2], pool: raw_pool };
            // SAFETY: all threads do the same, and meet after each round.
            let round =
                |round| (unsafe { run(&thread, barrier, mailbox, || lead(round)) }, pool.wait()).0;
            (0..300).map(round).collect::<Vec<_>>()
        };
        let expected: Vec<_> = (0..300).map(|round| round % 3 != 0 && round % 100 != 1).collect();
        std::thread::scope(|scope| {
            for index in 0..THREADS {
                let (outcomes, expected) = (&outcomes, &expected);
                scope.spawn(move || assert_eq!(outcomes(index), *expected));
            }
        });
        assert_eq!(mailbox.into_inner(), 7);
    }
}
