//! Static quantization: calibrated floats, and activations that are codes already.

use fastrand::Rng;
use qgemm::{Activations, Gemm, MatMut, MatRef, Precision};

use crate::common::{Case, assert_same_bits, reference};
use crate::shared::{check_once, once};
use crate::values::extreme_weights;
use crate::{Subject, checks};

checks![CHECKS:
    codes_of_either_type_lose_nothing,
    extreme_activation_codes_saturate_nothing,
    a_zero_point_overflows_nothing_at_the_largest_scale,
    the_packed_sums_of_the_rows_round_as_a_product_does,
    calibrated_floats_are_rounded_and_clamped_by_integer_kernels_alone,
];

checks![COARSE_CHECKS: what_is_already_quantized_is_not_rounded_again];

const SCALE: f32 = 0.0371;

fn multiply(gemm: &Gemm, x: Activations<'_>, case: &Case) -> Vec<f32> {
    let mut y = vec![f32::NAN; case.m * case.weights.n()];
    gemm.matmul(x, &case.weights, MatMut::new(&mut y, case.m, case.weights.n()).unwrap()).unwrap();
    y
}

/// Runs u8 `codes`, and checks the result against the reference, i8 codes and an f64 product.
fn run_codes(subject: Subject, case: &Case, codes: &[u8], zero: u8) -> Vec<f32> {
    let (m, n, k) = (case.m, case.weights.n(), case.weights.k());
    let x = Activations::quantized(MatRef::new(codes, m, k).unwrap(), SCALE, zero).unwrap();
    let mut y = vec![f32::NAN; m * n];
    let report = subject.gemm().matmul(x, &case.weights, MatMut::new(&mut y, m, n).unwrap());
    subject.assert_ran(report.unwrap(), &case.weights);
    let scalar = || multiply(&reference(subject.precision()), x, case);
    subject.assert_same(&y, &once((subject.precision(), codes, zero), case, scalar), case);

    let signed = |code: u8| (i16::from(code) - 128) as i8;
    let shifted: Vec<i8> = codes.iter().copied().map(signed).collect();
    let x = Activations::quantized(MatRef::new(&shifted, m, k).unwrap(), SCALE, signed(zero));
    assert_same_bits(&multiply(&subject.gemm(), x.unwrap(), case), &y, case);

    let check = || assert_within_bound(subject.precision(), case, codes, zero, &y);
    check_once(("codes", subject.precision(), codes, zero), case, &y, check);
    y
}

fn assert_within_bound(precision: Precision, case: &Case, codes: &[u8], zero: u8, y: &[f32]) {
    let (n, k) = (case.weights.n(), case.weights.k());
    let (weights, zero) = (case.dequantized(), f64::from(zero));
    let offsets = case.source.offsets(n, k);
    for (index, &actual) in y.iter().enumerate() {
        let (mut exact, mut size) = (0.0, 0.0);
        for (x, w) in (index / n * k..).zip(index % n * k..).take(k) {
            let (offset, code) = (f64::from(offsets[w]), f64::from(codes[x]));
            let weight = f64::from(weights[w]) * f64::from(SCALE);
            exact += (code - zero) * weight;
            size += 256.0 * (weight.abs() + 2.0 * f64::from(SCALE) * offset.abs());
        }
        let roundings = if precision == Precision::F32 { k } else { k.div_ceil(16) };
        let bound = (roundings + 6) as f64 * f64::from(f32::EPSILON) / 2.0 * size;
        assert!((f64::from(actual) - exact).abs() <= bound, "{case}: {actual} is not {exact}");
    }
}

fn codes_of_either_type_lose_nothing(subject: Subject) {
    let mut rng = Rng::with_seed(0);
    for (m, k, zero) in [(1, 256, 128), (5, 99, 0), (7, 256, 255), (18, 1201_usize, 77)] {
        let k = subject.kind.k(k);
        let case = Case::random(subject.kind, [m, 37, k], m as u64);
        let codes: Vec<u8> = (0..m * k).map(|_| rng.u8(..)).collect();
        run_codes(subject, &case, &codes, zero);
    }
}

/// −128, which dynamic quantization never gives, is the hardest code for 16-bit sums.
fn extreme_activation_codes_saturate_nothing(subject: Subject) {
    let [m, n, k] = [7, 17, 256];
    for (is_highest, code) in [(true, 0), (true, 255), (false, 0), (false, 255)] {
        let case =
            Case::new([m, n, k], Vec::new(), extreme_weights(subject.kind, n, k, is_highest));
        run_codes(subject, &case, &vec![code; m * k], 128);
    }
}

fn a_zero_point_overflows_nothing_at_the_largest_scale(subject: Subject) {
    let (n, k) = (17, 256);
    let case = Case::new([1, n, k], Vec::new(), extreme_weights(subject.kind, n, k, true));
    let x = Activations::quantized(MatRef::new(&[0_u8; 256], 1, k).unwrap(), 2_f32.powi(120), 0);
    assert_eq!(multiply(&subject.gemm(), x.unwrap(), &case), vec![0.0; n]);
}

/// Codes of one, at a zero point of one, leave each product less its row's sum.
fn the_packed_sums_of_the_rows_round_as_a_product_does(subject: Subject) {
    let case = Case::random(subject.kind, [1, 150, 700], 3);
    let ones = vec![1_i8; case.weights.k()];
    let x = Activations::quantized(MatRef::new(&ones, 1, ones.len()).unwrap(), SCALE, 1).unwrap();
    assert_eq!(multiply(&subject.gemm(), x, &case), vec![0.0; 150]);
}

fn calibrated_floats_are_rounded_and_clamped_by_integer_kernels_alone(subject: Subject) {
    let ([m, n, k], zero) = ([6, 20, 256], 100_u8);
    let mut case = Case::random(subject.kind, [m, n, k], 1);
    case.x[..4].copy_from_slice(&[1e30, -1e30, 1e-40, SCALE / 2.0]);
    let code = |value: &f32| ((value / SCALE).round_ties_even() + f32::from(zero)) as u8;
    let mut expected = match subject.precision() {
        Precision::F32 => subject.run(&case),
        _ => run_codes(subject, &case, &case.x.iter().map(code).collect::<Vec<_>>(), zero),
    };
    case.x[m * k - 1] = f32::INFINITY;
    expected[(m - 1) * n..].fill(f32::NAN);
    let x = Activations::calibrated(MatRef::new(&case.x, m, k).unwrap(), SCALE, zero).unwrap();
    subject.assert_same(&multiply(&subject.gemm(), x, &case), &expected, &case);
}

fn what_is_already_quantized_is_not_rounded_again(subject: Subject) {
    let ([m, n, k], mut rng) = ([17, 20, 256], Rng::with_seed(2));
    let case = Case::random(subject.kind, [m, n, k], 2);
    let codes: Vec<u8> = (0..m * k).map(|_| rng.u8(..)).collect();
    let codes = Activations::quantized(MatRef::new(&codes, m, k).unwrap(), SCALE, 77).unwrap();
    let floats =
        Activations::calibrated(MatRef::new(&case.x, m, k).unwrap(), SCALE, 77_u8).unwrap();
    let [from_codes, from_floats] = [codes, floats].map(|x| multiply(&subject.gemm(), x, &case));
    if subject.precision() == Precision::Bf16 {
        assert_eq!(from_codes, multiply(&reference(Precision::F32), codes, &case));
        assert_same_bits(&from_floats, &subject.run(&case), &case);
    } else {
        assert_same_bits(&from_codes, &multiply(&reference(Precision::Int8), codes, &case), &case);
        assert_same_bits(
            &from_floats,
            &multiply(&reference(Precision::Int8), floats, &case),
            &case,
        );
    }
}
