//! `matmul_heads` and `matmul_heads_transposed`.

use fastrand::Rng;
use qgemm::{Gemm, Heads, MatMut, Precision};

use crate::case::{Exact, FLOATS, Tensor, assert_within_bound, random_size};
use crate::common::{Cpu, assert_same_bits, reference};

#[test]
fn either_product_gives_the_references_bits_within_the_bound_of_f64() {
    for seed in 0..36 {
        let (rng, transposes) = (&mut Rng::with_seed(seed as u64), seed % 2 == 0);
        let (format, sequences, shared, group) =
            (Heads::FORMATS[seed / 4], rng.usize(1..=2), rng.usize(1..=2), rng.usize(1..=6));
        let tokens = if seed % 4 < 2 { rng.usize(1..=2) } else { rng.usize(5..=5 + 100 / group) };
        let (rows, size, factor) =
            (rng.usize(..150), random_size(format, 70, rng), rng.f32() - 0.5);
        let (depth, columns) = if transposes { (size, rows) } else { (rows, size) };
        let a = Tensor::random(
            rng.choice(FLOATS).unwrap(),
            [sequences, tokens, shared * group, depth],
            rng,
        );
        let b = Tensor::random(format, [sequences, rows, shared, size], rng);

        let run = |gemm: &Gemm| {
            let mut y = vec![f32::NAN; a.places().count() * columns];
            let out = MatMut::new(&mut y, sequences * tokens, shared * group * columns).unwrap();
            let multiply =
                if transposes { Gemm::matmul_heads_transposed } else { Gemm::matmul_heads };
            a.with(|a| b.with(|b| multiply(gemm, a, b, factor, out).unwrap()));
            y
        };
        let (left, right, mut exact) = (a.values(), b.values(), Vec::new());
        for place @ [sequence, _, head] in a.places() {
            exact.extend((0..columns).map(|column| {
                let row = left(place);
                let terms = row.iter().enumerate().map(|(index, value)| {
                    let (token, at) = if transposes { (column, index) } else { (index, column) };
                    f64::from(factor) * value * right([sequence, token, head / group])[at]
                });
                let reach: f64 = terms.clone().map(f64::abs).sum();
                Exact {
                    value: terms.sum(),
                    sums: (depth as f64 + 4.0) * reach * 2_f64.powi(-24),
                    ..Exact::default()
                }
            }));
        }
        let (expected, context) =
            (run(&reference(Precision::F32)), format!("seed {seed}, {a:?} by {b:?}"));
        assert_within_bound(&expected, &exact, Precision::F32, &context);
        for (index, cpu) in Cpu::all().into_iter().enumerate() {
            let gemm = cpu.custom_team(1 + 3 * index, |workers, job| (0..workers).for_each(job));
            assert_same_bits(&run(&gemm), &expected, format_args!("{context} on {}", cpu.name()));
        }
    }
}
