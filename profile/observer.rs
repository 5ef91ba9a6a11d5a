//! The trait through which ranges are heard.

use super::{RangeEnd, RangeInfo};

/// Is told of every range and mark, on the thread where it happens, once [`attach`](super::attach)ed.
///
/// On each thread, its calls to `begin` and `end` are properly nested. They are balanced too,
/// unless the thread exits with a range of yours open.
///
/// If the executor runs no job on the caller, its wait is reported once it is over, as an empty
/// range. A [`Recorder`](super::Recorder) dates it back.
///
/// A method may call back into the library. What it does there is not observed, and its products
/// run on its own thread alone. If a method panics, the product goes on, and the observer is never
/// called again. It must not wait for another worker or run the executor's jobs, since they may be
/// waiting for its task.
///
/// ```
/// use std::sync::Arc;
///
/// use qgemm::profile::{self, Observer, Phase, RangeEnd, RangeInfo};
///
/// struct Printer;
///
/// impl Observer for Printer {
///     fn begin(&self, range: &RangeInfo<'_>) {
///         if range.phase() == Phase::Product {
///             eprintln!("{range}");
///         }
///     }
///
///     fn end(&self, _: &RangeEnd) {}
/// }
///
/// let attachment = profile::attach(Arc::new(Printer));
/// // Each product is printed until…
/// drop(attachment);
/// ```
pub trait Observer: Send + Sync {
    /// A range begins.
    fn begin(&self, range: &RangeInfo<'_>);

    /// The innermost range that began on this thread ends.
    fn end(&self, range: &RangeEnd);

    /// Something happened that takes no time.
    fn mark(&self, name: &str) {
        let _ = name;
    }
}
