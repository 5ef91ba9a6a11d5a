//! `attention`: checks and times random attentions, or computes one from files.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bench_kit::attention::{Attention, AttentionShapes, Cache, Floats};
use bench_kit::ceiling::ReadCeiling;
use bench_kit::table::Table;
use bench_kit::timing;
use qgemm::{Format, Precision, Report, unstable};
use serde_json::{Value, json};

use crate::cli::{self, AttentionFiles};
use crate::file::{check_writable, is_same, write_whole};
use crate::measure::{Call, Measurement};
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
    let headings = [&["cache", ">M", ">depth"][..], &Measurement::HEADINGS, &[">error"]].concat();
    let (mut table, progress) = (Table::new(&headings), timing::progress(shapes.cases().count()));
    for case @ [m, depth] in shapes.cases() {
        let title = format!("attention of {m} at depth {depth}");
        progress.set_message(title.clone());
        let attention = Attention::random(shapes, case)?;
        let (report, error) = check(settings, &attention).with_context(|| title.clone())?;

        // Even with integer logits, most of the time goes to f32.
        let floats = AttentionShapes { kv_type: Format::F32, ..shapes.clone() };
        let like = match report.precision() {
            Precision::Int8 => Attention::random(&floats, [2, 2])?.run(&settings.gemm)?.1,
            _ => report,
        };
        let (contender, operations) =
            (attention.contender(&settings.gemm)?, attention.operations());
        let call = Call {
            rival: None,
            contender,
            report,
            like,
            m,
            operations,
            bytes: attention.k.len + attention.v.len,
        };
        let speed = call.time(settings, read.as_ref().filter(|_| m == 1), SECONDS_EACH)?;

        let line = merged(describe(settings, &attention, report), speed.json());
        progress.suspend(|| settings.line(merged(line, json!({ "error": error }))))?;
        let mut cells = vec![shapes.kv_type.to_string(), m.to_string(), depth.to_string()];
        cells.extend(speed.cells().into_iter().chain([format!("{error:.1e}")]));
        table.push(&cells.iter().map(|cell| cell as _).collect::<Vec<_>>());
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
    if report.precision() != Precision::Bf16 && attention.operations() <= REFERENCE_WORK {
        let expected = attention.run(&unstable::reference(report.precision()))?.0;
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
