//! `matmul`: one product, from files to a file.

use anyhow::{Context, Result, ensure};
use bench_kit::workload::Workload;
use serde_json::json;

use crate::cli::Matmul;
use crate::file::{check_writable, is_same, write_whole};
use crate::layers;
use crate::npy::{self, Array};
use crate::profiler::Profiler;
use crate::settings::Settings;

pub fn matmul(settings: &Settings, profiler: &mut Profiler<'_>, arguments: &Matmul) -> Result<()> {
    let Matmul { weights, tensor: name, input, output, borrowed, reading } = arguments;
    let model = layers::open(weights, *reading)?;
    check_writable(output)?;
    let is_model = model.paths().any(|part| is_same(part, output));
    ensure!(!is_model, "the output, {}, is the weights file", output.display());
    profiler.protect(model.paths().chain([input.as_path(), output]))?;
    let (layer, factor) = model.layer(name)?.split_factor()?;
    let source = layers::source(&layer)?;
    let (format, n, k) = (source.kind, source.n, source.k);

    let x = npy::open(input)?;
    ensure!(
        x.shape.last() == Some(&k),
        "{} has the shape {:?}, but tensor {name} needs a last dimension of {k}",
        input.display(),
        x.shape
    );
    let m = x.values.len() / k;
    npy::check_result(m, n)?;
    let (mut values, report) = profiler.record(name, || {
        let workload = match borrowed {
            true => Workload::borrowing(source, None),
            false => Workload::filling(0, source, &settings.gemm),
        };
        workload?.product(&settings.gemm, &x.values, m)
    })?;
    values.iter_mut().for_each(|value| *value *= factor);
    let y = Array { shape: [&x.shape[..x.shape.len() - 1], &[n]].concat(), values };
    write_whole(output, |out| npy::write(out, &y))
        .with_context(|| format!("cannot write {}", output.display()))?;

    settings.record(m, &source, report, json!({ "tensor": name }))?;
    settings.say(format_args!(
        "{}: {:?} from {name} ({format}, M = {m}, N = {n}, K = {k}) in {} on {}, threads: {}",
        output.display(),
        y.shape,
        report.precision(),
        report.kernel(),
        report.threads()
    ))?;
    if layer.bias().is_ok_and(|bias| bias.is_none_or(|bias| bias.iter().all(|&value| value == 0.0)))
    {
        return Ok(());
    }
    settings.note("The layer has a bias, which is left out.")
}
