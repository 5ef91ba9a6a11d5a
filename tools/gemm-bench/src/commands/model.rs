//! `model`: checks and times each distinct matrix shape of a GGUF file.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bench_kit::table::{Table, duration};
use bench_kit::workload::Workload;
use bench_kit::{data, timing};
use qgemm::Format;
use serde_json::json;

use crate::check::{check, sample_rows};
use crate::cli::Model;
use crate::gguf::{self, Matrix, Tensor};
use crate::measure::measure;
use crate::settings::{Settings, merged};

const SECONDS_EACH: f64 = 0.3;

/// Twice the largest vocabulary in use. It keeps X and Y within 1 GiB at M = 512.
const MAX_N_PLUS_K: usize = 1 << 19;

/// The tensors of one format and shape. The first stands for them all.
struct Group<'a> {
    name: &'a str,
    matrix: Matrix<'a>,
    count: usize,
}

pub fn model(settings: &Settings, arguments: &Model) -> Result<()> {
    let file = crate::file::map(&arguments.file)?;
    let tensors = gguf::tensors(&file).with_context(|| arguments.file.display().to_string())?;
    let (groups, skipped) = sort(&tensors);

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
    for &Group { name, matrix: Matrix { format, n, k, blocks }, count } in &groups {
        progress.set_message(name.to_owned());
        let workload = Workload::new(format, blocks, n, k, false)?;
        for &m in &arguments.m {
            let x = data::floats(m, k, 2)?;
            let error = check(&settings.gemm, &workload, &x, &sample_rows(m))
                .with_context(|| format!("tensor {name}"))?;
            let result = measure(settings, &workload, &x, None, SECONDS_EACH)?;
            let extra =
                merged(result.json(), json!({ "tensor": name, "count": count, "error": error }));
            progress.suspend(|| settings.record(m, workload.weights(), result.report, extra))?;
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
                &format_args!("{:.2}%", error * 100.0),
            ]);
            progress.inc(1);
        }
    }
    drop(progress);

    settings.say(format_args!("{} on {}\n", arguments.file.display(), settings.machine()))?;
    if !groups.is_empty() {
        settings.say(table)?;
        settings
            .say("\nSampled rows have the scalar reference's bits. The error is against f64.")?;
    }
    for (reason, names) in skipped {
        settings.note(format_args!("\nNot run, because {reason}:\n  {}", names.join("\n  ")))?;
    }
    if groups.is_empty() {
        let formats: Vec<String> = Format::ALL.iter().map(Format::to_string).collect();
        return settings
            .note(format_args!("\nNothing was checked. qgemm runs {}.", formats.join(", ")));
    }
    match tensors.iter().filter(|tensor| is_vector(tensor)).count() {
        0 => Ok(()),
        vectors => {
            settings.say(format_args!("Vectors, such as norms, need no product: {vectors}."))
        }
    }
}

fn within_limit(matrix: Matrix<'_>) -> Result<Matrix<'_>> {
    ensure!(matrix.n + matrix.k <= MAX_N_PLUS_K, "N + K is over the limit of {MAX_N_PLUS_K}");
    Ok(matrix)
}

fn is_vector(tensor: &Tensor<'_>) -> bool {
    tensor.dimensions.len() < 2
}

/// Groups the matrices that can be run, and lists the names of the others under each reason.
fn sort<'a>(tensors: &'a [Tensor<'a>]) -> (Vec<Group<'a>>, BTreeMap<String, Vec<&'a str>>) {
    let (mut groups, mut places) = (Vec::<Group<'a>>::new(), std::collections::HashMap::new());
    let mut skipped = BTreeMap::<_, Vec<_>>::new();
    for tensor in tensors.iter().filter(|tensor| !is_vector(tensor)) {
        match tensor.matrix().and_then(within_limit) {
            Ok(matrix) => {
                let place =
                    *places.entry((matrix.format, matrix.n, matrix.k)).or_insert_with(|| {
                        groups.push(Group { name: &tensor.name, matrix, count: 0 });
                        groups.len() - 1
                    });
                groups[place].count += 1;
            }
            Err(reason) => {
                skipped.entry(reason.to_string()).or_default().push(tensor.name.as_str())
            }
        }
    }
    (groups, skipped)
}
