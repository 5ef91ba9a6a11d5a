//! The options of every command, and the two forms of output.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stderr, stdout};

use anyhow::Result;
use bench_kit::source::Source;
use qgemm::{Executor, Gemm, GemmBuilder, Precision, RayonExecutor, Report};
use serde_json::{Value, json};

use crate::cli::Options;

const EMULATION: &str =
    "\nAMX and AVX-512 are EMULATED: results count, and timings are meaningless.";

pub struct Settings {
    pub options: Options,
    pub threads: usize,
    pub gemm: Gemm,
    builder: GemmBuilder,
    /// Whether the command has a file to write at its end, and so goes on when nobody reads it.
    has_trace: bool,
}

impl Settings {
    pub fn new(options: Options, has_trace: bool) -> Result<Self> {
        let threads = options.threads.unwrap_or_else(|| RayonExecutor::new().workers());
        let mut builder = bench_kit::on_threads(threads)?;
        if let Some(backend) = options.backend {
            builder = builder.backend(backend);
        }
        let gemm =
            options.precision.into_iter().fold(builder.clone(), GemmBuilder::precision).build()?;
        Ok(Self { options, threads, gemm, builder, has_trace })
    }

    /// These settings in another precision, on the same threads.
    pub fn in_precision(&self, precision: Precision) -> Result<Self> {
        let options = Options { precision: Some(precision), ..self.options };
        let (builder, gemm) =
            (self.builder.clone(), self.builder.clone().precision(precision).build()?);
        Ok(Self { options, gemm, builder, ..*self })
    }

    fn print(&self, mut out: impl Write, text: impl Display) -> Result<()> {
        match writeln!(out, "{text}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe && self.has_trace => Ok(()),
            written => Ok(written?),
        }
    }

    /// The CPU and the thread count, for the head of a report.
    pub fn machine(&self) -> String {
        let plural = if self.threads == 1 { "" } else { "s" };
        let emulation = if self.options.emulate_amx { EMULATION } else { "" };
        format!("{}, {} thread{plural}{emulation}", bench_kit::cpu_name(), self.threads)
    }

    /// Prints text, unless JSON was asked for.
    pub fn say(&self, text: impl Display) -> Result<()> {
        if !self.options.json {
            self.print(stdout(), text)?;
        }
        Ok(())
    }

    /// Prints text that a reader of JSON must not miss. They get it on standard error.
    pub fn note(&self, text: impl Display) -> Result<()> {
        if self.options.json { self.print(stderr(), text) } else { self.say(text) }
    }

    /// Prints a product's line with the fields of `extra` added, if JSON was asked for.
    pub fn record(
        &self,
        m: usize,
        source: &Source<'_>,
        report: Report,
        extra: Value,
    ) -> Result<()> {
        let shape =
            json!({ "format": source.kind.to_string(), "m": m, "n": source.n, "k": source.k });
        self.line(merged(merged(shape, self.what_ran(report)), extra))
    }

    pub fn what_ran(&self, report: Report) -> Value {
        json!({
            "threads": self.threads,
            "threads_used": report.threads(),
            "precision": report.precision().to_string(),
            "kernel": report.kernel(),
            "emulated": self.options.emulate_amx,
        })
    }

    /// Prints a line of JSON, if that was asked for.
    pub fn line(&self, line: Value) -> Result<()> {
        if self.options.json {
            self.print(stdout(), line)?;
        }
        Ok(())
    }
}

/// The fields of two JSON objects.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}
