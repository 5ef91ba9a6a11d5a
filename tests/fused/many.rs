//! One X and several weights.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use qgemm::{
    Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity, PackedWeights, Precision, Target,
};

use crate::common::{Kind, on_every_cpu, random_floats, serial};
use crate::{any_kind, assert_same, gemms, product, random_weights};

#[track_caller]
fn check(
    gemm: &Gemm,
    x: &[f32],
    m: usize,
    all: &[(&PackedWeights, MatmulOptions<'_>)],
    context: &str,
) {
    let mut ys: Vec<Vec<f32>> =
        all.iter().map(|(weights, _)| vec![f32::NAN; m * weights.n()]).collect();
    let mut targets: Vec<Target<'_>> = (all.iter().zip(&mut ys))
        .map(|(&(weights, options), y)| {
            Target::new(weights, MatMut::new(y, m, weights.n()).unwrap()).with(options)
        })
        .collect();
    let report = gemm.matmul_many(MatRef::new(x, m, all[0].0.k()).unwrap(), &mut targets).unwrap();
    for (&(weights, options), y) in all.iter().zip(&ys) {
        let expected = product(&serial(), x, m, weights, options);
        assert_same(y, &expected, format_args!("{context}: M = {m}, {weights:?}, {report:?}"));
    }
}

#[test]
fn each_y_equals_its_own_product() {
    let gemms = gemms(Precision::Int8);
    for (seed, kind) in (0..).zip(Kind::all().repeat(2)) {
        let rng = &mut Rng::with_seed(seed);
        let (m, k) = ([0, 1, 2, 19, 150][rng.usize(..5)], 256 * rng.usize(1..4));
        // Shuffled groups of one kind have the same layout, but not the same order.
        let weights = [kind, any_kind(rng), kind, kind]
            .map(|kind| random_weights(kind, rng.usize(..12) * 19, k, rng));
        let (x, bias, plain) =
            (random_floats(m * k, rng), random_floats(weights[2].n(), rng), MatmulOptions::new());
        let options =
            [plain, plain.apply(Nonlinearity::Gelu), plain.bias(&bias), plain.gate(&weights[3])];
        let all: Vec<_> = weights.iter().zip(options).take(rng.usize(2..=4)).collect();
        for gemm in &gemms[usize::from(m > 2)..] {
            check(gemm, &x, m, &all, &format!("seed {seed}"));
        }
    }
}

#[test]
fn later_chunks_are_right_too() {
    // Prepared for two formats, these rows take 20 MB or more.
    let (rng, [m, k]) = (&mut Rng::with_seed(0), [301, 32768]);
    let [a, b] = [Format::Q4_0, Format::Q4K].map(|format| random_weights(format, 17, k, rng));
    let all = [(&a, MatmulOptions::new()), (&b, MatmulOptions::new().gate(&a))];
    check(&Gemm::new(), &random_floats(m * k, rng), m, &all, "chunks");
}

#[test]
fn small_products_share_one_parallel_region() {
    on_every_cpu(|cpu| {
        let regions = Arc::new(AtomicUsize::new(0));
        let gemm = cpu.custom({
            let regions = regions.clone();
            move |workers, job| {
                regions.fetch_add(1, SeqCst);
                (0..workers).for_each(job);
            }
        });
        let rng = &mut Rng::with_seed(0);
        let weights = [384, 192, 192].map(|n| random_weights(Format::Q4_0, n, 576, rng));
        assert!(weights.iter().all(|weights| gemm.plan(1, weights).unwrap().threads() == 1));
        let all = weights.each_ref().map(|weights| (weights, MatmulOptions::new()));
        check(&gemm, &random_floats(576, rng), 1, &all, "Q, K and V");
        assert_eq!(regions.load(SeqCst), 1);
    });
}

#[test]
fn one_bad_target_leaves_every_y_untouched() {
    let rng = &mut Rng::with_seed(0);
    let [good, other_k] = [64, 32].map(|k| random_weights(Format::Q8_0, 4, k, rng));
    let (x, mut ys) = (MatRef::new(&[1.0_f32; 64], 1, 64).unwrap(), [[7.0_f32; 4]; 2]);
    let [first, second] = ys.each_mut().map(|y| MatMut::new(y, 1, 4).unwrap());
    let error =
        serial().matmul_many(x, &mut [Target::new(&good, first), Target::new(&other_k, second)]);
    assert_eq!(error.unwrap_err().to_string(), "`x` has 64 columns, but needs 32");
    assert_eq!(ys, [[7.0; 4]; 2]);
    assert_eq!(serial().matmul_many(x, &mut []).unwrap_err().to_string(), "`targets` is empty");
}
