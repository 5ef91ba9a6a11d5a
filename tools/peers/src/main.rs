//! Runs qgemm and ggml in turn on the same data, and compares their results and their speed.

mod ggml;
mod suites;

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bench_kit::ceiling::{Int8Ceiling, ReadCeiling};
use bench_kit::table::{Table, percent};
use bench_kit::workload::{Workload, relative_error};
use bench_kit::{data, timing};
use clap::Parser;
use qgemm::{Format, Gemm};
use serde_json::json;

use ggml::Ggml;
use suites::Suite;

/// Both sides round activations to int8, about 0.5% each, and need not round them alike.
const MAX_DIFFERENCE: f64 = 0.01;

/// Runs qgemm and ggml in turn on the same data. The first run fetches and builds ggml.
#[derive(Parser)]
struct Cli {
    #[arg(value_enum, default_value = "headline")]
    suite: Suite,
    /// Weight formats, separated by commas
    #[arg(long, value_delimiter = ',', default_values_t = Format::ALL.to_vec())]
    format: Vec<Format>,
    /// Rows of X, separated by commas, in place of the suite's own
    #[arg(short, value_delimiter = ',')]
    m: Vec<NonZero<usize>>,
    /// Threads for each side
    #[arg(long, default_value = "1")]
    threads: NonZero<usize>,
    /// About how long each case is timed
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// Print one JSON object a line instead of a table
    #[arg(long)]
    json: bool,
}

/// Speeds are GOPS, or GB/s of source weights in a cold case.
struct Outcome {
    kernel: &'static str,
    ours: f64,
    theirs: f64,
    path: &'static str,
    ceiling: Option<f64>,
    difference: f64,
    /// qgemm's speed over its own on one thread, if it has more.
    scaling: Option<f64>,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let ggml = Ggml::load(&build_ggml()?)?;
    let gemm = bench_kit::on_threads(cli.threads.get())?.build()?;
    let mut cases: Vec<_> = cli.format.iter().flat_map(|&format| cli.suite.cases(format)).collect();
    if !cli.m.is_empty() {
        cases.iter_mut().for_each(|case| case.heights = cli.m.iter().map(|m| m.get()).collect());
    }
    let any_cold = cases.iter().any(|case| case.cold);
    let read = any_cold.then(|| ReadCeiling::new(cli.threads.get())).transpose()?;

    let mut table = Table::new(&[
        "format",
        ">M",
        ">N",
        ">K",
        "unit",
        ">qgemm",
        ">ggml",
        "path",
        ">ratio",
        ">ceiling",
        ">share",
        ">difference",
        ">scaling",
    ]);
    let progress = timing::progress(cases.iter().map(|case| case.heights.len()).sum());
    for suites::Case { format, n, k, cold, heights } in cases {
        let blocks = data::blocks(format, n, k)?;
        let workload = Workload::new(format, &blocks, n, k, cold)?;
        let paths = ggml.paths(&workload)?;
        for m in heights {
            let label = format!("{format} {m} × {n} × {k}");
            progress.set_message(label.clone());
            let Outcome { kernel, ours, theirs, path, ceiling, difference, scaling } =
                compare(&cli, &gemm, &workload, &paths, m, read.as_ref().filter(|_| cold))
                    .context(label)?;
            let unit = if cold { "GB/s, cold" } else { "GOPS" };
            if cli.json {
                let line = json!({
                    "format": format.to_string(), "m": m, "n": n, "k": k, "threads": cli.threads,
                    "kernel": kernel, "unit": unit, "qgemm": ours, "ggml": theirs, "path": path,
                    "ratio": ours / theirs, "ceiling": ceiling, "difference": difference,
                    "scaling": scaling,
                });
                progress.suspend(|| writeln!(stdout(), "{line}"))?;
            }
            table.push(&[
                &format,
                &m,
                &n,
                &k,
                &unit,
                &format_args!("{ours:.1}"),
                &format_args!("{theirs:.1}"),
                &path,
                &format_args!("{:.2}×", ours / theirs),
                &ceiling.map_or("-".into(), |ceiling| format!("{ceiling:.1}")),
                &percent(ceiling.map(|ceiling| ours / ceiling)),
                &format_args!("{:.3}%", difference * 100.0),
                &scaling.map_or("-".into(), |scaling| format!("{scaling:.2}×")),
            ]);
            progress.inc(1);
        }
    }
    drop(progress);
    if !cli.json {
        writeln!(stdout(), "{}, threads: {}\n\n{table}", bench_kit::cpu_name(), cli.threads)?;
    }
    Ok(())
}

/// Returns the path of the library, which is built only if it is out of date.
fn build_ggml() -> Result<PathBuf> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/build_ggml.py");
    let output = Command::new("python3").arg(script).stderr(Stdio::inherit()).output();
    let output = output.context("cannot start python3")?;
    ensure!(output.status.success(), "ggml could not be built");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// Checks every path of ggml's against qgemm, then times them all and keeps ggml's fastest.
fn compare(
    cli: &Cli,
    gemm: &Gemm,
    workload: &Workload<'_>,
    paths: &[ggml::Weights<'_>],
    m: usize,
    read: Option<&ReadCeiling>,
) -> Result<Outcome> {
    let (n, k, threads) = (workload.weights().n(), workload.weights().k(), cli.threads.get());
    let x = data::floats(m, k, 2)?;
    let products =
        paths.iter().map(|path| path.product(&x, threads)).collect::<Result<Vec<_>>>()?;
    let (y, report) = workload.product(gemm, &x, m)?;
    let mut difference = 0.0_f64;
    for product in &products {
        let error =
            relative_error(y.iter().copied().zip(product.output().into_iter().map(f64::from)));
        ensure!(error <= MAX_DIFFERENCE, "the results differ by {:.2}%", error * 100.0);
        difference = difference.max(error);
    }

    let serial = bench_kit::on_threads(1)?.build()?;
    let mut contenders = vec![workload.contender(gemm, &x, m)?];
    if threads > 1 {
        contenders.push(workload.contender(&serial, &x, m)?);
    }
    let ours = contenders.len();
    contenders.extend(products.iter().map(ggml::Product::contender));
    contenders.extend(match read {
        Some(read) => Some(read.contender()),
        None => Int8Ceiling::new(report.backend(), threads).map(Int8Ceiling::contender),
    });
    let medians = timing::alternate(&mut contenders, cli.seconds);
    let (theirs, ceiling) = medians[ours..].split_at(paths.len());
    let fastest = theirs.iter().zip(paths).min_by(|a, b| a.0.total_cmp(b.0));
    let (theirs, fastest) = fastest.context("ggml has no path")?;
    let work = if read.is_some() { workload.blocks.len() } else { 2 * m * n * k } as f64 * 1e-9;
    Ok(Outcome {
        kernel: report.kernel(),
        ours: work / medians[0],
        theirs: work / theirs,
        path: fastest.path,
        ceiling: ceiling.first().map(|seconds| 1e-9 / seconds),
        difference,
        scaling: (threads > 1).then(|| medians[1] / medians[0]),
    })
}
