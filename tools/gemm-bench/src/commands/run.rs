//! `run`: times products of random matrices.

use anyhow::Result;
use bench_kit::ceiling::ReadCeiling;
use bench_kit::workload::Workload;
use bench_kit::{data, timing};

use crate::cli::Run;
use crate::measure::{Measurement, measure};
use crate::settings::Settings;

const SECONDS_EACH: f64 = 1.0;

pub fn run(settings: &Settings, arguments: &Run) -> Result<()> {
    let mut shapes = Vec::new();
    for &format in &arguments.format {
        for (&n, &k) in arguments.n.iter().flat_map(|n| arguments.k.iter().map(move |k| (n, k))) {
            format.byte_len(n, k)?;
            shapes.push((format, n, k));
        }
    }
    let read = arguments.cold.then(|| ReadCeiling::new(settings.threads)).transpose()?;
    let mut table = Measurement::table();
    let mut packing = String::new();
    let progress = timing::progress(shapes.len() * arguments.m.len());
    for (format, n, k) in shapes {
        let blocks = data::blocks(format, n, k)?;
        let workload = Workload::new(format, &blocks, n, k, arguments.cold)?;
        let size = workload.weights().packed_bytes() as f64 / blocks.len() as f64;
        let speed = workload.pack_gb_per_s;
        packing +=
            &format!("\nPacked {format} {n} × {k} at {speed:.1} GB/s, to {size:.3}× its source.");
        for &m in &arguments.m {
            progress.set_message(format!("{format} {m} × {n} × {k}"));
            let x = data::floats(m, k, 2)?;
            let result = measure(settings, &workload, &x, read.as_ref(), SECONDS_EACH)?;
            progress
                .suspend(|| settings.record(m, workload.weights(), result.report, result.json()))?;
            result.add_to(&mut table, &workload);
            progress.inc(1);
        }
    }
    drop(progress);
    settings.say(format_args!("{}\n\n{table}\n{packing}", settings.machine()))
}
