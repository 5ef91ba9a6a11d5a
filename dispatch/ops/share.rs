//! Gives a job to the executor's workers.

use crate::dispatch::runtime::Executor;
use crate::host;
use crate::profile::Probe;

/// Runs `job` on so many workers, and then once more on the caller. Its second argument is true
/// that last time, when it must drain its queue.
pub(super) fn share(
    executor: &dyn Executor,
    probe: impl Probe,
    workers: usize,
    job: impl Fn(usize, bool) + Copy + Sync,
) {
    if workers > 1 {
        let job = move |worker| host::in_default_float_mode(|| job(worker, false));
        host::in_host_float_mode(|| probe.run(workers, job, |job| executor.run(workers, job)));
    }
    // The caller does whatever is left: all of it, some that the executor skipped, or nothing.
    job(0, true);
}
