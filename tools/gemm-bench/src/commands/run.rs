//! `run`: times products of random matrices.

use anyhow::Result;
use bench_kit::ceiling::ReadCeiling;
use bench_kit::data::{self, Sample};
use bench_kit::kind::Kind;
use bench_kit::table::percent;
use bench_kit::timing;
use bench_kit::workload::Workload;
use qgemm::Precision;
use qgemm::unstable::COLD_BYTES;
use serde_json::json;

use crate::check::{check, sample_rows};
use crate::cli::Run;
use crate::measure::{Call, Measurement};
use crate::profiler::Profiler;
use crate::settings::{Settings, merged};

const SECONDS_EACH: f64 = 1.0;

pub fn run(settings: &Settings, profiler: &mut Profiler<'_>, arguments: &Run) -> Result<()> {
    let mut shapes = Vec::new();
    for kind in arguments.kinds.kinds()? {
        for (&n, &k) in arguments.n.iter().flat_map(|n| arguments.k.iter().map(move |k| (n, k))) {
            if let Kind::Blocks(format) = kind {
                format.byte_len(n, k)?;
            }
            shapes.push((kind, n, k));
        }
    }
    let precisions = match settings.options.precision {
        None if arguments.errors => Precision::ALL,
        chosen => &[chosen.unwrap_or_default()],
    };
    let in_precision = |&precision| settings.in_precision(precision);
    let variants = precisions.iter().map(in_precision).collect::<Result<Vec<_>>>()?;
    let read = arguments.cold.then(|| ReadCeiling::new(settings.threads)).transpose()?;
    let mut table = Measurement::table(arguments.errors);
    let mut packing = String::new();
    let progress = timing::progress(shapes.len() * arguments.m.len());
    for (format, n, k) in shapes {
        let sample = Sample::new(format, n, k)?;
        let bytes = if arguments.cold { COLD_BYTES } else { 0 };
        let packed = Workload::filling(bytes, sample.source()?, &settings.gemm)?;
        let copies = arguments.borrowed.then(|| sample.codes.repeat(packed.copies()));
        let borrow = |copies| Workload::borrowing(packed.source, Some(copies));
        let borrowed = copies.as_deref().map(borrow).transpose()?;
        let workload = borrowed.as_ref().unwrap_or(&packed);
        profiler.show_packing(&packed.source)?;
        let size = packed.weights().packed_bytes() as f64 / packed.source.bytes as f64;
        let speed = packed.pack_gb_per_s;
        packing +=
            &format!("\nPacked {format} {n} × {k} at {speed:.1} GB/s, to {size:.3}× its source.");
        for &m in &arguments.m {
            progress.set_message(format!("{format} {m} × {n} × {k}"));
            let x = data::floats(m, k, 2)?;
            let mut ran = Vec::new();
            for variant in &variants {
                // One precision may run in the place of another.
                let precision = variant.gemm.plan(m, workload.weights())?.precision();
                if ran.contains(&precision) {
                    continue;
                }
                ran.push(precision);
                let error =
                    arguments.errors.then(|| check(&variant.gemm, workload, &x, &sample_rows(m)));
                let error = error.transpose()?;
                let rival = borrowed.as_ref().map(|_| packed.contender(&variant.gemm, &x, m));
                let call =
                    Call { rival: rival.transpose()?, ..Call::product(variant, workload, &x)? };
                let result = call.time(variant, read.as_ref(), SECONDS_EACH)?;
                let mut extra = merged(result.json(), json!({ "error": error }));
                if let Some(seconds) = result.rival_seconds {
                    extra = merged(extra, json!({ "borrowed": true, "packed_seconds": seconds }));
                    let share = percent(Some(seconds / result.seconds));
                    packing += &format!("\nBorrowed, M = {m} runs at {share} of the packed speed.");
                }
                progress.suspend(|| settings.record(m, &workload.source, result.report, extra))?;
                result.add_to(&mut table, workload, error);
                profiler.replay_product(variant, workload, &x)?;
            }
            progress.inc(1);
        }
    }
    drop(progress);
    settings.say(format_args!("{}\n\n{table}\n{packing}", settings.machine()))
}
