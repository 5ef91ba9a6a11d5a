//! Ranges, and those who watch them.
//!
//! ```text
//! driver ── probe ──┐                 ┌── vtune, bridge, a user's observer
//!                   ranges ── observer
//! users ────────────┘                 └── recorder ── log ── recording ── chrome, summary
//! ```

#[cfg(feature = "tracing")]
mod bridge;
mod chrome;
mod clock;
mod info;
#[cfg(all(feature = "vtune", target_arch = "x86_64", any(target_os = "linux", windows)))]
mod itt;
mod log;
mod observer;
mod probe;
mod ranges;
mod recorder;
mod recording;
mod summary;
mod tables;
mod tally;
pub mod vtune;

/// Stands in for the collector where it cannot be loaded.
#[cfg(not(all(feature = "vtune", target_arch = "x86_64", any(target_os = "linux", windows))))]
mod itt {
    pub fn observer() -> Option<std::sync::Arc<dyn super::Observer>> {
        None
    }

    pub fn is_attached() -> bool {
        false
    }

    pub fn pause() {}

    pub fn resume() {}

    pub fn name_thread() {}
}

#[cfg(feature = "tracing")]
pub use bridge::TracingBridge;
pub(crate) use info::Matrix;
use info::Step;
pub use info::{Phase, ProductInfo, RangeEnd, RangeInfo};
pub(crate) use itt::name_thread;
pub use observer::{Attachment, Observer, attach};
pub(crate) use observer::{Audience, is_in_observer};
pub(crate) use probe::{Probe, Unwatched, packing, watch};
pub use ranges::{RangeGuard, mark, pop, push, range};
pub use recorder::Recorder;
pub use recording::Recording;
pub use summary::{ProductSummary, Speed, Summary, ThreadSummary};
