//! Whether selection picks the fastest kernel, and whether speed holds up on huge shapes.
//!
//! `cargo bench --bench shapes -- choice` or `-- scale` runs one of the two.

use bench_kit::data::{Sample, floats};
use bench_kit::kind::Kind;
use bench_kit::timing::alternate;
use bench_kit::workload::Workload;
use qgemm::{Backend, Format, Gemm, SerialExecutor, unstable};

const HEIGHTS: [usize; 17] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 17, 18, 21, 25, 26, 33];

/// A loss above this is timed again for longer, since among hundreds of cases some are noise.
const SUSPECT: f64 = 1.03;

fn serial() -> Gemm {
    bench_kit::on_threads(1).unwrap().build().unwrap()
}

/// The time of the chosen kernel over that of the fastest, and the name of that one.
fn loss(workload: &Workload<'_>, m: usize, seconds: f64) -> (f64, &'static str) {
    let (x, weights) = (floats(m, workload.source.k, 0).unwrap(), workload.weights());
    let chosen = serial().plan(m, weights).unwrap();
    // `QGEMM_BACKEND` caps the rivals too.
    let best = serial().plan(512, weights).unwrap().backend();
    let kernels = unstable::kernels().filter(|kernel| {
        let is_reference = kernel.backend() == Backend::Scalar && kernel.name() != chosen.kernel();
        kernel.is_selectable()
            && kernel.backend() <= best
            && kernel.precision() == chosen.precision()
            && kernel.takes(weights)
            && !is_reference
    });
    let (names, gemms): (Vec<_>, Vec<_>) =
        kernels.filter_map(|kernel| Some((kernel.name(), kernel.force(SerialExecutor)?))).unzip();
    let mut contenders: Vec<_> =
        gemms.iter().map(|gemm| workload.contender(gemm, &x, m).unwrap()).collect();
    let times: Vec<_> = alternate(&mut contenders, seconds).into_iter().zip(names).collect();
    let own = times.iter().find(|(_, name)| *name == chosen.kernel()).unwrap().0;
    let (best, name) = times.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    (own / best, name)
}

fn choice() {
    println!(
        "Percent by which the chosen kernel is slower than the fastest, by M. Weights are cold.\n"
    );
    println!("| Weights | {} | Faster at the worst |", HEIGHTS.map(|m| m.to_string()).join(" | "));
    println!("|---|{}---|", "--:|".repeat(HEIGHTS.len()));
    for kind in Kind::usual() {
        for (n, k) in [(1536, kind.fit(576)), (2048, 4096)] {
            let sample = Sample::new(kind, n, k).unwrap();
            let workload = Workload::new(sample.source().unwrap(), true).unwrap();
            let losses = HEIGHTS.map(|m| match loss(&workload, m, 0.05) {
                (ratio, _) if ratio > SUSPECT => loss(&workload, m, 0.3),
                quick => quick,
            });
            let cells = losses.map(|(ratio, _)| format!("{:.0}", 100.0 * (ratio - 1.0)));
            let worst = losses.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            let faster = if worst.0 > SUSPECT { worst.1 } else { "" };
            println!("| {kind}, {n} × {k} | {} | {faster} |", cells.join(" | "));
        }
    }
}

fn scale() {
    println!("\nTime for each operation, over that at M × 4096 × 4096. Weights are cold.\n");
    println!("| Weights | M | 10 × M | 10 × N | 10 × K |\n|---|--:|--:|--:|--:|");
    let gemm = serial();
    for kind in [Format::Q4_0, Format::Q8_0, Format::Q4K, Format::Bf16].map(Kind::Blocks) {
        let samples = [(4096, 4096), (40960, 4096), (4096, 40960)]
            .map(|(n, k)| Sample::new(kind, n, k).unwrap());
        let [usual, wide, deep] = &samples
            .each_ref()
            .map(|sample| Workload::new(sample.source().unwrap(), true).unwrap());
        for m in [1, 512] {
            let cases = [(usual, m), (usual, 10 * m), (wide, m), (deep, m)];
            let x = floats(10 * m, 4096, 0).unwrap();
            let mut contenders = cases.map(|(workload, m)| {
                workload.contender(&gemm, &x[..m * workload.source.k], m).unwrap()
            });
            let times = alternate(&mut contenders, 2.0);
            let cells: Vec<_> =
                times[1..].iter().map(|time| format!("{:.2}×", time / 10.0 / times[0])).collect();
            println!("| {kind} | {m} | {} |", cells.join(" | "));
        }
    }
}

fn main() {
    let has = |word: &str| std::env::args().any(|argument| argument == word);
    // `cargo test --benches` runs this too, without the flag.
    if has("--bench") && !has("scale") {
        choice();
    }
    if has("--bench") && !has("choice") {
        scale();
    }
}
