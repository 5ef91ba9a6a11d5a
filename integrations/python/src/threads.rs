//! PyTorch's threads as an executor, through the stable C interface that it has had since 2.10.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};

use qgemm::Executor;

type Part = unsafe extern "C" fn(begin: i64, end: i64, context: *mut c_void);
type ParallelFor =
    unsafe extern "C" fn(begin: i64, end: i64, grain: i64, part: Part, context: *mut c_void) -> i32;
type GetNumThreads = unsafe extern "C" fn(out: *mut u32) -> i32;

pub struct TorchThreads {
    parallel_for: ParallelFor,
    get_num_threads: GetNumThreads,
}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    /// It must not unwind into C++.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl TorchThreads {
    /// # Safety
    ///
    /// These must be the addresses of `torch_parallel_for` and `torch_get_num_threads`, in a library
    /// that stays loaded.
    pub unsafe fn new([parallel_for, get_num_threads]: [usize; 2]) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                parallel_for: std::mem::transmute::<usize, ParallelFor>(parallel_for),
                get_num_threads: std::mem::transmute::<usize, GetNumThreads>(get_num_threads),
            }
        }
    }
}

unsafe extern "C" fn run_part(begin: i64, end: i64, job: *mut c_void) {
    // SAFETY: `run` has passed its job, and waits for all parts.
    let job = unsafe { &*job.cast::<Job<'_>>() };
    let work = || (begin as usize..end as usize).for_each(job.work);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
        *job.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
    }
}

impl Executor for TorchThreads {
    fn workers(&self) -> usize {
        let mut threads = 1;
        // SAFETY: it writes one number.
        unsafe { (self.get_num_threads)(&mut threads) };
        threads as usize
    }

    /// If PyTorch fails, the caller does what is left.
    fn run(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        let job = Job { work, panic: Mutex::default() };
        // SAFETY: it returns only once every part has.
        unsafe {
            (self.parallel_for)(0, workers as i64, 1, run_part, (&raw const job).cast_mut().cast())
        };
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}
