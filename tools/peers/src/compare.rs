//! One product: checks every peer's result against qgemm's, then times them all in turn.

use anyhow::{Result, ensure};
use bench_kit::ceiling::{self, ReadCeiling};
use bench_kit::timing::{Contender, alternate};
use bench_kit::workload::{Workload, relative_error};
use qgemm::{Gemm, Precision, Report};

/// Both sides round activations to int8, about 0.5% each, and need not round them alike.
const MAX_DIFFERENCE: f64 = 0.01;

/// On group-wise weights, ONNX Runtime's own error reaches 1%.
const MAX_GROUP_DIFFERENCE: f64 = 0.015;

/// `Int8Fast` rounds the weights too, and activations in longer blocks.
const MAX_FAST_DIFFERENCE: f64 = 0.015;

/// The most that a peer's result may differ from qgemm's.
pub fn most_difference(workload: &Workload<'_>, precision: Precision) -> f64 {
    match workload.source.blocks() {
        Some(_) if precision == Precision::Int8Fast => MAX_FAST_DIFFERENCE,
        Some(_) => MAX_DIFFERENCE,
        None => MAX_GROUP_DIFFERENCE,
    }
}

/// One way for a peer to compute the product.
pub struct Rival<'a> {
    pub name: String,
    pub y: Vec<f32>,
    pub contender: Contender<'a>,
}

/// What qgemm runs, and what it is measured against besides the peers.
pub struct Setup<'a> {
    pub gemm: &'a Gemm,
    pub threads: usize,
    /// The same on one thread, if `gemm` has more.
    pub serial: Option<&'a Gemm>,
    /// The same on a lower back end.
    pub capped: Option<&'a Gemm>,
    pub workload: &'a Workload<'a>,
    /// The same weights without zero points, act-order or f32 scales, if they have any.
    pub plain: Option<&'a Workload<'a>>,
    /// Only in a cold case.
    pub read: Option<&'a ReadCeiling>,
    pub seconds: f64,
}

/// Speeds are GOPS, or GB/s of source weights in a cold case.
pub struct Outcome {
    pub report: Report,
    pub ours: f64,
    /// Fastest first.
    pub theirs: Vec<(String, f64)>,
    pub ceiling: Option<f64>,
    pub difference: f64,
    /// qgemm's speed over that of [`Setup::serial`].
    pub scaling: Option<f64>,
    /// Its speed over that of [`Setup::capped`].
    pub gain: Option<f64>,
    /// Its time over that of [`Setup::plain`].
    pub cost: Option<f64>,
}

pub fn compare(setup: &Setup<'_>, x: &[f32], m: usize, rivals: Vec<Rival<'_>>) -> Result<Outcome> {
    let Setup { gemm, workload, read, .. } = *setup;
    let (y, report) = workload.product(gemm, x, m)?;
    let (mut difference, mut names, mut contenders) = (0.0_f64, Vec::new(), Vec::new());
    let limit = most_difference(workload, report.precision());
    for Rival { name, y: theirs, contender } in rivals {
        ensure!(theirs.len() == y.len(), "{name} gives {} values, not {}", theirs.len(), y.len());
        let error = relative_error(y.iter().copied().zip(theirs.into_iter().map(f64::from)));
        // On IQ3 it differs by 2% from ggml, which has by then checked the same product.
        let is_fork = name.starts_with("ik ");
        ensure!(error <= limit || is_fork, "{name} differs by {:.2}%", error * 100.0);
        difference = difference.max(error);
        names.push(name);
        contenders.push(contender);
    }

    let ceiling = ceiling::arithmetic(report, setup.threads)?;
    let others = [
        setup.serial.map(|serial| workload.contender(serial, x, m)).transpose()?,
        setup.capped.map(|capped| workload.contender(capped, x, m)).transpose()?,
        setup.plain.map(|plain| plain.contender(gemm, x, m)).transpose()?,
        read.map(ReadCeiling::contender).or(ceiling),
    ];
    let own = contenders.len();
    contenders.push(workload.contender(gemm, x, m)?);
    let places = others.map(|other| {
        contenders.push(other?);
        Some(contenders.len() - 1)
    });
    let medians = alternate(&mut contenders, setup.seconds);
    let [serial, capped, plain, ceiling] = places.map(|place| place.map(|place| medians[place]));

    let source = workload.source;
    let work =
        if read.is_some() { source.bytes } else { 2 * m * source.n * source.k } as f64 * 1e-9;
    let mut theirs: Vec<_> =
        names.into_iter().zip(medians.iter().map(|time| work / time)).collect();
    theirs.sort_by(|a, b| b.1.total_cmp(&a.1));
    Ok(Outcome {
        report,
        ours: work / medians[own],
        theirs,
        ceiling: ceiling.map(|seconds| 1e-9 / seconds),
        difference,
        scaling: serial.map(|seconds| seconds / medians[own]),
        gain: capped.map(|seconds| seconds / medians[own]),
        cost: plain.map(|seconds| medians[own] / seconds),
    })
}
