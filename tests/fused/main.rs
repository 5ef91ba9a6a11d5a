//! Fused calls and shards against plain products.

#[path = "../common/mod.rs"]
mod common;

mod blocks;
mod experts;
mod many;
mod post_ops;
mod shards;

use fastrand::Rng;
use qgemm::{Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, Precision, RayonExecutor};

use common::{Cpu, Kind, reference};

/// The reference, and then a CPU for each back end and this machine, on three threads.
fn gemms(precision: Precision) -> Vec<Gemm> {
    let executor = RayonExecutor::with_threads(3).unwrap();
    let builder = Gemm::builder().precision(precision).executor(executor);
    let mut cpus = Cpu::all();
    cpus.retain(|cpu| ["Zen 3", "Skylake", "Zen 5", "Sapphire Rapids"].contains(&cpu.name()));
    let mut gemms = vec![reference(precision)];
    gemms.extend(cpus.into_iter().map(|cpu| cpu.build(builder.clone())));
    gemms.push(builder.build().unwrap());
    gemms
}

/// `k` must suit every kind: a multiple of 256 does.
fn random_weights(kind: impl Into<Kind>, n: usize, k: usize, rng: &mut Rng) -> PackedWeights {
    kind.into().random(n, k, rng).pack(n, k)
}

fn any_kind(rng: &mut Rng) -> Kind {
    rng.choice(Kind::all()).unwrap()
}

/// The `m` rows of `x` times `weights`.
fn product(
    gemm: &Gemm,
    x: &[f32],
    m: usize,
    weights: &PackedWeights,
    options: MatmulOptions<'_>,
) -> Vec<f32> {
    let mut y = vec![f32::NAN; m * weights.n()];
    let (x, out) =
        (MatRef::new(x, m, weights.k()).unwrap(), MatMut::new(&mut y, m, weights.n()).unwrap());
    gemm.matmul_with(x, weights, out, options).unwrap();
    y
}

/// Float kernels may differ in the sign of a zero.
#[track_caller]
fn assert_same(actual: &[f32], expected: &[f32], context: impl std::fmt::Display) {
    let settle = |values: &[f32]| values.iter().map(|value| value + 0.0).collect::<Vec<_>>();
    common::assert_same_bits(&settle(actual), &settle(expected), context);
}
