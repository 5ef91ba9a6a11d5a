//! Runs products on the threads that ggml runs everything else on.
//!
//! ggml's threads spin between graphs, so a second pool would fight them for the cores.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use qgemm::{Executor, RayonExecutor};

use crate::abi::{ContextSettings, TYPE_F32, Tensor};
use crate::host::host;

/// Those of one back end, which runs one product at a time.
pub struct Threads {
    count: AtomicUsize,
    /// The CPU back end that the current product may run on, or null.
    lender: AtomicPtr<c_void>,
    /// For programs that have neither OpenMP nor a scheduler, and so no threads that spin.
    /// With the count that was asked for.
    own: Mutex<Option<(usize, RayonExecutor)>>,
}

/// Jobs for whichever threads come.
struct Jobs<'a> {
    job: &'a (dyn Fn(usize) + Sync),
    count: usize,
    next: AtomicUsize,
}

impl Threads {
    pub fn new() -> Self {
        let count = RayonExecutor::new().workers().into();
        Self { count, lender: AtomicPtr::default(), own: Mutex::default() }
    }

    pub fn set_count(&self, count: usize) {
        self.count.store(count, Relaxed);
    }

    /// # Safety
    ///
    /// `backend` must be null or a CPU back end, which is idle and alive until this is next called.
    pub unsafe fn borrow_from(&self, backend: *mut c_void) {
        self.lender.store(backend, Relaxed);
    }

    fn run_on_own(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        let mut own = self.own.lock().expect("a panic aborts");
        let wanted = self.workers();
        if own.as_ref().is_none_or(|&(count, _)| count != wanted) {
            let mut counts =
                std::iter::successors(Some(wanted), |&count| (count > 1).then_some(count / 2));
            *own =
                counts.find_map(|count| Some((wanted, RayonExecutor::with_threads(count).ok()?)));
        }
        // If there are no threads, qgemm does the work on the caller.
        own.as_ref().inspect(|(_, own)| own.run(workers.min(own.workers()), job));
    }
}

impl Executor for Threads {
    fn workers(&self) -> usize {
        self.count.load(Relaxed)
    }

    fn run(&self, workers: usize, job: &(dyn Fn(usize) + Sync)) {
        let jobs = Jobs { job, count: workers, next: AtomicUsize::new(0) };
        let jobs = ptr::from_ref(&jobs).cast_mut().cast();
        if let Some(parallel) = host().parallel {
            // Always the whole team: OpenMP ends the threads that a smaller one leaves over.
            // SAFETY: it returns once every thread has, so the jobs outlive them.
            unsafe { parallel(serve, jobs, self.workers() as u32, 0) };
        } else if let Some(backend) = NonNull::new(self.lender.load(Relaxed)) {
            // SAFETY: the promise made to `borrow_from`.
            unsafe { run_as_graph(backend, jobs) };
        } else {
            self.run_on_own(workers, job);
        }
    }
}

/// # Safety
///
/// `jobs` must point to [`Jobs`].
unsafe extern "C" fn serve(jobs: *mut c_void) {
    // SAFETY: the caller's promise.
    let Jobs { job, count, next } = unsafe { &*jobs.cast() };
    let worker = next.fetch_add(1, Relaxed);
    if worker < *count {
        job(worker);
    }
}

/// Has a CPU back end compute a graph of one custom operation, which serves the jobs.
///
/// # Safety
///
/// The back end must be idle, and `jobs` must point to [`Jobs`].
unsafe fn run_as_graph(backend: NonNull<c_void>, jobs: *mut c_void) {
    const ALL_THREADS: c_int = -1;
    /// Twice what a context, one tensor and a graph of it take.
    #[repr(align(64))]
    struct Memory([u8; 2048]);

    unsafe extern "C" fn operation(_: *mut Tensor, _: c_int, _: c_int, jobs: *mut c_void) {
        // SAFETY: ggml passes on what it was given below.
        unsafe { serve(jobs) };
    }

    let (ggml, mut memory) = (&host().ggml, Memory([0; _]));
    let settings = ContextSettings {
        bytes: memory.0.len(),
        memory: memory.0.as_mut_ptr().cast(),
        allocates_no_data: true,
    };
    // SAFETY: the context is freed before its memory is, and computing waits for every thread. The
    // operation touches no data. If the graph is aborted, qgemm does what is left on the caller.
    unsafe {
        let context = (ggml.init)(settings);
        let graph = (ggml.new_graph_custom)(context, 1, false);
        let node = (ggml.custom_4d)(
            context,
            TYPE_F32,
            1,
            1,
            1,
            1,
            ptr::null_mut(),
            0,
            operation,
            ALL_THREADS,
            jobs,
        );
        (ggml.build_forward_expand)(graph, node);
        (ggml.backend_graph_compute)(backend.as_ptr(), graph);
        (ggml.free)(context);
    }
}
