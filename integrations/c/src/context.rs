//! The kernels, threads and scratch memory of products.

use std::any::Any;
use std::ffi::{c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use qgemm::{Backend, Executor, Gemm, Precision, RayonExecutor, SerialExecutor};

use crate::memory::check_room;
use crate::pointers::{check_no_next, free, give, give_handle, optional, required};
use crate::status::{invalid, qgemm_status, unknown};
use crate::weights::qgemm_weights;

/// The fastest back end that the CPU has, and that the variable `QGEMM_BACKEND` allows.
pub const QGEMM_BACKEND_BEST: u32 = 0;
/// The portable reference.
pub const QGEMM_BACKEND_SCALAR: u32 = 1;
/// AVX2.
pub const QGEMM_BACKEND_AVX2: u32 = 2;
/// AVX-512.
pub const QGEMM_BACKEND_AVX512: u32 = 3;
/// AMX. Linux grants it to the whole process, and refuses a small `sigaltstack` from then on.
pub const QGEMM_BACKEND_AMX: u32 = 4;

/// X is rounded to int8 in blocks. A row of Y has the same bits everywhere. As the default, it
/// gives way to the variable `QGEMM_PRECISION`.
pub const QGEMM_PRECISION_INT8: u32 = 0;
/// Nothing is rounded but the f32 sums.
pub const QGEMM_PRECISION_F32: u32 = 1;
/// X and W may be rounded to bf16, where that is faster.
pub const QGEMM_PRECISION_BF16: u32 = 2;
/// X and W may be rounded to int8 in blocks of 256, where that is faster.
pub const QGEMM_PRECISION_INT8_FAST: u32 = 3;

const BACKENDS: [(u32, Backend); 4] = [
    (QGEMM_BACKEND_SCALAR, Backend::Scalar),
    (QGEMM_BACKEND_AVX2, Backend::Avx2),
    (QGEMM_BACKEND_AVX512, Backend::Avx512),
    (QGEMM_BACKEND_AMX, Backend::Amx),
];

const PRECISIONS: [(u32, Precision); 4] = [
    (QGEMM_PRECISION_INT8, Precision::Int8),
    (QGEMM_PRECISION_F32, Precision::F32),
    (QGEMM_PRECISION_BF16, Precision::Bf16),
    (QGEMM_PRECISION_INT8_FAST, Precision::Int8Fast),
];

/// The choice of kernels, the threads and scratch memory. Make one and keep it.
pub struct qgemm_context(pub(crate) Gemm);

/// One worker's part of a product.
pub type qgemm_job = Option<unsafe extern "C" fn(job_data: *mut c_void, worker: usize)>;

/// Calls `job(job_data, i)` for each `i` below `workers`, in parallel if it can, and waits for them.
/// It may skip jobs, which the caller then does. No job waits for another to start. It is called
/// from every thread that runs a product, in that thread's own floating-point mode, and must not throw
/// or `longjmp`.
pub type qgemm_executor = Option<
    unsafe extern "C" fn(
        executor_data: *mut c_void,
        workers: usize,
        job: qgemm_job,
        job_data: *mut c_void,
    ),
>;

/// The settings of a context.
#[repr(C)]
pub struct qgemm_config {
    /// A `QGEMM_BACKEND_` constant. No back end above it is used.
    pub backend: u32,
    /// A `QGEMM_PRECISION_` constant.
    pub precision: u32,
    /// The most workers, the caller included. Zero shares one pool with a worker for each CPU.
    pub threads: usize,
    /// Your own threads, or NULL for qgemm's. With it, `threads` must not be zero.
    pub executor: qgemm_executor,
    /// Is passed to `executor` until the context is freed.
    pub executor_data: *mut c_void,
    /// Must be NULL. Later versions may chain more settings here.
    pub next: *const c_void,
}

/// What a product runs on.
#[repr(C)]
pub struct qgemm_plan {
    /// A `QGEMM_BACKEND_` constant.
    pub backend: u32,
    /// A `QGEMM_PRECISION_` constant, which may be more exact than the one asked for.
    pub precision: u32,
    /// How many workers it is split for.
    pub threads: usize,
    /// The kernel's name. It is for people, and may change.
    pub kernel: [c_char; 64],
}

/// Makes a context. `config` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_context_new(
    config: *const qgemm_config,
    out: *mut *mut qgemm_context,
) -> qgemm_status {
    let make = || {
        // SAFETY: the header's rules.
        let Some(config) = (unsafe { optional("config", config)? }) else {
            return Ok(qgemm_context(Gemm::builder().build()?));
        };
        check_no_next(config.next)?;
        let mut builder = Gemm::builder();
        // Zero is also what a field that was left out holds.
        if config.precision != QGEMM_PRECISION_INT8 {
            let precision = value_of(&PRECISIONS, config.precision);
            builder =
                builder.precision(precision.ok_or_else(|| unknown("precision", config.precision))?);
        }
        if config.backend != QGEMM_BACKEND_BEST {
            let backend = value_of(&BACKENDS, config.backend);
            builder = builder.backend(backend.ok_or_else(|| unknown("backend", config.backend))?);
        }
        // An executor is boxed.
        check_room(0)?;
        let builder = match (config.executor, config.threads) {
            (Some(_), 0) => {
                return Err(invalid("threads", "is 0, but an executor needs its number"));
            }
            (Some(run), workers) => {
                builder.executor(HostThreads { run, data: config.executor_data, workers })
            }
            (None, 0) => builder,
            (None, 1) => builder.executor(SerialExecutor),
            (None, threads) => builder.executor(RayonExecutor::with_threads(threads)?),
        };
        Ok(qgemm_context(builder.build()?))
    };
    // SAFETY: the header's rules.
    unsafe { give_handle(out, make) }
}

/// Frees a context, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_context_free(context: *mut qgemm_context) {
    // SAFETY: the header's rules.
    unsafe { free(context) }
}

/// Tells what a product of `m` rows with these weights would run on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qgemm_context_plan(
    context: *const qgemm_context,
    m: usize,
    weights: *const qgemm_weights,
    out: *mut qgemm_plan,
) -> qgemm_status {
    let make = || {
        // SAFETY: the header's rules.
        let (context, weights) =
            unsafe { (required("context", context)?, required("weights", weights)?) };
        let report = context.0.plan(m, weights.first())?;
        let mut kernel = [0; 64];
        kernel[..63]
            .iter_mut()
            .zip(report.kernel().bytes())
            .for_each(|(out, byte)| *out = byte as c_char);
        let (backend, precision) = (
            constant_of(&BACKENDS, report.backend()),
            constant_of(&PRECISIONS, report.precision()),
        );
        Ok(qgemm_plan { backend, precision, threads: report.threads(), kernel })
    };
    // SAFETY: the header's rules.
    unsafe { give(out, make) }
}

fn value_of<T: Copy>(table: &[(u32, T)], constant: u32) -> Option<T> {
    table.iter().find(|row| row.0 == constant).map(|row| row.1)
}

fn constant_of<T: PartialEq>(table: &[(u32, T)], value: T) -> u32 {
    table.iter().find(|row| row.1 == value).expect("each has a constant").0
}

struct HostThreads {
    run: unsafe extern "C" fn(*mut c_void, usize, qgemm_job, *mut c_void),
    data: *mut c_void,
    workers: usize,
}

// SAFETY: the header says that any thread may call an executor with its data.
unsafe impl Send for HostThreads {}
// SAFETY: as above.
unsafe impl Sync for HostThreads {}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    /// A panic is carried around the host's frames, not through them.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Executor for HostThreads {
    fn workers(&self) -> usize {
        self.workers
    }

    fn run(&self, workers: usize, work: &(dyn Fn(usize) + Sync)) {
        unsafe extern "C" fn serve(job: *mut c_void, worker: usize) {
            // SAFETY: the executor passes on what it was given, before it returns.
            let job = unsafe { &*job.cast::<Job<'_>>() };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.work)(worker)))
                && let Ok(mut kept) = job.panic.lock()
            {
                *kept = Some(panic);
            }
        }

        let job = Job { work, panic: Mutex::default() };
        // SAFETY: the executor waits for the jobs that it starts.
        unsafe { (self.run)(self.data, workers, Some(serve), (&raw const job).cast_mut().cast()) };
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}
