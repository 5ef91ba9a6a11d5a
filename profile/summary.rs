//! Where the time went.

use std::time::Duration;

use super::{Phase, ProductInfo};

/// Where the time of a [`Recording`](super::Recording) went. It prints as tables for people.
#[derive(Clone, Debug)]
pub struct Summary {
    pub(super) threads: Vec<ThreadSummary>,
    pub(crate) products: Vec<ProductSummary>,
    pub(super) span: Duration,
    pub(super) imbalance: Option<f64>,
    pub(super) dropped: u64,
}

/// What one thread did.
#[derive(Clone, Debug)]
pub struct ThreadSummary {
    pub(super) name: String,
    pub(super) tasks: u64,
    pub(super) tasks_taken_over: u64,
    pub(super) times: [Duration; Phase::COUNT],
    pub(super) span: Duration,
}

/// The products that have the same label, format, shape, kernel and number of workers.
#[derive(Clone, Debug)]
pub struct ProductSummary {
    pub(crate) first: ProductInfo<'static>,
    pub(crate) speed: Speed,
}

/// How fast some products ran, as their callers saw it.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    pub(super) calls: u64,
    pub(super) time: Duration,
    pub(crate) operations: f64,
    pub(crate) bytes: f64,
    /// The seconds that the operations would take at their ceiling, and the bytes at theirs.
    pub(crate) least_seconds: [Option<f64>; 2],
}

/// Zero where there is nothing to divide by.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Summary {
    /// The threads that called for products, then those that only helped.
    pub fn threads(&self) -> &[ThreadSummary] {
        &self.threads
    }

    /// Each kind of product, the one that took most time first.
    pub fn products(&self) -> &[ProductSummary] {
        &self.products
    }

    /// The speed of all products together.
    pub fn speed(&self) -> Speed {
        self.products.iter().map(|product| product.speed).reduce(Speed::plus).unwrap_or(Speed::NONE)
    }

    /// From the first event to the last, on any thread.
    pub fn span(&self) -> Duration {
        self.span
    }

    /// The [`scheduling`](ThreadSummary::scheduling) of all threads, over the number of tasks.
    pub fn scheduling_per_task(&self) -> Duration {
        let tasks: u64 = self.threads.iter().map(ThreadSummary::tasks).sum();
        Duration::from_secs_f64(ratio(self.seconds(Phase::Product), tasks as f64))
    }

    /// The [`scheduling`](ThreadSummary::scheduling) of all threads, over their [`Phase::Compute`].
    pub fn scheduling_ratio(&self) -> f64 {
        ratio(self.seconds(Phase::Product), self.seconds(Phase::Compute))
    }

    /// How much longer the busiest worker of a product computed than its average worker, over all
    /// products that had several. 0 is even, and 1 means that one of two did everything.
    pub fn imbalance(&self) -> Option<f64> {
        self.imbalance
    }

    /// As [`Recording::dropped`](super::Recording::dropped). Their time counts as idle, or for the
    /// range around them.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    fn seconds(&self, phase: Phase) -> f64 {
        self.threads.iter().map(|thread| thread.time(phase).as_secs_f64()).sum()
    }
}

impl ThreadSummary {
    /// The thread's name, or `thread` if it has none.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many tasks it computed.
    pub fn tasks(&self) -> u64 {
        self.tasks
    }

    /// The share of its tasks that it took over from slower or later workers: those beyond an even
    /// share of their product.
    pub fn share_taken_over(&self) -> f64 {
        ratio(self.tasks_taken_over as f64, self.tasks as f64)
    }

    /// Its time in ranges of `phase`, less that of the ranges inside them.
    ///
    /// What that leaves of [`Phase::Product`] is scheduling: lending scratch, waking workers and
    /// taking tasks. The gaps between tasks count there too, on every thread, and not as compute.
    pub fn time(&self, phase: Phase) -> Duration {
        self.times[phase as usize]
    }

    /// Its time scheduling, which is [`time`](Self::time) of [`Phase::Product`].
    pub fn scheduling(&self) -> Duration {
        self.time(Phase::Product)
    }

    /// [`time`](Self::time) over [`Summary::span`].
    pub fn share(&self, phase: Phase) -> f64 {
        self.share_of(self.time(phase))
    }

    /// The rest of [`Summary::span`]: asleep, spinning, or in code that has no range.
    pub fn idle(&self) -> Duration {
        self.span.saturating_sub(self.times.iter().sum())
    }

    pub(super) fn share_of(&self, time: Duration) -> f64 {
        ratio(time.as_secs_f64(), self.span.as_secs_f64())
    }
}

impl ProductSummary {
    /// The first of them.
    pub fn product(&self) -> &ProductInfo<'static> {
        &self.first
    }

    /// The speed of them all.
    pub fn speed(&self) -> Speed {
        self.speed
    }
}

impl Speed {
    const NONE: Self = Self {
        calls: 0,
        time: Duration::ZERO,
        operations: 0.0,
        bytes: 0.0,
        least_seconds: [None; 2],
    };

    pub(super) fn of(product: &ProductInfo<'_>, time: Duration) -> Self {
        let operations = 2.0 * product.m() as f64 * product.n() as f64 * product.k() as f64;
        let bytes = if product.m() > 0 { product.weights.bytes as f64 } else { 0.0 };
        Self { calls: 1, time, operations, bytes, ..Self::NONE }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            time: self.time + other.time,
            operations: self.operations + other.operations,
            bytes: self.bytes + other.bytes,
            least_seconds: [0, 1].map(|i| Some(self.least_seconds[i]? + other.least_seconds[i]?)),
        }
    }

    /// How many products there were.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The sum of their times.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// 2·M·N·K over the time, in billions a second.
    pub fn gops(&self) -> f64 {
        ratio(self.operations * 1e-9, self.time.as_secs_f64())
    }

    /// The bytes of the packed weights over the time, in billions a second.
    pub fn gb_per_s(&self) -> f64 {
        ratio(self.bytes * 1e-9, self.time.as_secs_f64())
    }

    /// The most that [`gops`](Self::gops) could be, after [`Summary::measure_ceilings`]. Scalar
    /// kernels have none.
    pub fn ceiling_gops(&self) -> Option<f64> {
        Some(ratio(self.operations * 1e-9, self.least_seconds[0]?))
    }

    /// The most that [`gb_per_s`](Self::gb_per_s) could be with no weights in cache, after
    /// [`Summary::measure_ceilings`].
    pub fn ceiling_gb_per_s(&self) -> Option<f64> {
        Some(ratio(self.bytes * 1e-9, self.least_seconds[1]?))
    }
}
