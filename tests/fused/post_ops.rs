//! Activation functions, gates, and adding to Y.

use fastrand::Rng;
use qgemm::{
    Activations, Element, Error, Format, Gemm, MatMut, MatRef, MatmulOptions, Nonlinearity,
    PackedWeights, Precision, bf16, f16,
};

use crate::common::{Kind, assert_same_bits, random_floats, serial};
use crate::{any_kind, assert_same, gemms, product, random_weights};

pub const FUNCTIONS: [Nonlinearity; 3] =
    [Nonlinearity::Silu, Nonlinearity::Gelu, Nonlinearity::GeluTanh];

/// The function alone: where K is zero, the sums are the bias.
fn applied(gemm: &Gemm, function: Nonlinearity, values: &[f32]) -> Vec<f32> {
    let weights = PackedWeights::from_blocks(Format::Q8_0, &[], values.len(), 0).unwrap();
    product(gemm, &[], 1, &weights, MatmulOptions::new().bias(values).apply(function))
}

fn exact(function: Nonlinearity, x: f64) -> f64 {
    match function {
        Nonlinearity::Silu => x / (1.0 + (-x).exp()),
        Nonlinearity::Gelu => 0.5 * x * libm::erfc(-x / 2_f64.sqrt()),
        _ => {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            0.5 * x * (1.0 + inner.tanh())
        }
    }
}

#[test]
fn each_function_is_within_its_bound_and_the_same_on_every_back_end() {
    let every_size = (0..=u32::MAX).step_by(20_011).map(f32::from_bits);
    let near_zero = (-100_000..100_000).map(|step| step as f32 / 997.0);
    let ends = [f32::MAX, f32::MIN, f32::INFINITY, f32::NEG_INFINITY];
    let values: Vec<f32> = every_size.chain(near_zero).chain(ends).collect();
    let gemms = gemms(Precision::Int8);
    for function in FUNCTIONS {
        let results = applied(&gemms[0], function, &values);
        for (&x, &result) in values.iter().zip(&results) {
            if x.is_finite() {
                let error = (f64::from(result) - exact(function, x.into())).abs();
                let bound = f64::from(x.abs()) / f64::from(1 << 21) + f64::from(f32::from_bits(1));
                assert!(error <= bound, "{function:?}({x:e}) is {result:e}, off by {error:e}");
            } else {
                assert!(!result.is_finite(), "{function:?}({x})");
            }
        }
        for gemm in &gemms[1..] {
            assert_same_bits(
                &applied(gemm, function, &values),
                &results,
                format_args!("{function:?}"),
            );
        }
    }
}

#[test]
fn every_ending_equals_its_parts() {
    let gemms = [Precision::Int8, Precision::F32].map(gemms);
    for (seed, kind) in (0..).zip(Kind::all().repeat(3)) {
        let rng = &mut Rng::with_seed(seed);
        let (m, n, k) =
            ([1, 3, 7, 40, 139][rng.usize(..5)], rng.usize(1..300), 256 * rng.usize(..3));
        let gate_kind = if rng.bool() { kind } else { any_kind(rng) };
        let [weights, gate] = [kind, gate_kind].map(|kind| random_weights(kind, n, k, rng));
        let [x, bias, gate_bias, residual] =
            [m * k, n, n, m * n].map(|len| random_floats(len, rng));
        let (function, is_gated, adds) =
            (FUNCTIONS.get(rng.usize(..4)).copied(), rng.bool(), rng.bool());
        let gemms = &gemms[usize::from(seed % 4 == 3)];

        let (plain, last) = (MatmulOptions::new(), gemms.last().unwrap());
        let activate = |values: Vec<f32>| match function {
            Some(function) => applied(&gemms[0], function, &values),
            None => values,
        };
        let mut expected = product(last, &x, m, &weights, plain.bias(&bias));
        let mut options = function.map_or(plain, |function| plain.apply(function)).bias(&bias);
        if is_gated {
            let factors = activate(product(last, &x, m, &gate, plain.bias(&gate_bias)));
            expected.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            options = options.gate(&gate).gate_bias(&gate_bias);
        } else {
            expected = activate(expected);
        }
        if adds {
            expected.iter_mut().zip(&residual).for_each(|(value, y)| *value += y);
            options = options.add_to_y();
        }
        // The scalar kernels are slow.
        for gemm in &gemms[usize::from(m > 7)..] {
            let mut y = residual.clone();
            let (x, out) = (MatRef::new(&x, m, k).unwrap(), MatMut::new(&mut y, m, n).unwrap());
            let report = gemm.matmul_with(x, &weights, out, options).unwrap();
            assert_same(
                &y,
                &expected,
                format_args!("seed {seed}: {kind}, {gate_kind}, {m} × {n} × {k}, {report:?}"),
            );
        }
    }
}

#[test]
fn a_narrow_y_is_rounded_once_and_its_padding_is_untouched() {
    fn check<T: Element + Into<f32>>(round: fn(f32) -> T) {
        let (rng, [m, n, k, stride]) = (&mut Rng::with_seed(0), [37, 45, 256, 50]);
        let (weights, x) = (random_weights(Format::Q4_0, n, k, rng), random_floats(m * k, rng));
        let before: Vec<T> = random_floats(m * stride, rng).into_iter().map(round).collect();
        let sums = product(&serial(), &x, m, &weights, MatmulOptions::new());
        let expected = before.iter().enumerate().map(|(at, &y)| match (at / stride, at % stride) {
            (row, column) if column < n => round(y.into() + sums[row * n + column]).into(),
            _ => y.into(),
        });
        let expected: Vec<f32> = expected.collect();
        for gemm in gemms(Precision::Int8) {
            let mut y = before.clone();
            let out = MatMut::with_stride(&mut y, m, n, stride).unwrap();
            gemm.matmul_with(
                MatRef::new(&x, m, k).unwrap(),
                &weights,
                out,
                MatmulOptions::new().add_to_y(),
            )
            .unwrap();
            assert_same_bits(
                &y.into_iter().map(Into::into).collect::<Vec<_>>(),
                &expected,
                "narrow",
            );
        }
    }
    check(|value| value);
    check(f16::from_f32);
    check(bf16::from_f32);
}

#[test]
fn a_gate_is_corrected_for_the_zero_point_of_x() {
    let (rng, [m, n, k]) = (&mut Rng::with_seed(0), [5, 40, 256]);
    let codes: Vec<u8> = (0..m * k).map(|_| rng.u8(..)).collect();
    let x = Activations::quantized(MatRef::new(&codes, m, k).unwrap(), 0.01, 77).unwrap();
    for gemm in gemms(Precision::Int8) {
        let [up, gate] =
            [Format::Q4_0, Format::Q6K].map(|format| random_weights(format, n, k, rng));
        let plain = MatmulOptions::new();
        let [fused, ups, gates] =
            [(&up, plain.gate(&gate)), (&up, plain), (&gate, plain)].map(|(weights, options)| {
                let mut y = vec![0.0; m * n];
                gemm.matmul_with(x, weights, MatMut::new(&mut y, m, n).unwrap(), options).unwrap();
                y
            });
        assert_same_bits(
            &fused,
            &ups.iter().zip(gates).map(|(up, gate)| up * gate).collect::<Vec<_>>(),
            "codes",
        );
    }
}

#[test]
fn a_gate_that_does_not_suit_is_refused() {
    let rng = &mut Rng::with_seed(0);
    let all = [[4, 64], [5, 64], [4, 32]].map(|[n, k]| random_weights(Format::Q8_0, n, k, rng));
    let ([weights, taller, shorter], plain) = (&all, MatmulOptions::new().add_to_y());
    for (options, message) in [
        (plain.gate(taller), "`gate` has 5 rows, but needs 4"),
        (plain.gate(shorter), "`gate` has 32 columns, but needs 64"),
        (plain.gates(&all), "`gates` has length 3, but its shape needs 1"),
        (
            plain.gate(weights).gate_bias(&[0.0; 3]),
            "`gate_bias` has length 3, but its shape needs 4",
        ),
        (plain.gate_bias(&[0.0; 4]), "`gate_bias` is given, but there is no gate"),
    ] {
        let (x, mut y) = (MatRef::new(&[1.0_f32; 64], 1, 64).unwrap(), [7.0_f32; 4]);
        let error: Error = serial()
            .matmul_with(x, weights, MatMut::new(&mut y, 1, 4).unwrap(), options)
            .unwrap_err();
        assert_eq!((&*error.to_string(), y), (message, [7.0; 4]));
    }
}
