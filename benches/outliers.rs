//! What outliers cost: products of real activations and of the worst ones, beside random ones.
//!
//! It takes a file of 512 × 4096 little-endian f32. `tools/scripts/measure_outliers.py` records one
//! and runs this.

use bench_kit::data::{Sample, floats};
use bench_kit::kind::{Extras, Kind};
use bench_kit::timing::alternate;
use bench_kit::workload::Workload;
use qgemm::Format;
use qgemm::woq::Scheme;

const M: usize = 512;
const SIDE: usize = 4096;

/// One value in 32 is as many as can be outliers.
fn worst(mut x: Vec<f32>) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(0);
    x.chunks_mut(32).for_each(|values| values[rng.usize(..32)] = 100.0);
    x
}

fn main() {
    // `cargo test --benches` runs this too, with no file.
    let Some(path) = std::env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        return;
    };
    let real: Vec<f32> = std::fs::read(path)
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes)
        .collect();
    let random = floats(M, SIDE, 0).unwrap();
    let inputs = [random.clone(), real, worst(random)];
    let gemm = bench_kit::on_threads(1).unwrap().build().unwrap();
    let groups = [(Scheme::INT4, 128), (Scheme::INT8, SIDE)]
        .map(|(scheme, size)| Kind::groups(scheme, size, Extras::default()));

    println!("Time over that for random X. With one row, the weights are cold.\n");
    println!("| Weights | M = {M}: real | Worst | M = 1: real | Worst |\n|---|--:|--:|--:|--:|");
    for kind in
        [Format::Q4_0, Format::Q8_0, Format::Q4K].map(Kind::Blocks).into_iter().chain(groups)
    {
        let sample = Sample::new(kind, SIDE, SIDE).unwrap();
        let cells = [M, 1].map(|m| {
            let workload = Workload::new(sample.source().unwrap(), m == 1).unwrap();
            // The last row, since a model's first token is unlike the others.
            let mut contenders = inputs
                .each_ref()
                .map(|x| workload.contender(&gemm, &x[(M - m) * SIDE..], m).unwrap());
            let times = alternate(&mut contenders, 2.0);
            format!("{:.2}× | {:.2}×", times[1] / times[0], times[2] / times[0])
        });
        println!("| {kind} | {} |", cells.join(" | "));
    }
}
