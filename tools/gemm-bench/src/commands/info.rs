//! `info`: features, kernels, and the reasons for the choice.

use anyhow::Result;
use bench_kit::data::Sample;
use bench_kit::table::Table;
use qgemm::{Format, PackedWeights, unstable};
use serde_json::{Map, json};

use crate::settings::Settings;

/// The size of the matrix whose kernels are shown. The choice does not depend on it.
const SIDE: usize = 256;

pub fn info(settings: &Settings) -> Result<()> {
    let features = unstable::features().names();
    settings.say(format_args!("CPU: {}\nFeatures: {}", settings.machine(), features.join(" ")))?;
    say_choice(settings)?;

    let mut chosen = Table::new(&["format", "decode (M = 1)", "prefill (M = 512)", "precision"]);
    for kind in super::verify::kinds() {
        let sample = Sample::new(kind, SIDE, SIDE)?;
        let (source, weights) = (sample.source()?, sample.source()?.pack()?);
        let passed_over: Map<_, _> = (settings.gemm.passed_over(512, &weights)?.iter())
            .map(|other| (other.backend().to_string(), other.to_string().into()))
            .collect();
        let cpu = bench_kit::cpu_name();
        let extra = json!({ "cpu": cpu, "features": features, "passed_over": passed_over });
        let (decode, prefill) =
            (settings.gemm.plan(1, &weights)?, settings.gemm.plan(512, &weights)?);
        settings.record(1, &source, decode, extra.clone())?;
        settings.record(512, &source, prefill, extra)?;
        chosen.push(&[&kind, &decode.kernel(), &prefill.kernel(), &prefill.precision()]);
    }

    let mut all = Table::new(&["kernel", "precision", ">tile", ">up to M", "but not", "runs here"]);
    for kernel in unstable::kernels().filter(|kernel| kernel.is_selectable()) {
        let (rows, columns) = kernel.tile();
        let skipped: Vec<_> = kernel.skipped_rows().iter().map(usize::to_string).collect();
        all.push(&[
            &kernel.name(),
            &kernel.precision(),
            &format_args!("{rows} × {columns}"),
            &kernel.max_rows().map_or("any".into(), |most| most.to_string()),
            &skipped.join(" "),
            &if kernel.runs_here() { "yes" } else { "no" },
        ]);
    }
    settings.say(format_args!("\n{chosen}\n\n{all}"))
}

/// Names the back end that Q4_0 runs on, and those passed over.
pub fn say_choice(settings: &Settings) -> Result<()> {
    let empty = PackedWeights::from_blocks(Format::Q4_0, &[], 0, 0)?;
    settings.say(format_args!("Back end: {}", settings.gemm.plan(512, &empty)?.backend()))?;
    for other in settings.gemm.passed_over(512, &empty)? {
        settings.say(format_args!("  not {}: {other}", other.backend()))?;
    }
    Ok(())
}
