//! `verify`: every kernel that this CPU has, against the reference.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use bench_kit::data::{self, Sample};
use bench_kit::kind::{Extras, Kind};
use bench_kit::table::Table;
use bench_kit::timing;
use bench_kit::workload::Workload;
use qgemm::unstable::{self, Kernel};
use qgemm::woq::Scheme;
use qgemm::{Backend, Format, PackedWeights, Precision, RayonExecutor};
use serde_json::json;

use crate::check::check;
use crate::emulation;
use crate::settings::Settings;

/// Every tile height, partial panels, odd block counts, and several tasks and KC.
/// The last is slow, and tries only what all kinds share, so each kernel gets it once.
const SHAPES: [[usize; 3]; 10] = [
    [1, 1, 32],
    [1, 200, 576],
    [2, 15, 96],
    [3, 65, 64],
    [4, 17, 2880],
    [5, 130, 160],
    [18, 33, 1024],
    [19, 64, 32],
    [137, 33, 1280],
    [137, 277, 1312],
];

/// Making weights and checking a product take far longer than multiplying, and most kernels have both
/// in common with others. Both are by the kind of weights and the shape.
#[derive(Default)]
struct Shared {
    samples: HashMap<(String, [usize; 3]), Sample>,
    /// The bits of each Y that has passed.
    proven: HashSet<(String, [usize; 3], Precision, Vec<u32>)>,
}

/// The usual kinds of weights, and enough others for every kernel to have one.
pub fn kinds() -> Vec<Kind> {
    let asymmetric = Extras { asymmetric: true, ..Extras::default() };
    let others = [
        Kind::groups(Scheme::INT4, 32, Extras::default()),
        Kind::groups(Scheme::INT4, 32, asymmetric),
        Kind::groups(Scheme::INT4, 64, Extras::default()),
        Kind::groups(Scheme::INT4, 64, Extras { f32_scales: true, ..Extras::default() }),
        Kind::groups(Scheme::INT8, 64, asymmetric),
        Kind::groups(Scheme::INT8, 128, asymmetric),
        Kind::groups(Scheme::INT8, 256, Extras::default()),
        Kind::groups(Scheme::INT8, 256, asymmetric),
        Kind::groups(Scheme::INT4, 128, Extras { act_order: true, f32_scales: true, ..asymmetric }),
    ];
    [Kind::usual(), others.into()].concat()
}

pub fn verify(settings: &Settings) -> Result<()> {
    // The options narrow the list. An allowance takes in the precision that stands in for it.
    let empty = PackedWeights::from_blocks(Format::Q4_0, &[], 0, 0)?;
    let precisions = [settings.options.precision, Some(settings.gemm.plan(1, &empty)?.precision())];
    let (kernels, absent): (Vec<_>, Vec<_>) = unstable::kernels()
        .filter(|kernel| settings.options.backend.is_none_or(|cap| kernel.backend() <= cap))
        .filter(|kernel| precisions[0].is_none() || precisions.contains(&Some(kernel.precision())))
        .partition(|kernel| kernel.runs_here());

    let example = |kind| Ok((kind, Sample::new(kind, 16, 256)?.source()?.pack()?));
    let examples = kinds().into_iter().map(example).collect::<Result<Vec<_>>>()?;
    let executor = RayonExecutor::with_threads(settings.threads)?;
    let mut table = Table::new(&["kernel", "format", "runs on", "result"]);
    let (mut passed, mut failed, mut shared) = (0, 0, Shared::default());
    let progress = timing::progress(kernels.len());
    for kernel in kernels {
        progress.set_message(kernel.name());
        let taken = examples.iter().filter(|(_, weights)| kernel.takes(weights));
        for (index, &(kind, _)) in taken.enumerate() {
            let shapes = &SHAPES[..SHAPES.len() - usize::from(index > 0)];
            let failures = progress
                .suspend(|| failures(settings, kernel, kind, shapes, &executor, &mut shared))?;
            *if failures.is_empty() { &mut passed } else { &mut failed } += 1;
            let host = match (kernel.backend(), kernel.is_modelled()) {
                (Backend::Amx, _) if settings.options.emulate_amx => "emulator",
                (_, false) if emulation::is_needed_by(kernel) => "emulator",
                (_, true) => "lane model",
                (_, false) => "this CPU",
            };
            let result = failures.first().map_or("ok".into(), |first| format!("FAILED: {first}"));
            table.push(&[&kernel.name(), &kind, &host, &result]);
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
    kind: Kind,
    shapes: &[[usize; 3]],
    executor: &RayonExecutor,
    Shared { samples, proven }: &mut Shared,
) -> Result<Vec<anyhow::Error>> {
    let gemm = kernel.force(executor.clone()).expect("the kernel runs here");
    let mut failures = Vec::new();
    for &[m, n, k] in shapes {
        let k = kind.fit(k);
        let sample = match samples.entry((kind.to_string(), [m, n, k])) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Sample::new(kind, n, k)?),
        };
        let workload = Workload::new(sample.source()?, false)?;
        // A very small matrix may pack as a simpler kind, which belongs to another kernel.
        if !kernel.takes(workload.weights()) {
            continue;
        }
        let (x, rows) = (data::floats(m, k, 2)?, Vec::from_iter(0..m));

        let bits = workload.product(&gemm, &x, m)?.0.into_iter().map(f32::to_bits).collect();
        let product = (kind.to_string(), [m, n, k], kernel.precision(), bits);
        let failure =
            if proven.contains(&product) { None } else { check(&gemm, &workload, &x, &rows).err() };
        proven.extend(failure.is_none().then_some(product));
        let extra = json!({ "ok": failure.is_none(), "modelled": kernel.is_modelled(), "failure": failure.as_ref().map(ToString::to_string) });
        settings.record(m, &workload.source, gemm.plan(m, workload.weights())?, extra)?;
        failures.extend(failure);
    }
    Ok(failures)
}
