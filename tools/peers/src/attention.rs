//! `attention`: qgemm's beside ggml's and PyTorch's.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use bench_kit::attention::{Attention, AttentionShapes};
use bench_kit::table::{Table, duration};
use bench_kit::timing::{self, alternate};
use bench_kit::workload::relative_error;
use qgemm::Gemm;
use serde_json::json;

use crate::compare::Rival;
use crate::ggml::Ggml;
use crate::served::Served;

/// ggml rounds Q against a quantized K, and PyTorch's half-precision paths round Q and the weights.
const MAX_DIFFERENCE: f64 = 0.02;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    shapes: AttentionShapes,
    /// Leave out PyTorch, which takes micromamba to install
    #[arg(long)]
    no_pytorch: bool,
}

pub struct Setup<'a> {
    pub gemm: &'a Gemm,
    pub ggml: &'a Ggml,
    pub threads: usize,
    pub seconds: f64,
    pub json: bool,
}

pub fn compare(setup: &Setup<'_>, Arguments { shapes, no_pytorch }: &Arguments) -> Result<()> {
    let pytorch = (!no_pytorch).then(|| Served::start("pytorch")).transpose()?;
    let mut table = Table::new(&[
        "cache",
        ">M",
        ">depth",
        "kernel",
        ">time",
        "peers, as multiples of that time",
    ]);
    let progress = timing::progress(shapes.cases().count());
    for case @ [m, depth] in shapes.cases() {
        let attention = Attention::random(shapes, case)?;
        let (y, report) = attention.run(setup.gemm)?;
        let cache = setup.ggml.cache(&attention)?;
        let product = cache.attention(&attention, setup.threads)?;
        let mut rivals = vec![product.rival()];
        if let Some(pytorch) = &pytorch {
            rivals.extend(pytorch.attention_rivals(&attention, setup.threads)?);
        }

        let (mut names, mut contenders) = (Vec::new(), vec![attention.contender(setup.gemm)?]);
        for Rival { name, y: theirs, contender } in rivals {
            ensure!(
                theirs.len() == y.len(),
                "{name} gives {} values, not {}",
                theirs.len(),
                y.len()
            );
            let error = relative_error(y.iter().copied().zip(theirs.into_iter().map(f64::from)));
            ensure!(error <= MAX_DIFFERENCE, "{name} differs by {:.2}%", error * 100.0);
            names.push(name);
            contenders.push(contender);
        }
        let medians = alternate(&mut contenders, setup.seconds);
        let peers = || names.iter().zip(&medians[1..]);
        if setup.json {
            let peers: serde_json::Map<_, _> =
                peers().map(|(name, seconds)| (name.clone(), json!(seconds))).collect();
            let line = json!({ "m": m, "depth": depth, "kernel": report.kernel(), "seconds": medians[0], "peers": peers });
            progress.suspend(|| writeln!(stdout(), "{line}"))?;
        }
        let ratios: Vec<_> =
            peers().map(|(name, seconds)| format!("{name} {:.2}×", seconds / medians[0])).collect();
        table.push(&[
            &shapes.kv_type,
            &m,
            &depth,
            &report.kernel(),
            &duration(medians[0]),
            &ratios.join(", "),
        ]);
        progress.inc(1);
    }
    drop(progress);
    if !setup.json {
        writeln!(stdout(), "{}, threads: {}\n\n{table}", bench_kit::cpu_name(), setup.threads)?;
    }
    Ok(())
}
