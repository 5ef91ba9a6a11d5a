//! What runs with no command.

use anyhow::Result;
use bench_kit::ceiling::ReadCeiling;
use bench_kit::data::{self, Sample};
use bench_kit::kind::Kind;
use bench_kit::timing;
use bench_kit::workload::Workload;
use qgemm::{Backend, Format};

use crate::check::{check, sample_rows};
use crate::measure::{Measurement, measure};
use crate::profiler::Profiler;
use crate::settings::Settings;

const N: usize = 4096;
const K: usize = 4096;
const SECONDS_EACH: f64 = 0.3;

pub fn demo(settings: &Settings, profiler: &mut Profiler<'_>) -> Result<()> {
    settings.say(format_args!("qgemm on {}", settings.machine()))?;
    super::info::say_choice(settings)?;

    let sample = Sample::new(Kind::Blocks(Format::Q4_0), N, K)?;
    let workload = Workload::new(sample.source()?, false)?;
    // The scalar back end and the emulator would need minutes for a long prompt.
    let is_scalar = settings.gemm.plan(1, workload.weights())?.backend() == Backend::Scalar;
    let prompt = if is_scalar {
        4
    } else if settings.options.emulate_amx {
        16
    } else {
        512
    };
    let x = data::floats(prompt, K, 2)?;
    let error = check(&settings.gemm, &workload, &x, &sample_rows(prompt))?;
    settings.say(format_args!(
        "Checked: rows of a {prompt} × {N} × {K} q4_0 product agree with the scalar reference, \
         and have an RMS error of {:.2}% against f64.\n",
        error * 100.0
    ))?;

    let read = ReadCeiling::new(settings.threads)?;
    let mut cases = vec![(Kind::Blocks(Format::Q4_0), 1)];
    cases.extend(Kind::usual().into_iter().map(|kind| (kind, prompt)));
    let (mut table, progress) = (Measurement::table(false), timing::progress(cases.len()));
    for (kind, m) in cases {
        let (sample, cold) = (Sample::new(kind, N, K)?, m == 1);
        let workload = Workload::new(sample.source()?, cold)?;
        let result =
            measure(settings, &workload, &x[..m * K], cold.then_some(&read), SECONDS_EACH)?;
        progress.suspend(|| settings.record(m, &workload.source, result.report, result.json()))?;
        result.add_to(&mut table, &workload, None);
        if matches!(kind, Kind::Blocks(Format::Q4_0)) {
            profiler.show_packing(&workload.source)?;
            profiler.replay_product(settings, &workload, &x[..m * K])?;
        }
        progress.inc(1);
    }
    drop(progress);
    settings.say(table)?;
    settings.say(
        "\nDecoding (M = 1) is bound by memory, and prefill by arithmetic. Both ceilings were \
         measured in this run.\nFor more, add `--help`: with cargo, `cargo run --release -- --help`.",
    )
}
