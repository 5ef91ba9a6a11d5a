//! Sends ranges to the `tracing` crate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Mutex;

use tracing::span::EnteredSpan;
use tracing::{Span, debug, debug_span, dispatcher, trace_span};

use super::info::Subject;
use super::{Observer, Phase, RangeEnd, RangeInfo};
use crate::host::lock;

const TARGET: &str = "qgemm";

/// An [`Observer`] that makes ranges into [`tracing`] spans, and marks into events. It needs the
/// cargo feature `tracing`.
///
/// The target is `qgemm`, and a span is named after its [`Phase`]. The steps of a product are at
/// level `TRACE`, and are children of its span on every thread. All else is at `DEBUG`.
///
/// ```
/// # use std::sync::Arc;
/// # use qgemm::profile::{self, TracingBridge};
/// let _attachment = profile::attach(Arc::new(TracingBridge::new()));
/// ```
#[derive(Debug, Default)]
pub struct TracingBridge {
    /// The spans of the products that are running, by id.
    products: Mutex<HashMap<u64, Span>>,
}

thread_local! {
    /// The spans that this thread is in, each with its id if it is a product's.
    static ENTERED: RefCell<Vec<(EnteredSpan, Option<u64>)>> = const { RefCell::new(Vec::new()) };
}

impl TracingBridge {
    /// A bridge to whichever subscriber is the default where a product or a range begins.
    pub fn new() -> Self {
        Self::default()
    }

    /// A worker may have another default subscriber than the caller, so the parent's is used.
    fn step(&self, product: u64, phase: Phase) -> Option<Span> {
        let parent = lock(&self.products).get(&product)?.clone();
        parent.with_subscriber(|(parent, subscriber)| {
            dispatcher::with_default(subscriber, || match phase {
                Phase::Quantize => trace_span!(target: TARGET, parent: parent, "quantize"),
                Phase::Wait => trace_span!(target: TARGET, parent: parent, "wait"),
                _ => trace_span!(target: TARGET, parent: parent, "compute"),
            })
        })
    }
}

impl Observer for TracingBridge {
    fn begin(&self, range: &RangeInfo<'_>) {
        let mut id = None;
        let span = match range.0 {
            Subject::Product(product) => {
                let span = debug_span!(
                    target: TARGET,
                    "product",
                    label = product.label(),
                    format = product.format(),
                    m = product.m(),
                    n = product.n(),
                    k = product.k(),
                    kernel = product.report().kernel(),
                    threads = product.report().threads(),
                );
                if !span.is_disabled() {
                    id = Some(product.id());
                    let copy = span.clone();
                    lock(&self.products).insert(product.id(), copy);
                }
                span
            }
            Subject::Step { id, step, .. } => {
                self.step(id, step.phase()).unwrap_or_else(Span::none)
            }
            Subject::Pack(weights) => {
                let format = weights.format.as_str();
                debug_span!(target: TARGET, "pack", format, n = weights.n, k = weights.k)
            }
            Subject::User(name) => debug_span!(target: TARGET, "user", name),
        };
        let entered = (span.entered(), id);
        let _ = ENTERED.try_with(|spans| spans.borrow_mut().push(entered));
    }

    fn end(&self, _: &RangeEnd) {
        let Ok(Some((span, id))) = ENTERED.try_with(|spans| spans.borrow_mut().pop()) else {
            return;
        };
        let _copy = id.map(|id| lock(&self.products).remove(&id));
        // `tracing-subscriber` releases a span's parent through the thread's default subscriber.
        if let Some(subscriber) = span.with_subscriber(|(_, subscriber)| subscriber.clone()) {
            dispatcher::with_default(&subscriber, || drop(span));
        }
    }

    fn mark(&self, name: &str) {
        debug!(target: TARGET, name, "mark");
    }
}
