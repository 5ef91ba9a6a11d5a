//! `attention`: checks and times random attentions, or computes one from files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bench_kit::attention::{Attention, AttentionShapes, Cache, Floats};
use bench_kit::ceiling::{self, ReadCeiling};
use bench_kit::table::{Table, duration};
use bench_kit::timing::{self, alternate};
use qgemm::{Format, Precision, Report, unstable};
use serde_json::{Value, json};

use crate::cli::{self, AttentionFiles};
use crate::file::{check_writable, is_same, write_whole};
use crate::measure::share_of;
use crate::npy::{self, Array};
use crate::profiler::Profiler;
use crate::settings::{Settings, merged};

const SECONDS_EACH: f64 = 1.0;

/// The most operations that the scalar reference is given. It takes about a second for them.
const REFERENCE_WORK: f64 = 3e8;

pub fn attention(
    settings: &Settings,
    profiler: &mut Profiler<'_>,
    arguments: &cli::Attention,
) -> Result<()> {
    match &arguments.files {
        Some(files) => compute(settings, profiler, files, arguments.shapes.kv_type),
        None => time(settings, profiler, &arguments.shapes),
    }
}

fn time(settings: &Settings, profiler: &mut Profiler<'_>, shapes: &AttentionShapes) -> Result<()> {
    let read = shapes.m.contains(&1).then(|| ReadCeiling::new(settings.threads)).transpose()?;
    let headings = [
        "cache",
        ">M",
        ">depth",
        "kernel",
        ">threads",
        ">time",
        ">GOPS",
        ">of ceiling",
        ">GB/s",
        ">of read ceiling",
        ">error",
    ];
    let (mut table, progress) = (Table::new(&headings), timing::progress(shapes.cases().count()));
    for case @ [m, depth] in shapes.cases() {
        let title = format!("attention of {m} at depth {depth}");
        progress.set_message(title.clone());
        let attention = Attention::random(shapes, case)?;
        let (report, error) = check(settings, &attention).with_context(|| title.clone())?;

        let arithmetic = ceiling::arithmetic(report, report.threads())?
            .filter(|_| !settings.options.emulate_amx);
        let others = [arithmetic, read.as_ref().filter(|_| m == 1).map(ReadCeiling::contender)];
        let mut contenders = vec![attention.contender(&settings.gemm)?];
        let places = others.map(|other| {
            contenders.push(other?);
            Some(contenders.len() - 1)
        });
        let medians = alternate(&mut contenders, SECONDS_EACH);
        let (seconds, [most_gops, most_gb_per_s]) =
            (medians[0], places.map(|place| Some(1e-9 / medians[place?])));
        let gops = 1e-9 * attention.operations() / seconds;
        let gb_per_s = 1e-9 * (attention.k.len + attention.v.len) as f64 / seconds;

        let speed = json!({
            "seconds": seconds, "gops": gops, "gb_per_s": gb_per_s, "cold": m == 1,
            "ceiling_gops": most_gops, "read_ceiling_gb_per_s": most_gb_per_s, "error": error,
        });
        progress
            .suspend(|| settings.line(merged(describe(settings, &attention, report), speed)))?;
        table.push(&[
            &shapes.kv_type,
            &m,
            &depth,
            &report.kernel(),
            &report.threads(),
            &duration(seconds),
            &format_args!("{gops:.1}"),
            &share_of(gops, most_gops, 0),
            &format_args!("{gb_per_s:.1}"),
            &share_of(gb_per_s, most_gb_per_s, 1),
            &format_args!("{error:.1e}"),
        ]);
        if profiler.is_on() {
            profiler.replay(title, 1, attention.caller(&settings.gemm)?)?;
        }
        progress.inc(1);
    }
    drop(progress);
    let AttentionShapes { heads, kv_heads, head_size, .. } = shapes;
    settings.say(format_args!(
        "{}\nCausal, {heads} heads on {kv_heads}, of size {head_size}\n\n{table}",
        settings.machine()
    ))
}

/// Returns what ran, and its error against f64.
fn check(settings: &Settings, attention: &Attention) -> Result<(Report, f64)> {
    let (y, report) = attention.run(&settings.gemm)?;
    let (error, is_exact) = (attention.error(&y)?, report.precision() == Precision::F32);
    ensure!(
        error <= if is_exact { 1e-5 } else { 1e-2 },
        "{} differs from f64 by {error:.1e}",
        report.kernel()
    );
    if is_exact && attention.operations() <= REFERENCE_WORK {
        let expected = attention.run(&unstable::reference(Precision::F32))?.0;
        ensure!(y == expected, "{} differs from the reference", report.kernel());
    }
    Ok((report, error))
}

fn describe(settings: &Settings, attention: &Attention, report: Report) -> Value {
    let ([m, heads, size], [depth, kv_heads, _]) = (attention.q.shape, attention.k.shape);
    let shape = json!({
        "kv_type": attention.k.format.to_string(), "m": m, "depth": depth,
        "heads": heads, "kv_heads": kv_heads, "head_size": size,
    });
    merged(shape, settings.what_ran(report))
}

fn compute(
    settings: &Settings,
    profiler: &mut Profiler<'_>,
    files: &AttentionFiles,
    format: Format,
) -> Result<()> {
    let AttentionFiles { query, key, value, output, causal, mask } = files;
    let inputs = [query, key, value].into_iter().chain(mask);
    check_writable(output)?;
    ensure!(
        !inputs.clone().any(|input| is_same(input, output)),
        "the output, {}, is an input",
        output.display()
    );
    profiler.protect(inputs.chain([output]))?;

    let (q, k, v) = (read_heads(query)?, read_heads(key)?, read_heads(value)?);
    let ([m, heads, _], depth, size) = (q.shape, k.shape[0], v.shape[2]);
    npy::check_result(m.saturating_mul(heads), size)?;
    let read_mask = |path: &Path| {
        let Array { shape, values } = npy::open(path)?;
        ensure!(
            shape == [m, depth],
            "{} has the shape {shape:?}, but needs queries × keys, {:?}",
            path.display(),
            [m, depth]
        );
        Ok(values)
    };
    let store = |floats, path: &Path| {
        Cache::new(&floats, format, false)
            .with_context(|| format!("cannot store {} as {format}", path.display()))
    };
    let mask = mask.as_deref().map(read_mask).transpose()?;
    let attention =
        Attention { q, k: store(k, key)?, v: store(v, value)?, is_causal: *causal, mask };

    let (values, report) = profiler.record("attention", || attention.run(&settings.gemm))?;
    let y = Array { shape: vec![m, heads, size], values };
    write_whole(output, |out| npy::write(out, &y))
        .with_context(|| format!("cannot write {}", output.display()))?;
    settings.line(describe(settings, &attention, report))?;
    settings.say(format_args!(
        "{}: {:?} from {depth} keys in {format}, in {} on {}, threads: {}",
        output.display(),
        y.shape,
        report.precision(),
        report.kernel(),
        report.threads()
    ))
}

fn read_heads(path: &Path) -> Result<Floats> {
    let Array { shape, values } = npy::open(path)?;
    let [tokens, heads, size] = shape[..] else {
        bail!("{} has the shape {shape:?}, but needs tokens × heads × size", path.display());
    };
    Ok(Floats { shape: [tokens, heads, size], values })
}
