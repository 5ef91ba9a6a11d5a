//! A feed-forward layer of 128 experts, with the shapes of Qwen3-30B-A3B, from memory.

use bench_kit::ceiling::ReadCeiling;
use bench_kit::data::{Sample, floats};
use bench_kit::kind::Kind;
use bench_kit::mixture::Tokens;
use bench_kit::timing::{alternate, repeated};
use bench_kit::workload::Workload;
use qgemm::{Format, MatmulOptions, Nonlinearity};

const HIDDEN: usize = 2048;
const INNER: usize = 768;
const ACTIVE: usize = 8;
const EXPERTS: usize = 128;

/// Enough for their weights to leave the cache.
const LAYERS: usize = 2;

/// The dense product that a prompt is compared with.
const DENSE: [usize; 3] = [512, 4096, 4096];

const SECONDS_EACH: f64 = 3.0;

fn compare(format: Format, threads: usize) {
    let gemm = &bench_kit::on_threads(threads).unwrap().build().unwrap();
    let sample = |n, k| Sample::new(Kind::Blocks(format), n, k).unwrap();
    let stack = |[n, k]: [usize; 2]| {
        let blocks = sample(n, k).codes.repeat(EXPERTS);
        gemm.pack_stacked_blocks(format, &blocks, EXPERTS, n, k).unwrap()
    };
    let layers =
        &[(); LAYERS].map(|()| [[INNER, HIDDEN], [INNER, HIDDEN], [HIDDEN, INNER]].map(stack));
    let mixture = |tokens| {
        let new = || Tokens::new(tokens, [ACTIVE, EXPERTS], [HIDDEN; 2]).unwrap();
        let (mut all, mut turns) = ([(); LAYERS].map(|()| new()), (0..LAYERS).cycle());
        repeated(move || {
            let layer = turns.next().unwrap();
            let [gates, ups, downs] = &layers[layer];
            let options = MatmulOptions::new().gates(gates).apply(Nonlinearity::Silu).downs(downs);
            all[layer].run(gemm, ups, options).unwrap();
        })
    };

    let read = ReadCeiling::new(threads).unwrap();
    let times = alternate(&mut [mixture(1), read.contender()], SECONDS_EACH);
    let bytes = 3 * ACTIVE * format.byte_len(INNER, HIDDEN).unwrap();
    let (speed, ceiling) = (1e-9 * bytes as f64 / times[0], 1e-9 / times[1]);
    print!("| {format} | {threads} | {speed:.1} | {ceiling:.1} | {:.0}% ", 100.0 * speed / ceiling);

    let [m, n, k] = DENSE;
    let (dense, x) = (sample(n, k), floats(m, k, 0).unwrap());
    let dense = Workload::new(dense.source().unwrap(), false).unwrap();
    let times = alternate(&mut [mixture(m), dense.contender(gemm, &x, m).unwrap()], SECONDS_EACH);
    let speed = 2e-9 * (3 * ACTIVE * m * INNER * HIDDEN) as f64 / times[0];
    let dense = 2e-9 * (m * n * k) as f64 / times[1];
    println!("| {speed:.0} | {dense:.0} | {:.0}% |", 100.0 * speed / dense);
}

fn main() {
    // `cargo test --benches` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    println!(
        "| Weights | Threads | One token, GB/s | Ceiling | Share | 512 tokens, GOPS | Dense | Share |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for format in [Format::Q4_0, Format::Q4K, Format::Q8_0] {
        (1..=2).for_each(|threads| compare(format, threads));
    }
}
