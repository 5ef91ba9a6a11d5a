//! `verify`: every kernel that this CPU has, against the reference.

use anyhow::{Result, ensure};
use bench_kit::table::Table;
use bench_kit::workload::Workload;
use bench_kit::{data, timing};
use qgemm::unstable::{self, Kernel};
use qgemm::{Format, PackedWeights, RayonExecutor};
use serde_json::json;

use crate::check::check;
use crate::settings::Settings;

/// Every tile height, partial panels, odd block counts, and several tasks and stretches of K.
const SHAPES: [[usize; 3]; 9] = [
    [1, 1, 32],
    [1, 200, 576],
    [2, 15, 96],
    [3, 65, 64],
    [4, 17, 2880],
    [5, 130, 160],
    [18, 33, 1024],
    [19, 64, 32],
    [137, 277, 1312],
];

pub fn verify(settings: &Settings) -> Result<()> {
    // The options narrow the list. A precision stands for the one that runs in its place.
    let empty = PackedWeights::from_blocks(Format::Q4_0, &[], 0, 0)?;
    let precision = settings.gemm.plan(1, &empty)?.precision();
    let (kernels, absent): (Vec<_>, Vec<_>) = unstable::kernels()
        .filter(|kernel| settings.options.backend.is_none_or(|cap| kernel.backend() <= cap))
        .filter(|kernel| settings.options.precision.is_none() || kernel.precision() == precision)
        .partition(|kernel| kernel.runs_here());

    let executor = RayonExecutor::with_threads(settings.threads)?;
    let mut table = Table::new(&["kernel", "format", "runs on", "result"]);
    let (mut passed, mut failed) = (0, 0);
    let progress = timing::progress(kernels.len());
    for kernel in kernels {
        progress.set_message(kernel.name());
        for format in kernel.formats() {
            let failures = progress.suspend(|| failures(settings, kernel, format, &executor))?;
            *if failures.is_empty() { &mut passed } else { &mut failed } += 1;
            let host = if kernel.is_modelled() { "lane model" } else { "this CPU" };
            let result = failures.first().map_or("ok".into(), |first| format!("FAILED: {first}"));
            table.push(&[&kernel.name(), &format, &host, &result]);
        }
        progress.inc(1);
    }
    drop(progress);
    settings.say(format_args!("{}\n\n{table}\n", settings.machine()))?;
    for kernel in &absent {
        settings.note(format_args!("Skipped {}: this CPU cannot run it.", kernel.name()))?;
    }
    settings.say(format_args!("{passed} passed, {failed} failed, {} skipped", absent.len()))?;
    ensure!(failed == 0, "{failed} checks differ from the reference");
    Ok(())
}

fn failures(
    settings: &Settings,
    kernel: &'static Kernel,
    format: Format,
    executor: &RayonExecutor,
) -> Result<Vec<anyhow::Error>> {
    let gemm = kernel.force(executor.clone()).expect("the kernel runs here");
    let mut failures = Vec::new();
    for [m, n, k] in SHAPES {
        let blocks = data::blocks(format, n, k)?;
        let workload = Workload::new(format, &blocks, n, k, false)?;
        let rows: Vec<usize> = (0..m).collect();
        let failure = check(&gemm, &workload, &data::floats(m, k, 2)?, &rows).err();
        let extra = json!({ "ok": failure.is_none(), "modelled": kernel.is_modelled(), "failure": failure.as_ref().map(ToString::to_string) });
        settings.record(m, workload.weights(), gemm.plan(m, workload.weights())?, extra)?;
        failures.extend(failure);
    }
    Ok(failures)
}
