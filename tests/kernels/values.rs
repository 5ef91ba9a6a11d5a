//! Values that break arithmetic: extreme codes, tiny and huge scales, NaN.

use fastrand::Rng;
use qgemm::{Format, MatRef, Precision, f16};

use crate::common::{Case, Kind, Source, anatomy, assert_same_bits, each_block, is_dense, to_bf16};
use crate::shared::assert_within_bound;
use crate::{Subject, checks};

checks![CHECKS:
    one_hot_rows_recover_the_weights,
    extreme_codes_saturate_nothing,
    activations_of_every_magnitude_stay_within_the_bound,
    halfway_activations_round_to_even,
    a_non_finite_activation_spoils_only_its_row,
    any_bytes_are_blocks_and_a_non_finite_scale_spoils_only_its_column,
    a_long_k_fits_a_small_stack,
];

checks![BIAS_CHECKS: a_scale_that_is_nothing_beside_its_bias_leaves_the_bias];

checks![POWER_CHECKS: every_power_of_two_stays_within_the_bound];

checks![WHOLE_ZERO_CHECKS: a_group_of_zeros_costs_no_accuracy_whatever_its_scale];

/// The MXFP4 scale of 2¹⁰⁰. Above it, a block's sum in `Int8Fast` may overflow before it meets the scale of X.
const LARGEST_FAST_POWER: u8 = 228;

/// A row for each column of X, in which that column is a one.
fn one_hot_rows_recover_the_weights(subject: Subject) {
    let (n, k) = (19, 256);
    let x = (0..k * k).map(|index| f32::from(index / k == index % k)).collect();
    let case = Case { m: k, x, ..Case::random(subject.kind, [0, n, k], 1) };
    let (y, weights) = (subject.run(&case), case.dequantized());
    for (index, &value) in y.iter().enumerate() {
        // In integers the one is an outlier, which meets the weight as it is.
        let weight = weights[index % n * k + index / n];
        assert_eq!(
            value,
            if subject.precision() == Precision::Bf16 { to_bf16(weight) } else { weight }
        );
    }
}

/// Weights that all have the highest or the lowest code, and are as far from zero as they can be.
pub fn extreme_weights(kind: Kind, n: usize, k: usize, is_highest: bool) -> Source {
    match kind.random(n, k, &mut Rng::with_seed(0)) {
        Source::Blocks(format, mut blocks) => {
            let anatomy = anatomy(format);
            for block in each_block(format, &mut blocks) {
                anatomy.fill_codes(block, anatomy.extreme_codes[usize::from(is_highest)]);
                anatomy.maximize_sub_scales(block);
                anatomy.floats.iter().for_each(|&at| anatomy.set_float(block, at, 1.0));
            }
            Source::Blocks(format, blocks)
        }
        Source::Groups(mut groups) => {
            let top = groups.kind.highest_code();
            groups.codes.fill(if is_highest { top } else { 0 });
            if groups.kind.zeros.is_some() {
                // The first keeps the layout of its kind.
                groups.zeros[1..].fill(if is_highest { 0.0 } else { top.into() });
            }
            Source::Groups(groups)
        }
    }
}

fn extreme_codes_saturate_nothing(subject: Subject) {
    let (n, k) = (17, 256);
    for (is_highest, x) in [(true, 1.0), (true, -1.0), (false, 1.0), (false, -1.0)] {
        let source = extreme_weights(subject.kind, n, k, is_highest);
        let mut case = Case::new([33, n, k], vec![x; 33 * k], source);
        let (y, gemm) = (subject.run(&case), subject.gemm());
        let weight = match subject.kind {
            Kind::Blocks(format) => anatomy(format).extreme_weights[usize::from(is_highest)],
            Kind::Groups(_) => None,
        };
        match (weight, subject.precision()) {
            (_, Precision::Int8Fast) => assert_within_bound(&case, &y, Precision::Int8Fast),
            (Some(weight), _) => {
                let weight = if subject.is_coarse() { to_bf16(weight) } else { weight };
                assert_same_bits(&y, &vec![x * weight * k as f32; y.len()], &case);
            }
            (_, Precision::Bf16) => assert_within_bound(&case, &y, Precision::Bf16),
            // These activations lose nothing to int8.
            _ => assert_within_bound(&case, &y, Precision::F32),
        }
        for m in (1..33).rev() {
            case.m = m;
            case.x.truncate(m * k);
            assert_same_bits(&subject.run_on(&gemm, &case), &y[..m * n], &case);
        }
    }
}

fn activations_of_every_magnitude_stay_within_the_bound(subject: Subject) {
    let (m, k) = (272, subject.kind.k(128));
    let mut case = Case::random(subject.kind, [m, 5, k], 2);
    let mut rng = Rng::with_seed(2);
    for (row, exponent) in case.x.chunks_mut(k).zip(-154..) {
        row.fill_with(|| ((rng.f64() - 0.5) * 2_f64.powi(exponent)) as f32);
    }
    assert_within_bound(&case, &subject.run(&case), subject.precision());

    // The largest f32, on weights small enough to keep the result finite.
    let small = match subject.kind.random(1, k, &mut rng) {
        Source::Blocks(format, mut blocks) if !format.can_quantize() => {
            let anatomy = anatomy(format);
            anatomy.set_float(&mut blocks, anatomy.floats[0], 1e-6);
            Source::Blocks(format, blocks)
        }
        Source::Blocks(format, _) => Source::Blocks(
            format,
            format.quantize(MatRef::new(&vec![1e-3; k], 1, k).unwrap()).unwrap(),
        ),
        Source::Groups(mut groups) => {
            groups.scales.fill(f16::from_f32(1e-5).into());
            if groups.kind.has_biases {
                groups.zeros.clone_from(&groups.scales);
            }
            Source::Groups(groups)
        }
    };
    let case = Case::new([1, 1, k], vec![f32::MAX; k], small);
    assert_within_bound(&case, &subject.run(&case), subject.precision());
}

fn halfway_activations_round_to_even(subject: Subject) {
    let mut case = Case::random(subject.kind, [2, 16, 256], 3);
    // With 127 often in every block, its scale is exactly one. Blocks are cut from groups in order.
    let mut seen = [0; 256];
    let mut value = |column| {
        let seen = &mut seen[case.source.group_of(column)];
        *seen += 1;
        if *seen % 3 == 1 { 127.0 } else { (column % 32) as f32 - 15.5 }
    };
    let halfway: Vec<f32> = (0..256).map(&mut value).collect();
    let rounded = halfway.iter().map(|value| value.round_ties_even());
    case.x = halfway.iter().copied().chain(rounded).collect();
    let y = subject.run(&case);
    assert_eq!(y[..16] == y[16..], rounds_to_int8(subject));
}

fn rounds_to_int8(subject: Subject) -> bool {
    matches!(subject.precision(), Precision::Int8 | Precision::Int8Fast)
}

fn a_non_finite_activation_spoils_only_its_row(subject: Subject) {
    let [m, n, k] = [7, 20, subject.kind.k(128)];
    let mut case = Case::random(subject.kind, [m, n, k], 4);
    let (clean, gemm) = (subject.run(&case), subject.gemm());
    for poison in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for place in (0..m * k).step_by(if k > 128 { 17 } else { 7 }) {
            let original = std::mem::replace(&mut case.x[place], poison);
            // Every element is checked below, so the slow reference is asked only once.
            let y = if place == 0 { subject.run(&case) } else { subject.run_on(&gemm, &case) };
            for (index, value) in y.into_iter().enumerate() {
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

fn any_bytes_are_blocks_and_a_non_finite_scale_spoils_only_its_column(subject: Subject) {
    let [m, n, k] = [6, 300, subject.kind.k(64)];
    let mut case = Case::random(subject.kind, [m, n, k], 5);
    // Group-wise scales are checked when they are given, so there every byte is a code.
    if let Source::Blocks(format, blocks) = &mut case.source {
        if !is_dense(*format) {
            Rng::with_seed(5).fill(blocks);
        }
        let halves = [0x7c00, 0xfc00, 0x7bff, 0x8000, 1, 0x7f80, 0xff80, 0x7fc0_u16];
        if *format == Format::Mxfp4 && subject.precision() == Precision::Int8Fast {
            each_block(*format, blocks)
                .for_each(|block| block[0] = block[0].min(LARGEST_FAST_POWER));
        }
        // The high half of an f32 is a bf16.
        let places = if *format == Format::F32 { &[2] } else { anatomy(*format).floats };
        let fields = places.iter().flat_map(|at| halves.map(|half| (at, half)));
        for (row, (&at, half)) in blocks.chunks_mut(format.byte_len(1, k).unwrap()).zip(fields) {
            row[at..at + 2].copy_from_slice(&half.to_le_bytes());
        }
    }
    let is_power = matches!(subject.kind, Kind::Blocks(Format::Mxfp4));
    if is_power || matches!(subject.kind, Kind::Blocks(Format::Bf16 | Format::F32)) {
        // Some weights are near the largest f32.
        case.x.iter_mut().for_each(|value| *value /= 1024.0);
    }
    let case = Case::new([m, n, k], case.x, case.source);
    let weights = case.dequantized();
    for (index, value) in subject.run(&case).into_iter().enumerate() {
        let finite = weights[index % n * k..][..k].iter().all(|weight| weight.is_finite());
        // `Int8` never rounds an MXFP4 weight to f32, so none is infinite there.
        let expected = finite || is_power && subject.precision() == Precision::Int8;
        assert_eq!(value.is_finite(), expected, "column {}", index % n);
    }
}

fn a_group_of_zeros_costs_no_accuracy_whatever_its_scale(subject: Subject) {
    let shape @ [_, n, k] = [3, 5, 256];
    let case = Case::random(subject.kind, shape, 8);
    let Source::Groups(mut groups) = case.source.clone() else { panic!("{case} has no groups") };
    // The first group of the last row.
    let header = (n - 1) * groups.scales.len() / n;
    for column in (0..k).filter(|&column| case.source.group_of(column) == 0) {
        groups.codes[(n - 1) * k + column] = groups.zeros[header] as u8;
    }
    let [small, large] = [0.0, 4096.0].map(|scale| {
        groups.scales[header] = scale;
        subject.run(&Case::new(shape, case.x.clone(), Source::Groups(groups.clone())))
    });
    assert_same_bits(&large, &small, &case);
}

fn a_scale_that_is_nothing_beside_its_bias_leaves_the_bias(subject: Subject) {
    let shape = [3, 5, 256];
    let case = Case::random(subject.kind, shape, 8);
    let Source::Groups(mut groups) = case.source else { panic!("{case} has no groups") };
    groups.scales[..4].copy_from_slice(&[0.0, -0.0, 0.5_f32.powi(24), 0.0]);
    groups.zeros[..4].copy_from_slice(&[0.5, -0.25, 32768.0, 0.0]);
    let case = Case::new(shape, case.x, Source::Groups(groups));
    let mut row = [0.0; 256];
    case.weights.read_row(0, &mut row).unwrap();
    assert_eq!(row, case.dequantized()[..256]);
    let y = subject.run(&case);
    assert!(y.iter().all(|value| value.is_finite()), "{case}");
    if subject.precision() != Precision::Int8Fast {
        assert_within_bound(&case, &y, subject.precision());
    }
}

/// Up to the largest scale whose weights are all finite.
fn every_power_of_two_stays_within_the_bound(subject: Subject) {
    let powers = if subject.precision() == Precision::Int8Fast {
        1 + usize::from(LARGEST_FAST_POWER)
    } else {
        253
    };
    let shape @ [_, _, k] = [24, powers, 64];
    let case = Case::random(subject.kind, shape, 9);
    let (mut blocks, mut x) = (case.blocks(), case.x);
    for (index, block) in each_block(Format::Mxfp4, &mut blocks).enumerate() {
        block[0] = (index / 2) as u8;
    }
    for (row, exponent) in x.chunks_mut(k).zip((10..).step_by(5)) {
        row.iter_mut().for_each(|value| *value *= 0.5_f32.powi(exponent));
    }
    let case = Case::of_blocks(Format::Mxfp4, shape, x, blocks);
    assert_within_bound(&case, &subject.run(&case), subject.precision());
}

fn a_long_k_fits_a_small_stack(subject: Subject) {
    let case = Case::random(subject.kind, [6, 17, 32768], 7);
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    thread.spawn(move || subject.run(&case)).unwrap().join().unwrap();
}
