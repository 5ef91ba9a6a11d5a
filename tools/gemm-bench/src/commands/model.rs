//! `model`: checks and times each distinct matrix shape of a model.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use bench_kit::kind::Kind;
use bench_kit::source::Source;
use bench_kit::table::{Table, duration};
use bench_kit::workload::Workload;
use bench_kit::{data, timing};
use serde_json::json;

use crate::check::{check, sample_rows};
use crate::cli::Model;
use crate::measure::measure;
use crate::model_file::{Contents, ModelFile, Unsupported};
use crate::profiler::Profiler;
use crate::settings::{Settings, merged};

const SECONDS_EACH: f64 = 0.3;

/// Twice the largest vocabulary in use. It keeps X and Y within 1 GiB at M = 512.
const MAX_N_PLUS_K: usize = 1 << 19;

/// The matrices of one format and shape. The first stands for them all.
struct Group<'a> {
    name: String,
    source: Source<'a>,
    count: usize,
}

pub fn model(settings: &Settings, profiler: &mut Profiler<'_>, arguments: &Model) -> Result<()> {
    let file = ModelFile::open(&arguments.file)?;
    profiler.protect(file.paths())?;
    let contents = file.contents()?;
    let (groups, skipped) =
        sort(&contents).with_context(|| arguments.file.display().to_string())?;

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
    for Group { name, source, count } in &groups {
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
    match contents.vectors() {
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
        profiler.show_packing(&group.source)?;
        workloads.push(Workload::new(group.source, false)?);
    }
    let widest = groups.iter().map(|group| group.source.k).max().unwrap_or(0);
    let products = groups.iter().map(|group| group.count).sum();
    for &m in heights {
        let (x, mut callers) = (data::floats(m, widest, 2)?, Vec::new());
        for (Group { name, source, count }, workload) in groups.iter().zip(&workloads) {
            callers.push((*count, workload.caller(&settings.gemm, &x[..m * source.k], m, name)?));
        }
        profiler.replay(format_args!("all matrices at M = {m}"), products, || {
            for (count, product) in &mut callers {
                (0..*count).for_each(|_| product());
            }
        })?;
    }
    Ok(())
}

fn within_limit(source: Source<'_>) -> Result<Source<'_>> {
    let is_within = source.n + source.k <= MAX_N_PLUS_K;
    ensure!(is_within, Unsupported(format!("N + K is over the limit of {MAX_N_PLUS_K}")));
    Ok(source)
}

/// The names of the matrices that are not run, under each reason.
type Skipped = BTreeMap<String, Vec<String>>;

/// Groups the matrices that can be run, and lists the others. A damaged one is an error, and so
/// is a quantized checkpoint that has nothing to run but its dense matrices.
fn sort<'a>(contents: &Contents<'a>) -> Result<(Vec<Group<'a>>, Skipped)> {
    let (mut groups, mut places, mut skipped) = (Vec::new(), HashMap::new(), Skipped::new());
    for name in contents.matrices() {
        match contents.matrix(&name).and_then(within_limit) {
            Ok(source) => {
                let key = (source.kind.to_string(), source.n, source.k);
                let count = contents.count(&name);
                let place = *places.entry(key).or_insert_with(|| {
                    groups.push(Group { name, source, count: 0 });
                    groups.len() - 1
                });
                groups[place].count += count;
            }
            Err(reason) if Unsupported::is_cause_of(&reason) => {
                skipped.entry(reason.to_string()).or_default().push(name);
            }
            Err(error) => return Err(error.context(format!("cannot run tensor {name}"))),
        }
    }
    if !groups.iter().any(|group| contents.is_layer(&group.name)) {
        for (reason, names) in &skipped {
            if let Some(name) = names.iter().find(|name| contents.is_layer(name)) {
                bail!("cannot run tensor {name}: {reason}");
            }
        }
    }
    Ok((groups, skipped))
}
