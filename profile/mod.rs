//! Which product, phase and thread the time goes to.
//!
//! The library opens a range around each product and its [`Phase`]s, and you can add your own. Every
//! [`attach`]ed [`Observer`] is told of them. With none attached they cost nothing that can be
//! measured, so they are in every build.
//!
//! | To get | Use |
//! |---|---|
//! | Tables by thread and by product | [`Recorder`], then [`Recording::summary`] |
//! | A timeline in Perfetto | [`Recorder`], then [`Recording::write_chrome_trace`] |
//! | Tasks in VTune | The cargo feature [`vtune`] |
//! | Spans in `tracing` | The cargo feature `tracing`, and `TracingBridge` |
//!
//! ```
//! use std::sync::Arc;
//!
//! use qgemm::profile::{self, Recorder};
//! use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, PackedWeights};
//!
//! let weights = PackedWeights::from_blocks(Format::Q8_0, &[0; 34 * 64], 64, 32)?;
//! let (gemm, x, mut y) = (Gemm::new(), [1.0_f32; 32], [0.0_f32; 64]);
//!
//! let recorder = Arc::new(Recorder::new()?);
//! let attachment = profile::attach(recorder.clone());
//! for _ in 0..10 {
//!     let _layer = profile::range("layer");
//!     let (x, y) = (MatRef::new(&x, 1, 32)?, MatMut::new(&mut y, 1, 64)?);
//!     gemm.matmul_with(x, &weights, y, MatmulOptions::new().label("ffn_up"))?;
//! }
//! drop(attachment);
//!
//! let summary = recorder.take().summary();
//! println!("{summary}");
//! assert_eq!(summary.products()[0].product().label(), Some("ffn_up"));
//! assert_eq!(summary.speed().calls(), 10);
//! # Ok::<(), qgemm::Error>(())
//! ```

// products ── probe ──┐                 ┌── itt, bridge, a user's observer
//                     ranges ── audience
// users ──────────────┘                 └── recorder ── log ── events ── chrome, tally ── summary

mod audience;
#[cfg(feature = "tracing")]
mod bridge;
mod chrome;
mod clock;
mod events;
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
    use crate::profile::Observer;

    pub fn observer() -> Option<std::sync::Arc<dyn Observer>> {
        None
    }

    pub fn is_attached() -> bool {
        false
    }

    pub fn pause() {}

    pub fn resume() {}

    pub fn name_thread() {}
}

pub use audience::{Attachment, attach};
pub(crate) use audience::{Audience, is_in_observer};
#[cfg(feature = "tracing")]
pub use bridge::TracingBridge;
pub(crate) use info::Matrix;
use info::Step;
pub use info::{Phase, ProductInfo, RangeEnd, RangeInfo};
pub(crate) use itt::name_thread;
pub use observer::Observer;
pub(crate) use probe::{Job, Probe, Unwatched, packing, watch};
pub use ranges::{RangeGuard, mark, pop, push, range};
pub use recorder::Recorder;
pub use recording::Recording;
pub use summary::{ProductSummary, Speed, Summary, ThreadSummary};
