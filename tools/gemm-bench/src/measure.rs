//! Times a product beside the ceilings, and reports it.

use anyhow::Result;
use bench_kit::ceiling::{Int8Ceiling, ReadCeiling};
use bench_kit::table::{Table, duration, percent};
use bench_kit::timing::alternate;
use bench_kit::workload::Workload;
use qgemm::{Precision, Report};
use serde_json::{Value, json};

use crate::settings::Settings;

pub struct Measurement {
    pub report: Report,
    pub m: usize,
    pub seconds: f64,
    pub gops: f64,
    /// Of source weights.
    pub gb_per_s: f64,
    int8_ceiling_gops: Option<f64>,
    read_ceiling_gb_per_s: Option<f64>,
}

/// Times the product of `x` for about `seconds`. A cold workload comes with its ceiling, `read`.
pub fn measure(
    settings: &Settings,
    workload: &Workload<'_>,
    x: &[f32],
    read: Option<&ReadCeiling>,
    seconds: f64,
) -> Result<Measurement> {
    let weights = workload.weights();
    let m = x.len() / weights.k();
    let report = settings.gemm.plan(m, weights)?;
    let int8 = Int8Ceiling::new(report.backend(), report.threads())
        .filter(|_| report.precision() == Precision::Int8);
    let has_int8 = int8.is_some();

    let mut contenders = vec![workload.contender(&settings.gemm, x, m)?];
    contenders.extend(int8.map(Int8Ceiling::contender));
    contenders.extend(read.map(ReadCeiling::contender));
    let medians = alternate(&mut contenders, seconds);
    let (seconds, billions) = (medians[0], |seconds_each: f64| 1e-9 / seconds_each);
    Ok(Measurement {
        report,
        m,
        seconds,
        gops: 2.0 * m as f64 * weights.n() as f64 * weights.k() as f64 * billions(seconds),
        gb_per_s: workload.blocks.len() as f64 * billions(seconds),
        int8_ceiling_gops: has_int8.then(|| billions(medians[1])),
        read_ceiling_gb_per_s: read.map(|_| billions(medians[medians.len() - 1])),
    })
}

impl Measurement {
    pub fn json(&self) -> Value {
        json!({
            "seconds": self.seconds,
            "gops": self.gops,
            "gb_per_s": self.gb_per_s,
            "cold": self.read_ceiling_gb_per_s.is_some(),
            "int8_ceiling_gops": self.int8_ceiling_gops,
            "read_ceiling_gb_per_s": self.read_ceiling_gb_per_s,
        })
    }

    /// The table that [`add_to`](Self::add_to) fills.
    pub fn table() -> Table {
        Table::new(&[
            "format",
            ">M",
            ">N",
            ">K",
            "weights",
            "kernel",
            ">threads",
            ">time",
            ">GOPS",
            ">of int8 ceiling",
            ">GB/s",
            ">of read ceiling",
        ])
    }

    pub fn add_to(&self, table: &mut Table, workload: &Workload<'_>) {
        let weights = workload.weights();
        let share = |value: f64, ceiling: Option<f64>, digits: usize| match ceiling {
            Some(ceiling) => format!("{} of {ceiling:.digits$}", percent(Some(value / ceiling))),
            None => percent(None),
        };
        table.push(&[
            &weights.format(),
            &self.m,
            &weights.n(),
            &weights.k(),
            &if self.read_ceiling_gb_per_s.is_some() { "cold" } else { "warm" },
            &self.report.kernel(),
            &self.report.threads(),
            &duration(self.seconds),
            &format_args!("{:.1}", self.gops),
            &share(self.gops, self.int8_ceiling_gops, 0),
            &format_args!("{:.1}", self.gb_per_s),
            &share(self.gb_per_s, self.read_ceiling_gb_per_s, 1),
        ]);
    }
}
