//! `--profile`, `--trace`, and running under VTune.
//!
//! Timing alternates products with the ceilings, which is not what a profile should show. So each
//! case is run once more, back to back, and only that is recorded or sampled.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench_kit::source::Source;
use bench_kit::workload::Workload;
use qgemm::profile::{self, Phase, Recorder, Speed, Summary, vtune};
use serde_json::{Value, json};

use crate::cli::Profiling;
use crate::file;
use crate::settings::{Settings, merged};

/// A replay ends with the first pass after this long, or after so many products. That keeps a trace
/// to a megabyte or so for each case and thread.
const REPLAY: (Duration, usize) = (Duration::from_millis(200), 1000);

/// VTune may take only a hundred samples a second.
const REPLAY_UNDER_VTUNE: (Duration, usize) = (Duration::from_secs(2), usize::MAX);

/// For all threads together.
const RECORDER_BYTES: usize = 32 << 20;
const LEAST_BYTES_PER_THREAD: usize = 128 << 10;

pub struct Profiler<'a> {
    settings: &'a Settings,
    /// It is emptied for each summary.
    summing: Option<Arc<Recorder>>,
    tracing: Option<(Arc<Recorder>, PathBuf)>,
    summaries: Vec<(String, Summary)>,
    last_words: Option<String>,
}

impl<'a> Profiler<'a> {
    pub fn new(settings: &'a Settings, options: Profiling, has_products: bool) -> Result<Self> {
        let Profiling { profile, trace } = options;
        ensure!(
            has_products || !(profile || trace.is_some()),
            "--profile and --trace are not for info or verify"
        );
        trace.as_deref().map(file::check_writable).transpose()?;
        if has_products {
            vtune::pause();
        }
        let bytes = (RECORDER_BYTES / settings.threads).max(LEAST_BYTES_PER_THREAD);
        let recorder = || Recorder::with_capacity(settings.threads, bytes).map(Arc::new);
        let summing = profile.then(recorder).transpose()?;
        let tracing = trace.map(|path| recorder().map(|recorder| (recorder, path))).transpose()?;
        Ok(Self { settings, summing, tracing, summaries: Vec::new(), last_words: None })
    }

    pub fn is_on(&self) -> bool {
        self.summing.is_some() || self.tracing.is_some() || vtune::is_attached()
    }

    /// Refuses a trace that would replace one of these files.
    pub fn protect(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        let Some((_, trace)) = &self.tracing else { return Ok(()) };
        let is_used = paths.into_iter().any(|path| file::is_same(path.as_ref(), trace));
        ensure!(!is_used, "the trace, {}, is a file that the command uses", trace.display());
        Ok(())
    }

    /// Packs `source` once more, so that timelines show what that takes.
    pub fn show_packing(&self, source: &Source<'_>) -> Result<()> {
        if self.tracing.is_some() || vtune::is_attached() {
            self.traced(|| source.pack())?;
        }
        Ok(())
    }

    /// Records and sums up `work`.
    pub fn record<T>(
        &mut self,
        title: impl Display,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let title = title.to_string().replace(char::is_control, " ");
        let result = self.traced(|| {
            profile::mark(&title);
            let _attachment = self.summing.clone().map(|recorder| profile::attach(recorder));
            work()
        })?;
        if let Some(recorder) = &self.summing {
            let mut summary = recorder.take().summary();
            if !self.settings.options.emulate_amx {
                summary.measure_ceilings()?;
            }
            self.summaries.push((title, summary));
        }
        Ok(result)
    }

    /// Records `pass`, which is so many products, again and again.
    pub fn replay(
        &mut self,
        title: impl Display,
        products: usize,
        mut pass: impl FnMut(),
    ) -> Result<()> {
        let (longest, most) = if vtune::is_attached() { REPLAY_UNDER_VTUNE } else { REPLAY };
        self.record(title, || {
            let start = Instant::now();
            for _ in 0..most.div_ceil(products) {
                pass();
                if start.elapsed() >= longest {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Replays one product, if anybody is looking.
    pub fn replay_product(
        &mut self,
        settings: &Settings,
        workload: &Workload<'_>,
        x: &[f32],
    ) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        let Source { kind, n, k, .. } = workload.source;
        let (m, weights) = (x.len() / k, if workload.copies() > 1 { "cold" } else { "warm" });
        let product = workload.caller(&settings.gemm, x, m, "")?;
        self.replay(format_args!("{kind} {m} × {n} × {k}, {weights}"), 1, product)
    }

    /// Has `text` printed after the summaries.
    pub fn end_with(&mut self, text: String) {
        self.last_words = Some(text);
    }

    /// Writes the trace, and prints the summaries.
    pub fn finish(self) -> Result<()> {
        let mut notice = None;
        if let Some((recorder, path)) = &self.tracing {
            let recording = recorder.take();
            file::write_whole(path, |out| Ok(recording.write_chrome_trace(out)?))
                .with_context(|| format!("cannot write {}", path.display()))?;
            let losses = match recording.dropped() {
                0 => String::new(),
                count => format!(" Its last {count} ranges did not fit."),
            };
            notice = Some(format!("\nOpen {} in https://ui.perfetto.dev.{losses}", path.display()));
        }
        for (title, summary) in &self.summaries {
            self.settings.say(format_args!("\nProfile of {title}\n\n{summary}"))?;
            self.settings.line(to_json(title, summary))?;
        }
        notice.map_or(Ok(()), |notice| self.settings.note(notice))?;
        self.last_words.map_or(Ok(()), |text| self.settings.say(text))
    }

    fn traced<T>(&self, work: impl FnOnce() -> T) -> T {
        let _attachment = self.tracing.as_ref().map(|(trace, _)| profile::attach(trace.clone()));
        vtune::resume();
        let result = work();
        vtune::pause();
        result
    }
}

fn to_json(title: &str, summary: &Summary) -> Value {
    let threads = summary.threads().iter().map(|thread| {
        let seconds = |phase| thread.time(phase).as_secs_f64();
        json!({
            "name": thread.name(),
            "tasks": thread.tasks(),
            "taken_over": thread.share_taken_over(),
            "compute": seconds(Phase::Compute),
            "quantize": seconds(Phase::Quantize),
            "scheduling": thread.scheduling().as_secs_f64(),
            "wait": seconds(Phase::Wait),
            "pack": seconds(Phase::Pack),
            "idle": thread.idle().as_secs_f64(),
        })
    });
    let products = summary.products().iter().map(|kind| {
        let (product, report) = (kind.product(), kind.product().report());
        let what = json!({
            "label": product.label(),
            "format": product.format(),
            "m": product.m(),
            "n": product.n(),
            "k": product.k(),
            "kernel": report.kernel(),
            "threads_used": report.threads(),
        });
        merged(what, speed_to_json(kind.speed()))
    });
    json!({
        "profile": title,
        "span": summary.span().as_secs_f64(),
        "scheduling_per_task": summary.scheduling_per_task().as_secs_f64(),
        "scheduling_ratio": summary.scheduling_ratio(),
        "imbalance": summary.imbalance(),
        "dropped": summary.dropped(),
        "by_thread": threads.collect::<Value>(),
        "by_product": products.collect::<Value>(),
        "total": speed_to_json(summary.speed()),
    })
}

fn speed_to_json(speed: Speed) -> Value {
    json!({
        "calls": speed.calls(),
        "seconds": speed.time().as_secs_f64(),
        "gops": speed.gops(),
        "gb_per_s": speed.gb_per_s(),
        "ceiling_gops": speed.ceiling_gops(),
        "read_ceiling_gb_per_s": speed.ceiling_gb_per_s(),
    })
}
