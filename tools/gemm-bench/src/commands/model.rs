//! `model`: checks and times each distinct matrix shape of a model, and adds the times up.

use anyhow::{Context, Result, ensure};
use bench_kit::ceiling::ReadCeiling;
use bench_kit::data;
use bench_kit::kind::Kind;
use bench_kit::mixture::Tokens;
use bench_kit::table::{Table, duration};
use bench_kit::timing::{self, alternate, repeated};
use bench_kit::workload::Workload;
use qgemm::MatmulOptions;
use qgemm::unstable::COLD_BYTES;
use serde_json::json;

use crate::check::{check, sample_rows};
use crate::cli::Model;
use crate::forecast::{Forecast, Pass};
use crate::inventory::{Group, Inventory};
use crate::layers;
use crate::measure::{Measurement, measure};
use crate::profiler::Profiler;
use crate::roles::Role;
use crate::settings::{Settings, merged};

/// A matrix so small that this many copies stay in the cache takes no time worth measuring.
const MOST_COPIES: usize = 4096;

const SECONDS_EACH: f64 = 0.3;

const HEADINGS: [&str; 11] = [
    "first tensor",
    ">count",
    "format",
    ">M",
    ">N",
    ">K",
    "kernel",
    ">time",
    ">GOPS",
    ">GB/s",
    ">error",
];

pub fn model(settings: &Settings, profiler: &mut Profiler<'_>, arguments: &Model) -> Result<()> {
    let model = layers::open(&arguments.file, arguments.reading)?;
    profiler.protect(model.paths())?;
    let Inventory { groups, skipped, skipped_bytes, experts } =
        Inventory::of(&model).with_context(|| arguments.file.display().to_string())?;
    let active = arguments.active_experts.or(model.active_experts()).filter(|_| experts > 0);
    let fits = arguments.active_experts.is_none_or(|active| active <= experts);
    ensure!(fits, "--active-experts is more than the {experts} that the model has");
    let mut forecast = Forecast {
        other_bytes: skipped_bytes,
        experts: active.map(|active| [active.min(experts), experts]),
        passes: arguments.m.iter().map(|&tokens| Pass { tokens, ..Pass::default() }).collect(),
        ..Forecast::default()
    };
    let (table, mut lines) = (&mut Table::new(&HEADINGS), Vec::new());
    let progress = timing::progress(groups.len() * arguments.m.len());
    let read = (!groups.is_empty()).then(|| ReadCeiling::new(settings.threads)).transpose()?;
    for group @ Group { name, layer, .. } in &groups {
        let (source, count) = (layers::source(layer)?, group.count());
        let (format, n, k) = (source.kind, source.n, source.k);
        progress.set_message(name.to_owned());
        let workload =
            Workload::filling(COLD_BYTES.min(MOST_COPIES * source.bytes), source, &settings.gemm)?;
        forecast.run_bytes += count * source.bytes;
        forecast.packed_bytes += count * workload.weights().packed_bytes();
        for pass in &mut forecast.passes {
            let (m, x) = (pass.tokens, data::floats(pass.tokens, k, 2)?);
            let error = check(&settings.gemm, &workload, &x, &sample_rows(m))
                .with_context(|| format!("tensor {name}"))?;
            let result = measure(settings, &workload, &x, read.as_ref(), SECONDS_EACH)?;
            add_to_pass(settings, group, &workload, &result, forecast.experts, pass)?;
            let extra = json!({ "tensor": name, "count": count, "error": error });
            lines.push((m, source, result.report, merged(result.json(), extra)));
            let [gops, gb_per_s] = [result.gops, result.gb_per_s].map(|rate| format!("{rate:.1}"));
            let (kernel, time, error) =
                (result.report.kernel(), duration(result.seconds), format!("{error:.1e}"));
            table.push(&[
                &name, &count, &format, &m, &n, &k, &kernel, &time, &gops, &gb_per_s, &error,
            ]);
            progress.inc(1);
        }
    }
    drop((progress, read));
    let lacks_active = experts > 0 && active.is_none();
    if lacks_active {
        forecast.passes.clear();
    }
    if let Some((.., extra)) = lines.last_mut() {
        extra["model"] = forecast.json();
    }
    for (m, source, report, extra) in lines {
        settings.record(m, &source, report, extra)?;
    }
    if profiler.is_on() && !groups.is_empty() {
        replay(settings, profiler, &groups, &arguments.m)?;
    }

    settings.say(format_args!("{} on {}\n", arguments.file.display(), settings.machine()))?;
    if !groups.is_empty() {
        settings.say(table)?;
        settings.say("\nWeights come from memory. Sampled rows equal the scalar reference's. The error is against f64.")?;
    }
    for (reason, names) in skipped {
        settings.note(format_args!("\nNot run, because {reason}:\n  {}", names.join("\n  ")))?;
    }
    if groups.is_empty() {
        let formats: Vec<String> = Kind::usual().iter().map(Kind::to_string).collect();
        return settings.note(format_args!(
            "\nNothing was checked. qgemm runs, for example, {}.",
            formats.join(", ")
        ));
    }
    if let vectors @ 1.. = model.vectors().count() {
        settings.say(format_args!("Vectors, such as norms, need no product: {vectors}."))?;
    }
    if lacks_active {
        settings.note(
            "\nFor tokens a second, say how many experts a token goes to, with --active-experts.",
        )?;
    }
    // It is the answer, so it comes after any profile.
    profiler.end_with(format!("\n{forecast}"));
    Ok(())
}

/// Adds the matrices of a `group`, of which a dense one has this `result`, each as its role has it.
fn add_to_pass(
    settings: &Settings,
    group: &Group<'_>,
    workload: &Workload<'_>,
    result: &Measurement,
    experts: Option<[usize; 2]>,
    pass: &mut Pass,
) -> Result<()> {
    let (tokens, source) = (pass.tokens, &workload.source);
    let reading =
        result.read_ceiling_gb_per_s.map_or(0.0, |rate| 1e-9 * source.bytes as f64 / rate);
    let mut add = |calls: f64, seconds: f64, matrices: usize| {
        pass.seconds += calls * seconds;
        pass.reading_seconds += calls * matrices as f64 * reading;
    };
    add(group.count_of(Role::Dense) as f64, result.seconds, 1);
    if let count @ 1.. = group.count_of(Role::Output) {
        let last = data::floats(1, source.k, 2)?;
        let alone =
            || measure(settings, workload, &last, None, SECONDS_EACH).map(|alone| alone.seconds);
        add(count as f64, if tokens == 1 { result.seconds } else { alone()? }, 1);
    }
    if let (count @ 1.., Some([active, all])) = (group.count_of(Role::Expert), experts) {
        // One token may take its experts from all the copies, which keeps each out of the cache.
        let layer = if tokens == 1 { workload.copies().clamp(all, 8 * all) } else { all };
        let stacks = workload.copies().div_ceil(layer);
        let copies: Vec<_> = workload.turns().take(layer * stacks).collect();
        let mut routed = Tokens::new(tokens, [active, layer], [source.n, source.k])?;
        let (busy, mut layers) = (routed.busy_experts(), copies.chunks(layer).cycle());
        let mut run =
            || routed.run(&settings.gemm, layers.next().unwrap_or_default(), MatmulOptions::new());
        run()?;
        let call = repeated(|| _ = run().expect("the same mixture has just succeeded"));
        add(count as f64 / all as f64, alternate(&mut [call], SECONDS_EACH)[0], busy);
    }
    Ok(())
}

/// Runs each shape as many times as the model has it, so that it takes its true share of a pass.
/// Together they have enough copies to come from memory.
fn replay(
    settings: &Settings,
    profiler: &mut Profiler<'_>,
    groups: &[Group<'_>],
    heights: &[usize],
) -> Result<()> {
    let bytes = |group: &Group<'_>| (group.count() * group.layer.stored_bytes()) as f64;
    let (all_bytes, mut workloads) = (groups.iter().map(bytes).sum::<f64>(), Vec::new());
    for group in groups {
        let (source, share) = (layers::source(&group.layer)?, bytes(group) / all_bytes);
        profiler.show_packing(&source)?;
        workloads.push(Workload::filling(
            ((share * COLD_BYTES as f64) as usize).min(MOST_COPIES * source.bytes),
            source,
            &settings.gemm,
        )?);
    }
    let widest = workloads.iter().map(|workload| workload.source.k).max().unwrap_or(0);
    let products = groups.iter().map(Group::count).sum();
    for &m in heights {
        let (x, mut callers) = (data::floats(m, widest, 2)?, Vec::new());
        for (group, workload) in groups.iter().zip(&workloads) {
            let x = &x[..m * workload.source.k];
            callers.push((group.count(), workload.caller(&settings.gemm, x, m, &group.name)?));
        }
        profiler.replay(format_args!("all matrices at M = {m}"), products, || {
            for (count, product) in &mut callers {
                (0..*count).for_each(|_| product());
            }
        })?;
    }
    Ok(())
}
