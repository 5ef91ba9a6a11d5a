//! `--model-amx`: runs qgemm and ggml's AMX back end on the emulator, compares their results, and
//! gives what the cost model makes of their traces.

use std::io::{Write, stdout};

use amx_emu::Machine;
use amx_model::Usage;
use anyhow::{Context, Result, ensure};
use bench_kit::data::{self, Sample};
use bench_kit::kind::Kind;
use bench_kit::table::{Table, percent};
use bench_kit::timing;
use bench_kit::workload::{Workload, relative_error};
use qgemm::{Backend, MatMut, MatRef};
use serde_json::json;

use crate::Cli;
use crate::compare::most_difference;
use crate::ggml::{Ggml, Weights};
use crate::suites::Case;

const NOTICE: &str = "Modelled, not measured: multiply-adds a cycle on one Sapphire Rapids core.
The shares are of the cycles with L3.";

fn on_amx<T>(body: impl FnOnce() -> T) -> T {
    amx_emu::run(&mut Machine::default(), body)
}

pub fn run(cli: &Cli, cases: &[Case]) -> Result<()> {
    ensure!(amx_emu::runs_avx512(), "the emulator needs AVX2 for this");
    ensure!(!amx_emu::host_has_amx(), "this CPU has AMX: measure it instead");
    let builder = bench_kit::on_threads(1)?.precision(cli.precision);
    let builder = builder.backend(cli.backend.unwrap_or(Backend::Amx));
    let gemm = on_amx(|| builder.build())?;
    let wants_ggml = !cli.alone && cases.iter().any(|case| matches!(case.kind, Kind::Blocks(_)));
    let ggml = wants_ggml.then(|| Ggml::build(Some("sapphirerapids"))).transpose()?;

    let mut table = Table::new(&[
        "format",
        ">M",
        ">N",
        ">K",
        "kernel",
        ">L1 and L2",
        ">with L3",
        ">tiles",
        ">vectors",
        ">loads",
        ">stores",
        ">dispatch",
        ">L2",
        ">L3",
        ">difference",
    ]);
    let progress = timing::progress(cases.iter().map(|case| case.heights.len()).sum());
    for &Case { kind, n, k, ref heights, .. } in cases {
        let sample = Sample::new(kind, n, k)?;
        let workload = Workload::new(sample.source()?, false)?;
        // ggml asks the system for AMX again and again, and starts threads to fill its weights.
        let allocate = |ggml| on_amx(|| Ggml::allocate(ggml, &workload, "amx", c"AMX"));
        let theirs = ggml.as_ref().map(allocate).transpose()?.flatten().inspect(Weights::fill);
        for &m in heights {
            progress.set_message(format!("{kind}, {m} × {n} × {k}"));
            let (x, mut y) = (data::floats(m, k, 2)?, data::zeros(m, n)?);
            let report = gemm.plan(m, workload.weights())?;
            let mut product = || {
                gemm.matmul(MatRef::new(&x, m, k)?, workload.weights(), MatMut::new(&mut y, m, n)?)
            };
            let usage = amx_model::model(|| _ = product().expect("the shapes agree"));
            let mut rows = vec![(report.kernel(), usage, None)];
            if let Some(weights) = &theirs {
                let product = on_amx(|| weights.product(&x, 1))?;
                let usage = amx_model::model(|| product.run());
                let pairs = y.iter().copied().zip(product.last_output().into_iter().map(f64::from));
                let difference = Some(relative_error(pairs))
                    .filter(|&error| error <= most_difference(&workload, report.precision()));
                rows.push(("ggml amx", usage, Some(difference.context("ggml's result differs")?)));
            }
            for (kernel, usage, difference) in rows {
                let [l2, l3] = usage.map(|usage| (m * n * k) as f64 / usage.cycles as f64);
                if cli.json {
                    let line = json!({
                        "format": kind.to_string(), "m": m, "n": n, "k": k, "kernel": kernel,
                        "unit": "modelled multiply-adds a cycle", "l2": l2, "l3": l3,
                        "difference": difference,
                    });
                    progress.suspend(|| writeln!(stdout(), "{line}"))?;
                }
                let Usage { cycles, tiles, vectors, loads, stores, dispatch, .. } = usage[1];
                let busy = [tiles, vectors, loads, stores, dispatch, usage[1].l2, usage[1].l3];
                let mut cells = vec![kind.to_string(), m.to_string(), n.to_string(), k.to_string()];
                cells.extend([kernel.into(), format!("{l2:.0}"), format!("{l3:.0}")]);
                cells.extend(busy.map(|busy| percent(Some(busy as f64 / cycles as f64))));
                cells.push(difference.map_or("-".into(), |error| format!("{:.4}%", error * 100.0)));
                table.push(&cells.iter().map(|cell| cell as _).collect::<Vec<_>>());
            }
            progress.inc(1);
        }
    }
    drop(progress);
    if !cli.json {
        writeln!(stdout(), "{NOTICE}\n\n{table}")?;
    }
    Ok(())
}
