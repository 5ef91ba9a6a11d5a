//! `model`: checks and times each distinct matrix shape of a model.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use bench_kit::kind::Kind;
use bench_kit::table::{Table, duration};
use bench_kit::workload::Workload;
use bench_kit::{data, timing};
use qgemm_models::{ErrorKind, Layer};
use serde_json::json;

use crate::check::{check, sample_rows};
use crate::cli::Model;
use crate::layers::{self, printable};
use crate::measure::measure;
use crate::profiler::Profiler;
use crate::settings::{Settings, merged};

const SECONDS_EACH: f64 = 0.3;

/// Twice the largest vocabulary in use. It keeps X and Y within 1 GiB at M = 512.
const MAX_N_PLUS_K: usize = 1 << 19;

/// The matrices of one format and shape. The first stands for them all.
struct Group<'a> {
    name: String,
    layer: Layer<'a>,
    count: usize,
}

pub fn model(settings: &Settings, profiler: &mut Profiler<'_>, arguments: &Model) -> Result<()> {
    let model = layers::open(&arguments.file, arguments.reading)?;
    profiler.protect(model.paths())?;
    let (groups, skipped) = sort(&model).with_context(|| arguments.file.display().to_string())?;

    let mut table = Table::new(&[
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
    ]);
    let progress = timing::progress(groups.len() * arguments.m.len());
    for Group { name, layer, count } in &groups {
        let source = &layers::source(layer)?;
        let (format, n, k) = (source.kind, source.n, source.k);
        progress.set_message(name.to_owned());
        let workload = Workload::new(*source, false)?;
        for &m in &arguments.m {
            let x = data::floats(m, k, 2)?;
            let error = check(&settings.gemm, &workload, &x, &sample_rows(m))
                .with_context(|| format!("tensor {name}"))?;
            let result = measure(settings, &workload, &x, None, SECONDS_EACH)?;
            let extra =
                merged(result.json(), json!({ "tensor": name, "count": count, "error": error }));
            progress.suspend(|| settings.record(m, source, result.report, extra))?;
            table.push(&[
                &name,
                &count,
                &format,
                &m,
                &n,
                &k,
                &result.report.kernel(),
                &duration(result.seconds),
                &format_args!("{:.1}", result.gops),
                &format_args!("{:.1}", result.gb_per_s),
                &format_args!("{error:.1e}"),
            ]);
            progress.inc(1);
        }
    }
    drop(progress);
    if profiler.is_on() && !groups.is_empty() {
        replay(settings, profiler, &groups, &arguments.m)?;
    }

    settings.say(format_args!("{} on {}\n", arguments.file.display(), settings.machine()))?;
    if !groups.is_empty() {
        settings.say(table)?;
        settings.say("\nSampled rows equal the scalar reference's. The error is against f64.")?;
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
    match model.vectors().count() {
        0 => Ok(()),
        vectors => {
            settings.say(format_args!("Vectors, such as norms, need no product: {vectors}."))
        }
    }
}

/// Runs each shape as many times as the model has it, so that it takes its true share of a pass.
fn replay(
    settings: &Settings,
    profiler: &mut Profiler<'_>,
    groups: &[Group<'_>],
    heights: &[usize],
) -> Result<()> {
    let mut workloads = Vec::new();
    for group in groups {
        let source = layers::source(&group.layer)?;
        profiler.show_packing(&source)?;
        workloads.push(Workload::new(source, false)?);
    }
    let widest = workloads.iter().map(|workload| workload.source.k).max().unwrap_or(0);
    let products = groups.iter().map(|group| group.count).sum();
    for &m in heights {
        let (x, mut callers) = (data::floats(m, widest, 2)?, Vec::new());
        for (Group { name, count, .. }, workload) in groups.iter().zip(&workloads) {
            let x = &x[..m * workload.source.k];
            callers.push((*count, workload.caller(&settings.gemm, x, m, name)?));
        }
        profiler.replay(format_args!("all matrices at M = {m}"), products, || {
            for (count, product) in &mut callers {
                (0..*count).for_each(|_| product());
            }
        })?;
    }
    Ok(())
}

/// The names of the matrices that are not run, under each reason.
type Skipped = BTreeMap<String, Vec<String>>;

/// Groups the matrices that can be run, and lists the others. A damaged one is an error, and so
/// is a quantized checkpoint that has nothing to run but its dense matrices.
fn sort(model: &qgemm_models::Model) -> Result<(Vec<Group<'_>>, Skipped)> {
    let (mut groups, mut places, mut skipped) = (Vec::new(), HashMap::new(), Skipped::new());
    let mut first_skipped_layer = None;
    for layer in model.layers() {
        let count = layer.experts().unwrap_or(1);
        let layer = if count > 1 { layer.expert(0) } else { layer };
        // A factor changes no timing. Where it cannot be split off, reading the layer says why.
        let layer = layer.clone().split_factor().map_or(layer, |(split, _)| split);
        let name = printable(&layer.name());
        match shape_of(&layer)? {
            Ok(shape) => {
                let place = *places.entry(shape).or_insert_with(|| {
                    groups.push(Group { name, layer, count: 0 });
                    groups.len() - 1
                });
                groups[place].count += count;
            }
            Err(reason) => {
                if layer.has_parts() {
                    first_skipped_layer.get_or_insert_with(|| format!("layer {name}: {reason}"));
                }
                skipped.entry(reason).or_default().push(name);
            }
        }
    }
    match first_skipped_layer {
        Some(refusal) if !groups.iter().any(|group| group.layer.has_parts()) => bail!(refusal),
        _ => Ok((groups, skipped)),
    }
}

/// Its format, N and K, or why it is not run though it may be sound.
fn shape_of(layer: &Layer<'_>) -> Result<Result<(String, usize, usize), String>> {
    match layers::source(layer) {
        Ok(source) if source.n + source.k > MAX_N_PLUS_K => {
            Ok(Err(format!("N + K is over the limit of {MAX_N_PLUS_K}")))
        }
        Ok(source) => Ok(Ok((source.kind.to_string(), source.n, source.k))),
        Err(error) => match error.downcast_ref::<qgemm_models::Error>() {
            Some(lack) if lack.kind() == ErrorKind::Unsupported => Ok(Err(lack.reason().into())),
            _ => Err(error),
        },
    }
}
