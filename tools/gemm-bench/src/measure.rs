//! Times a call beside the ceilings, and reports it.

use anyhow::Result;
use bench_kit::ceiling::{self, ReadCeiling};
use bench_kit::table::{Table, duration, percent};
use bench_kit::timing::{Contender, alternate};
use bench_kit::workload::Workload;
use qgemm::Report;
use serde_json::{Value, json};

use crate::settings::Settings;

pub struct Measurement {
    pub report: Report,
    pub m: usize,
    pub seconds: f64,
    pub gops: f64,
    /// Of source weights, or of a cache.
    pub gb_per_s: f64,
    ceiling_gops: Option<f64>,
    pub read_ceiling_gb_per_s: Option<f64>,
    /// Of what it was timed beside.
    pub rival_seconds: Option<f64>,
}

/// One call that is to be timed.
pub struct Call<'a> {
    pub contender: Contender<'a>,
    pub rival: Option<Contender<'a>>,
    pub report: Report,
    /// A call that has the ceiling's instructions.
    pub like: Report,
    pub m: usize,
    pub operations: f64,
    pub bytes: usize,
}

/// Times the product of `x` for about `seconds`. A cold workload comes with its ceiling, `read`.
pub fn measure(
    settings: &Settings,
    workload: &Workload<'_>,
    x: &[f32],
    read: Option<&ReadCeiling>,
    seconds: f64,
) -> Result<Measurement> {
    Call::product(settings, workload, x)?.time(settings, read, seconds)
}

impl<'a> Call<'a> {
    pub fn product(
        settings: &'a Settings,
        workload: &'a Workload<'_>,
        x: &'a [f32],
    ) -> Result<Self> {
        let (weights, bytes) = (workload.weights(), workload.source.bytes);
        let m = x.len() / weights.k();
        let (report, contender) =
            (settings.gemm.plan(m, weights)?, workload.contender(&settings.gemm, x, m)?);
        let operations = 2.0 * m as f64 * weights.n() as f64 * weights.k() as f64;
        Ok(Self { contender, rival: None, report, like: report, m, operations, bytes })
    }

    pub fn time(
        self,
        settings: &Settings,
        read: Option<&'a ReadCeiling>,
        seconds: f64,
    ) -> Result<Measurement> {
        let Self { contender, rival, report, like, m, operations, bytes } = self;
        let ceiling =
            ceiling::arithmetic(like, report.threads())?.filter(|_| !settings.options.emulate_amx);
        let (has_ceiling, has_rival) = (ceiling.is_some(), rival.is_some());

        let mut contenders = vec![contender];
        contenders.extend(ceiling);
        contenders.extend(rival);
        contenders.extend(read.map(ReadCeiling::contender));
        let medians = alternate(&mut contenders, seconds);
        let (seconds, billions) = (medians[0], |seconds_each: f64| 1e-9 / seconds_each);
        Ok(Measurement {
            report,
            m,
            seconds,
            gops: operations * billions(seconds),
            gb_per_s: bytes as f64 * billions(seconds),
            ceiling_gops: has_ceiling.then(|| billions(medians[1])),
            rival_seconds: has_rival.then(|| medians[1 + usize::from(has_ceiling)]),
            read_ceiling_gb_per_s: read.map(|_| billions(medians[medians.len() - 1])),
        })
    }
}

impl Measurement {
    pub fn json(&self) -> Value {
        json!({
            "seconds": self.seconds,
            "gops": self.gops,
            "gb_per_s": self.gb_per_s,
            "cold": self.read_ceiling_gb_per_s.is_some(),
            "ceiling_gops": self.ceiling_gops,
            "read_ceiling_gb_per_s": self.read_ceiling_gb_per_s,
        })
    }

    /// The headings of [`cells`](Self::cells).
    pub const HEADINGS: [&str; 7] =
        ["kernel", ">threads", ">time", ">GOPS", ">of ceiling", ">GB/s", ">of read ceiling"];

    pub fn cells(&self) -> [String; 7] {
        [
            self.report.kernel().into(),
            self.report.threads().to_string(),
            duration(self.seconds),
            format!("{:.1}", self.gops),
            share_of(self.gops, self.ceiling_gops, 0),
            format!("{:.1}", self.gb_per_s),
            share_of(self.gb_per_s, self.read_ceiling_gb_per_s, 1),
        ]
    }

    /// The table that [`add_to`](Self::add_to) fills.
    pub fn table(has_errors: bool) -> Table {
        let mut headings = vec!["format", ">M", ">N", ">K", "weights"];
        headings.extend(Self::HEADINGS);
        if has_errors {
            headings.extend(["precision", ">error"]);
        }
        Table::new(&headings)
    }

    pub fn add_to(&self, table: &mut Table, workload: &Workload<'_>, error: Option<f64>) {
        let weights = workload.weights();
        let mut cells = vec![
            workload.source.kind.to_string(),
            self.m.to_string(),
            weights.n().to_string(),
            weights.k().to_string(),
            if self.read_ceiling_gb_per_s.is_some() { "cold" } else { "warm" }.into(),
        ];
        cells.extend(self.cells());
        if let Some(error) = error {
            cells.extend([self.report.precision().to_string(), format!("{error:.1e}")]);
        }
        table.push(&cells.iter().map(|cell| cell as _).collect::<Vec<_>>());
    }
}

/// A rate as a share of its ceiling, which is shown with so many digits after the point.
fn share_of(rate: f64, ceiling: Option<f64>, digits: usize) -> String {
    match ceiling {
        Some(ceiling) => format!("{} of {ceiling:.digits$}", percent(Some(rate / ceiling))),
        None => percent(None),
    }
}
