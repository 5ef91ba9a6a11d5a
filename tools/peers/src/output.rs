//! An outcome as a row of the table, or as a line of JSON.

use bench_kit::table::{Table, percent};
use serde_json::{Map, Value, json};

use crate::compare::Outcome;
use crate::suites::Case;

fn unit(case: &Case) -> &'static str {
    if case.cold { "GB/s, cold" } else { "GOPS" }
}

pub fn table() -> Table {
    Table::new(&[
        "format",
        "kernel",
        ">M",
        ">N",
        ">K",
        "unit",
        ">qgemm",
        ">peer",
        "fastest peer",
        ">ratio",
        ">ceiling",
        ">share",
        ">difference",
        ">scaling",
        ">versus",
        ">time over plain",
    ])
}

pub fn add_row(table: &mut Table, case: &Case, m: usize, outcome: &Outcome) {
    let speed = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.1}"));
    let times = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.2}×"));
    let (ours, fastest) = (outcome.ours, outcome.theirs.first());
    table.push(&[
        &case.kind,
        &outcome.report.kernel(),
        &m,
        &case.n,
        &case.k,
        &unit(case),
        &speed(Some(ours)),
        &speed(fastest.map(|peer| peer.1)),
        &fastest.map_or("-", |peer| &peer.0),
        &times(fastest.map(|peer| ours / peer.1)),
        &speed(outcome.ceiling),
        &percent(outcome.ceiling.map(|ceiling| ours / ceiling)),
        &format_args!("{:.3}%", outcome.difference * 100.0),
        &times(outcome.scaling),
        &times(outcome.gain),
        &times(outcome.cost),
    ]);
}

pub fn json(case: &Case, m: usize, threads: usize, outcome: &Outcome) -> Value {
    let peers: Map<_, _> =
        outcome.theirs.iter().map(|(name, speed)| (name.clone(), json!(speed))).collect();
    json!({
        "format": case.kind.to_string(), "precision": outcome.report.precision().to_string(),
        "m": m, "n": case.n, "k": case.k, "threads": threads, "kernel": outcome.report.kernel(),
        "unit": unit(case), "qgemm": outcome.ours, "peers": peers,
        "ratio": outcome.theirs.first().map(|peer| outcome.ours / peer.1),
        "ceiling": outcome.ceiling, "difference": outcome.difference,
        "scaling": outcome.scaling, "versus": outcome.gain, "time_over_plain": outcome.cost,
    })
}
