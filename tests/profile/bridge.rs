//! The bridge, seen by `tracing-subscriber`'s registry.

use std::sync::{Arc, Mutex};

use qgemm::profile::{self, TracingBridge};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::common::on_every_cpu;
use crate::journal::make_all_work;
use crate::{alone, run_labelled, wide};

/// A line for each span that opens or closes, and each event, with the path to it.
#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        assert_eq!(span.metadata().target(), "qgemm");
        let path: Vec<_> =
            context.span_scope(id).unwrap().from_root().map(|span| span.name()).collect();
        let mut line = path.join("/");
        span.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            line += &format!(" {field}={value:?}")
        });
        self.0.lock().unwrap().push(line);
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.0
            .lock()
            .unwrap()
            .push(format!("event in {}", context.event_span(event).unwrap().name()));
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        self.0.lock().unwrap().push("closed".into());
    }
}

#[test]
fn steps_on_every_thread_are_children_of_their_product() {
    let _alone = alone();
    on_every_cpu(|cpu| {
        let (case, gemm, _barrier) = (wide(), cpu.on_threads(2), make_all_work(2));
        let kernel = gemm.plan(2, &case.weights).unwrap().kernel();
        let product = format!(
            r#"user/product label="up" format="q4_0" m=2 n=4096 k=1024 kernel="{kernel}" threads=2"#
        );
        let steps =
            ["quantize", "compute", "compute", "wait"].map(|step| format!("user/product/{step}"));
        for (level, steps) in [(LevelFilter::TRACE, &steps[..]), (LevelFilter::DEBUG, &[])] {
            let (lines, attachment) =
                (Lines::default(), profile::attach(Arc::new(TracingBridge::new())));
            tracing::subscriber::with_default(
                Registry::default().with(level).with(lines.clone()),
                || {
                    let _layer = profile::range("layer");
                    profile::mark("ready");
                    run_labelled(&case, &gemm, "up");
                },
            );
            assert!(!attachment.has_panicked());
            let mut lines = lines.0.lock().unwrap().clone();
            let mut expected = vec![r#"user name="layer""#, "event in user", &product];
            expected
                .extend(steps.iter().map(String::as_str).chain(vec!["closed"; 2 + steps.len()]));
            lines.sort();
            expected.sort_unstable();
            assert_eq!(lines, expected);
        }
    });
}
