//! Values that break arithmetic: extreme codes, tiny and huge scales, NaN, outliers.

use approx::assert_relative_eq;
use fastrand::Rng;
use qgemm::{Format, MatRef, Precision, f16};

use crate::common::{BLOCK, Case, assert_same_bits, header_fields};
use crate::{Subject, checks};

checks![
    one_hot_rows_recover_the_weights,
    extreme_codes_saturate_nothing,
    activations_of_every_magnitude_stay_within_the_bound,
    halfway_activations_round_to_even,
    a_non_finite_activation_spoils_only_its_row,
    any_bytes_are_weights_and_a_non_finite_scale_spoils_only_its_column,
    an_outlier_costs_accuracy_only_in_its_block,
    a_long_k_fits_a_small_stack,
];

fn one_hot_rows_recover_the_weights(subject: Subject) {
    let (n, k) = (19, 256);
    let mut case = Case::random(subject.format, [k, n, k], 1);
    case.x = (0..k * k).map(|index| f32::from(index / k == index % k)).collect();
    let (y, weights) = (subject.run(&case), case.dequantized());
    for (index, &value) in y.iter().enumerate() {
        let weight = weights[index % n * k + index / n];
        assert_relative_eq!(value, weight, max_relative = 2.0 * f32::EPSILON, epsilon = 1e-7);
    }
}

fn extreme_codes_saturate_nothing(subject: Subject) {
    let (n, k) = (17, 128);
    let codes: [(u8, f32); 2] = match subject.format {
        Format::Q4_0 => [(0xff, 7.0), (0x00, -8.0)],
        Format::Q4_1 => [(0xff, 16.0), (0x00, 1.0)],
        _ => [(0x7f, 127.0), (0x80, -128.0)],
    };
    for (byte, weight) in codes {
        let mut block = f16::ONE.to_le_bytes().repeat(header_fields(subject.format));
        block.resize(subject.format.byte_len(1, BLOCK).unwrap(), byte);
        for (m, x) in (1..=33).flat_map(|m| [(m, 1.0), (m, -1.0)]) {
            let blocks = block.repeat(n * k / BLOCK);
            let case = Case::new(subject.format, [m, n, k], vec![x; m * k], blocks);
            assert_same_bits(&subject.run(&case), &vec![x * weight * k as f32; m * n], &case);
        }
    }
}

fn activations_of_every_magnitude_stay_within_the_bound(subject: Subject) {
    let (m, k) = (270, 64);
    let mut case = Case::random(subject.format, [m, 5, k], 2);
    let mut rng = Rng::with_seed(2);
    for (row, exponent) in case.x.chunks_mut(k).zip(-152..) {
        row.fill_with(|| ((rng.f64() - 0.5) * 2_f64.powi(exponent)) as f32);
    }
    case.assert_within_bound(&subject.run(&case), subject.precision());

    // The largest f32, on weights small enough to keep the result finite.
    let small = subject.format.quantize(MatRef::new(&[1e-3; BLOCK], 1, BLOCK).unwrap()).unwrap();
    let case = Case::new(subject.format, [1, 1, BLOCK], vec![f32::MAX; BLOCK], small);
    case.assert_within_bound(&subject.run(&case), subject.precision());
}

fn halfway_activations_round_to_even(subject: Subject) {
    let mut case = Case::random(subject.format, [2, 16, BLOCK], 3);
    // With 127 in the block, its scale is exactly one.
    let halfway: Vec<f32> = (0..31).map(|i| i as f32 - 15.5).chain([127.0]).collect();
    let rounded = halfway.iter().map(|value| value.round_ties_even());
    case.x = halfway.iter().copied().chain(rounded).collect();
    let y = subject.run(&case);
    assert_eq!(y[..16] == y[16..], subject.precision() == Precision::Int8);
}

fn a_non_finite_activation_spoils_only_its_row(subject: Subject) {
    let [m, n, k] = [7, 20, 96];
    let mut case = Case::random(subject.format, [m, n, k], 4);
    let clean = subject.run(&case);
    for poison in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for place in (0..m * k).step_by(7) {
            let original = std::mem::replace(&mut case.x[place], poison);
            for (index, value) in subject.run(&case).into_iter().enumerate() {
                let spoiled = index / n == place / k;
                assert!(
                    if spoiled { !value.is_finite() } else { value == clean[index] },
                    "{place}"
                );
            }
            case.x[place] = original;
        }
    }
}

fn any_bytes_are_weights_and_a_non_finite_scale_spoils_only_its_column(subject: Subject) {
    let (format, [m, n, k]) = (subject.format, [6, 300, 64]);
    let Case { x, mut blocks, .. } = Case::random(format, [m, n, k], 5);
    Rng::with_seed(5).fill(&mut blocks);
    let (row_bytes, block_bytes) = (blocks.len() / n, format.byte_len(1, BLOCK).unwrap());
    let scales = [f16::INFINITY, f16::NEG_INFINITY, f16::MAX, f16::NEG_ZERO, f16::from_bits(1)];
    for (row, scale) in blocks.chunks_mut(row_bytes).zip(scales) {
        row[..2].copy_from_slice(&scale.to_le_bytes());
    }
    let case = Case::new(format, [m, n, k], x, blocks);
    for (index, value) in subject.run(&case).into_iter().enumerate() {
        let row = &case.blocks[index % n * row_bytes..][..row_bytes];
        let finite = row
            .chunks(block_bytes)
            .flat_map(|block| block.chunks(2).take(header_fields(format)))
            .all(|field| f16::from_le_bytes([field[0], field[1]]).is_finite());
        assert_eq!(value.is_finite(), finite, "column {}", index % n);
    }
}

fn an_outlier_costs_accuracy_only_in_its_block(subject: Subject) {
    let mut case = Case::random(subject.format, [1, 33, 256], 6);
    case.x.fill(0.5);
    case.x[70] = 1000.0;
    let weights = case.dequantized();
    for (value, row) in subject.run(&case).into_iter().zip(weights.chunks(256)) {
        // Beside 1000, a half rounds to zero. Everywhere else it is exact.
        let lost = |i: usize| subject.precision() == Precision::Int8 && i / BLOCK == 2 && i != 70;
        let terms = (0..256).filter(|&i| !lost(i)).map(|i| f64::from(case.x[i] * row[i]));
        let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), t| (sum + t, size + t.abs()));
        assert!((f64::from(value) - sum).abs() <= 1e-5 * size, "{value} is not {sum}");
    }
}

fn a_long_k_fits_a_small_stack(subject: Subject) {
    let case = Case::random(subject.format, [6, 17, 32768], 7);
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    thread.spawn(move || subject.run(&case)).unwrap().join().unwrap();
}
