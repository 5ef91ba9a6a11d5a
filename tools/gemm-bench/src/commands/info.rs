//! `info`: the CPU, the back end and the reasons for it, and the kernels if they are asked for.

use anyhow::{Context, Result};
use bench_kit::data::Sample;
use bench_kit::table::Table;
use qgemm::{Format, PackedWeights, unstable};
use serde_json::{Map, json};

use crate::settings::Settings;

/// The size of the matrix whose kernels are shown. The choice does not depend on it.
const SIDE: usize = 256;

pub fn info(settings: &Settings, lists_kernels: bool) -> Result<()> {
    let features = unstable::features().names();
    let tuning = format!("{:?}", unstable::tuning());
    settings.say(format_args!("CPU: {}\nFeatures: {}", settings.machine(), features.join(" ")))?;
    settings.say(format_args!("Tuning: {tuning}"))?;
    say_choice(settings)?;

    let mut chosen = Table::new(&["format", "decode (M = 1)", "prefill (M = 512)", "precision"]);
    let mut examples = Vec::new();
    for kind in super::verify::kinds() {
        let sample = Sample::new(kind, SIDE, SIDE)?;
        let (source, weights) = (sample.source()?, sample.source()?.pack()?);
        let passed_over: Map<_, _> = (settings.gemm.passed_over(512, &weights)?.iter())
            .map(|other| (other.backend().to_string(), other.to_string().into()))
            .collect();
        let cpu = bench_kit::cpu_name();
        let extra = json!({ "cpu": cpu, "features": features, "tuning": tuning, "passed_over": passed_over });
        let (decode, prefill) =
            (settings.gemm.plan(1, &weights)?, settings.gemm.plan(512, &weights)?);
        settings.record(1, &source, decode, extra.clone())?;
        settings.record(512, &source, prefill, extra)?;
        chosen.push(&[&kind, &decode.kernel(), &prefill.kernel(), &prefill.precision()]);
        examples.push(weights);
    }
    if !lists_kernels {
        return settings.say(format_args!("`info --kernels` lists the kernels."));
    }

    let mut all = Table::new(&["kernel", "precision", ">tile", ">M", "but not", "runs here"]);
    for kernel in unstable::kernels().filter(|kernel| kernel.is_selectable()) {
        let (rows, columns) = kernel.tile();
        let example = examples.iter().find(|weights| kernel.takes(weights));
        let (heights, skipped) = kernel.rows(example.context("a kernel has no kind of weights")?);
        let heights = match heights.into_inner() {
            (least, most) if least > most => "none".into(),
            (least, usize::MAX) => format!("from {}", least.max(1)),
            (least, most) => format!("{} to {most}", least.max(1)),
        };
        let skipped: Vec<_> = skipped.iter().map(usize::to_string).collect();
        all.push(&[
            &kernel.name(),
            &kernel.precision(),
            &format_args!("{rows} × {columns}"),
            &heights,
            &skipped.join(" "),
            &if kernel.runs_here() { "yes" } else { "no" },
        ]);
    }
    settings.say(format_args!("\n{chosen}\n\nThe first of these that fits is chosen.\n\n{all}"))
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
