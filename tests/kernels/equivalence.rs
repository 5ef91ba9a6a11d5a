//! Shapes, strides and element types: always the reference's bits.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use qgemm::{Backend, Element, MatMut, MatRef, MatmulOptions, RayonExecutor, bf16, f16, unstable};

use crate::common::{Case, Kind, assert_same_bits, random_floats};
use crate::shared::assert_within_bound;
use crate::{Subject, checks};

checks![CHECKS:
    random_products_equal_the_reference,
    heights_around_each_tile_edge_equal_the_reference,
    a_row_has_the_same_bits_in_any_batch,
];
checks![SLOW_CHECKS:
    products_of_many_tasks_and_kc_equal_the_reference_on_any_threads,
    every_tuning_gives_the_same_bits,
];

trait Float: Element + Into<f32> {
    const NARROW: fn(f32) -> Self;
}

impl Float for f32 {
    const NARROW: fn(f32) -> Self = |value| value;
}

impl Float for f16 {
    const NARROW: fn(f32) -> Self = f16::from_f32;
}

impl Float for bf16 {
    const NARROW: fn(f32) -> Self = bf16::from_f32;
}

#[derive(Clone, Debug)]
struct Trial {
    shape: [usize; 3],
    padding: [usize; 2],
    types: (usize, usize),
    has_bias: bool,
    seed: u64,
}

fn random_products_equal_the_reference(subject: Subject) {
    // Small shapes meet every edge. The others are long enough for several KC.
    let shape =
        prop_oneof![3 => [1..24_usize, 1..150, 1..256], 1 => [1..8_usize, 1..80, 256..2880]];
    let parts = (shape, [0..20_usize, 0..20], (0..3_usize, 0..3_usize), any::<(bool, u64)>());
    let trials = parts.prop_map(|([m, n, k], padding, types, (has_bias, seed))| Trial {
        shape: [m, n, subject.kind.k(k)],
        padding,
        types,
        has_bias,
        seed,
    });
    let config = Config { cases: 96, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&trials, |trial| {
        let compare = [
            [compare::<f32, f32>, compare::<f32, f16>, compare::<f32, bf16>],
            [compare::<f16, f32>, compare::<f16, f16>, compare::<f16, bf16>],
            [compare::<bf16, f32>, compare::<bf16, f16>, compare::<bf16, bf16>],
        ];
        compare[trial.types.0][trial.types.1](subject, &trial);
        Ok(())
    });
    outcome.unwrap();
}

/// The expected Y comes from a dense f32 product. Bias, rounding and padding are added here.
fn compare<X: Float, Y: Float>(subject: Subject, trial: &Trial) {
    let [m, n, k] = trial.shape;
    let (x_stride, y_stride) = (k + trial.padding[0], n + trial.padding[1]);
    let mut case = Case::random(subject.kind, trial.shape, trial.seed);
    let bias = random_floats(n, &mut Rng::with_seed(!trial.seed));

    let mut x = vec![X::NARROW(f32::NAN); m * x_stride];
    for (index, value) in case.x.iter_mut().enumerate() {
        x[index / k * x_stride + index % k] = X::NARROW(*value);
        *value = X::NARROW(*value).into();
    }
    let mut expected = vec![f32::NAN; m * y_stride];
    for (index, sum) in subject.expected(&case).into_iter().enumerate() {
        let value = if trial.has_bias { sum + bias[index % n] } else { sum };
        expected[index / n * y_stride + index % n] = Y::NARROW(value).into();
    }

    let mut y = vec![Y::NARROW(f32::NAN); m * y_stride];
    let plain = MatmulOptions::new();
    let product = subject.gemm().matmul_with(
        MatRef::with_stride(&x, m, k, x_stride).unwrap(),
        &case.weights,
        MatMut::with_stride(&mut y, m, n, y_stride).unwrap(),
        if trial.has_bias { plain.bias(&bias) } else { plain },
    );
    subject.assert_ran(product.unwrap(), &case.weights);
    let y: Vec<f32> = y.into_iter().map(Y::into).collect();
    assert_same_bits(&y, &expected, format_args!("{trial:?}"));
}

fn heights_around_each_tile_edge_equal_the_reference(subject: Subject) {
    for m in [1, 2, 3, 4, 5, 6, 7, 15, 16, 17, 31, 32, 33, 48, 49, 65] {
        let case = Case::random(subject.kind, [m, 32, 256], m as u64);
        assert_within_bound(&case, &subject.run(&case), subject.precision());
    }
}

fn products_of_many_tasks_and_kc_equal_the_reference_on_any_threads(subject: Subject) {
    let shapes = match subject.kind {
        Kind::Blocks(_) => [[139, 277, 1312], [3, 1100, 1568]],
        // Whole groups, so that the weights keep this kernel's layout.
        Kind::Groups(_) => [[139, 277, 1280], [3, 1100, 1536]],
    };
    // Tile kernels change the order of their loops once X outgrows a quarter of L2.
    let deep = (subject.kernel.backend() == Backend::Amx).then_some([113, 70, 4864]);
    for shape in shapes.into_iter().chain(deep) {
        let case = Case::random(subject.kind, shape, 7);
        let serial = subject.run(&case);
        let gemm = subject.kernel.force(RayonExecutor::with_threads(3).unwrap()).unwrap();
        assert!(gemm.plan(case.m, &case.weights).unwrap().threads() > 1);
        assert_same_bits(&subject.run_on(&gemm, &case), &serial, &case);
    }
}

fn a_row_has_the_same_bits_in_any_batch(subject: Subject) {
    let (n, k) = (40, 256);
    let mut case = Case::random(subject.kind, [1, n, k], 0);
    let (row, alone) = (case.x.clone(), subject.run(&case));
    for m in [4, 17, 33] {
        for place in [0, m / 2, m - 1] {
            (case.m, case.x) = (m, random_floats(m * k, &mut Rng::with_seed(place as u64)));
            case.x[place * k..][..k].copy_from_slice(&row);
            assert_same_bits(
                &subject.run_on(&subject.gemm(), &case)[place * n..][..n],
                &alone,
                &case,
            );
        }
    }
}

fn every_tuning_gives_the_same_bits(subject: Subject) {
    // Tunings differ in the streams of decoding, which go by the rows, and otherwise in KC and MC.
    let decodes = subject.kernel.name().contains("decode");
    let shapes = if decodes {
        &[[1, 250, 256], [2, 250, 256], [9, 250, 256]][..]
    } else {
        &[[67, 70, 1280]]
    };
    for &shape in shapes {
        let case = Case::random(subject.kind, shape, 3);
        let expected = subject.run(&case);
        for tuning in unstable::tunings() {
            let y = subject.run_on(&unstable::tuned(subject.gemm(), tuning), &case);
            assert_same_bits(&y, &expected, format_args!("{case}, tuned as {tuning:?}"));
        }
    }
}
