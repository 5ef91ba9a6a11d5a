//! What an engine calls: short products on several threads, and fused calls.

#[path = "../tests/common/mod.rs"]
mod common;

use std::hint::black_box;

use bench_kit::table::duration;
use bench_kit::timing::{Contender, alternate, repeated};
use fastrand::Rng;
use qgemm::{Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity, PackedWeights, Target};

use common::{Case, random_floats};

const SECONDS_EACH: f64 = 2.0;

/// The widths of SmolLM2-135M.
const HIDDEN: usize = 576;
const INNER: usize = 1536;
const KV: usize = 192;

fn gemm_on(threads: usize) -> Gemm {
    bench_kit::on_threads(threads).unwrap().build().unwrap()
}

fn q4_0(n: usize, k: usize) -> PackedWeights {
    Case::random(Format::Q4_0, [0, n, k], 0).weights
}

fn floats(len: usize) -> Vec<f32> {
    random_floats(len, &mut Rng::with_seed(0))
}

fn multiply(
    gemm: &Gemm,
    x: &[f32],
    weights: &PackedWeights,
    y: &mut [f32],
    options: MatmulOptions<'_>,
) {
    let (m, n, k) = (x.len() / weights.k(), weights.n(), weights.k());
    let (x, y) = (MatRef::new(x, m, k).unwrap(), MatMut::new(y, m, n).unwrap());
    gemm.matmul_with(x, weights, y, options).unwrap();
}

/// A contender with two buffers of `len` values to itself.
fn with_buffers<'a>(
    len: usize,
    mut call: impl FnMut(&mut [f32], &mut [f32]) + 'a,
) -> Contender<'a> {
    let [mut a, mut b] = [vec![0.0; len], vec![0.0; len]];
    repeated(move || call(black_box(&mut a), black_box(&mut b)))
}

fn fused<'a>(
    gemm: &'a Gemm,
    x: &'a [f32],
    weights: &'a PackedWeights,
    options: MatmulOptions<'a>,
) -> Contender<'a> {
    with_buffers(x.len() / weights.k() * weights.n(), move |y, _| {
        multiply(gemm, x, weights, y, options)
    })
}

fn short_products() {
    println!("| M × N × K | 1 thread | 2 threads | 8 threads |\n|---|--:|--:|--:|");
    let gemms = [1, 2, 8].map(gemm_on);
    for [m, n, k] in [[1, HIDDEN, INNER], [1, INNER, HIDDEN], [128, 4096, 4096]] {
        let (weights, x) = (&q4_0(n, k), &floats(m * k));
        let mut contenders = gemms.each_ref().map(|gemm| {
            with_buffers(m * n, move |y, _| multiply(gemm, x, weights, y, MatmulOptions::new()))
        });
        let times: Vec<_> =
            alternate(&mut contenders, SECONDS_EACH).into_iter().map(duration).collect();
        println!("| {m} × {n} × {k} | {} |", times.join(" | "));
    }
}

/// The parts are plain products, and the loops that an engine would write around them.
fn fused_calls(gemm: &Gemm, m: usize) {
    let compare = |name: &str, mut pair: [Contender<'_>; 2]| {
        let times = alternate(&mut pair, SECONDS_EACH);
        let (parts, fused) = (duration(times[0]), duration(times[1]));
        println!("| {name} | {m} | {parts} | {fused} | {:.2}× |", times[0] / times[1]);
    };
    let (x, inner, bias, plain) =
        (&floats(m * HIDDEN), &floats(m * INNER), &floats(INNER), MatmulOptions::new());
    let [gate, up, down] = &[q4_0(INNER, HIDDEN), q4_0(INNER, HIDDEN), q4_0(HIDDEN, INNER)];
    let silu = |value: f32| value / (1.0 + (-value).exp());

    let qkv = &[HIDDEN, KV, KV].map(|n| q4_0(n, HIDDEN));
    let [mut a, mut b] = [(); 2].map(|()| qkv.each_ref().map(|weights| vec![0.0; m * weights.n()]));
    let parts = repeated(|| {
        qkv.iter().zip(&mut a).for_each(|(weights, y)| multiply(gemm, x, weights, y, plain))
    });
    let together = repeated(|| {
        let mut weights = qkv.iter();
        let mut targets = b.each_mut().map(|y| {
            let weights = weights.next().unwrap();
            Target::new(weights, MatMut::new(y, m, weights.n()).unwrap())
        });
        gemm.matmul_many(MatRef::new(x, m, HIDDEN).unwrap(), &mut targets).unwrap();
    });
    compare("Q, K and V", [parts, together]);

    let parts = with_buffers(m * INNER, |y, gates| {
        multiply(gemm, x, gate, gates, plain);
        multiply(gemm, x, up, y, plain);
        y.iter_mut().zip(gates).for_each(|(y, gate)| *y *= silu(*gate));
    });
    compare(
        "SiLU of gate, times up",
        [parts, fused(gemm, x, up, plain.gate(gate).apply(Nonlinearity::Silu))],
    );

    let gelu =
        |value: f32| 0.5 * value * (1.0 + libm::erff(value * std::f32::consts::FRAC_1_SQRT_2));
    for (name, function) in [("SiLU", Nonlinearity::Silu), ("GELU", Nonlinearity::Gelu)] {
        let parts = with_buffers(m * INNER, |y, _| {
            multiply(gemm, x, up, y, plain);
            y.iter_mut().for_each(|y| {
                *y = if function == Nonlinearity::Silu { silu(*y) } else { gelu(*y) }
            });
        });
        compare(name, [parts, fused(gemm, x, up, plain.apply(function))]);
    }

    let parts = with_buffers(m * INNER, |y, _| {
        multiply(gemm, x, up, y, plain);
        y.chunks_mut(INNER).for_each(|y| y.iter_mut().zip(bias).for_each(|(y, bias)| *y += bias));
    });
    compare("Bias", [parts, fused(gemm, x, up, plain.bias(bias))]);

    let parts = with_buffers(m * HIDDEN, |y, sums| {
        multiply(gemm, inner, down, sums, plain);
        y.iter_mut().zip(sums).for_each(|(y, sum)| *y += *sum);
    });
    compare("Residual", [parts, fused(gemm, inner, down, plain.add_to_y())]);
}

fn main() {
    // `cargo test --benches` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    short_products();
    println!("\n| Call | M | Parts | Fused | Gain |\n|---|--:|--:|--:|--:|");
    for m in [1, 512] {
        fused_calls(&gemm_on(2), m);
    }
}
