//! The formats and the scalar reference, against oracles that share nothing with them: fixtures
//! that PyPI's `gguf` wrote (`tools/scripts/make_fixtures.py`), and f64 arithmetic.

mod common;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use qgemm::{Format, MatRef, Precision};

use common::{Case, Kind, assert_same_bits, is_dense, reference};

const SHAPE: [usize; 3] = [3, 19, 96];

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn floats(name: &str) -> Vec<f32> {
    bytes(name).as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
}

#[test]
fn quantizing_gives_ggufs_bytes() {
    let weights = floats("weights.f32");
    for format in Format::ALL {
        let blocks = format.quantize(MatRef::new(&weights, SHAPE[1], SHAPE[2]).unwrap()).unwrap();
        assert_eq!(blocks, bytes(&format!("{format}.blocks")), "{format}");
    }
}

#[test]
fn dequantizing_random_bytes_gives_ggufs_bits_before_and_after_packing() {
    for &format in Format::ALL {
        let case =
            Case::of_blocks(format, SHAPE, Vec::new(), bytes(&format!("{format}.noise.blocks")));
        let expected = floats(&format!("{format}.noise.f32"));
        assert_same_bits(&case.dequantized(), &expected, format);
        for (index, expected) in expected.chunks(SHAPE[2]).enumerate() {
            let mut row = vec![0.0; SHAPE[2]];
            case.weights.read_row(index, &mut row).unwrap();
            assert_same_bits(&row, expected, format_args!("{format}, row {index}"));
        }
    }
}

#[test]
fn products_agree_with_numpy() {
    for &format in Format::ALL {
        let case =
            Case::of_blocks(format, SHAPE, floats("x.f32"), bytes(&format!("{format}.blocks")));
        let (expected, weights) = (floats(&format!("{format}.product.f32")), case.dequantized());
        // Int8's step is about 2% of a unit activation, so its error is about 0.6% of a row's norm.
        for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Int8, 0.03)] {
            let y = case.run(&reference(precision));
            case.assert_within_bound(&y, if is_dense(format) { Precision::F32 } else { precision });
            for (index, (y, expected)) in y.iter().zip(&expected).enumerate() {
                let row = &weights[index % SHAPE[1] * SHAPE[2]..][..SHAPE[2]];
                let norm = row.iter().map(|w| w * w).sum::<f32>().sqrt();
                assert!((y - expected).abs() <= tolerance * norm, "{format}, {precision}, {index}");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_reference_is_within_its_bound_of_an_f64_product(
        kind in prop::sample::select(Kind::all()),
        [m, n, k] in [1..6_usize, 1..40, 1..640],
        seed: u64,
    ) {
        let case = Case::random(kind, [m, n, k.next_multiple_of(kind.unit())], seed);
        for precision in [Precision::F32, Precision::Int8] {
            let gemm = reference(precision);
            let ran = gemm.plan(m, &case.weights).unwrap().precision();
            case.assert_within_bound(&case.run(&gemm), ran);
        }
    }

    /// Activations that int8 holds exactly leave only f32 rounding, so the tight bound applies.
    #[test]
    fn int8_loses_nothing_but_the_rounding_of_activations(
        kind in prop::sample::select(Kind::all()),
        [m, n, k] in [1..6_usize, 1..40, 1..640],
        seed: u64,
    ) {
        let k = k.next_multiple_of(kind.unit());
        let mut case = Case::random(kind, [m, n, k], seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        for row in case.x.chunks_mut(k) {
            // Each block starts at a multiple of 16 within its group, and gets a code of −127 there.
            let mut groups: Vec<_> = (0..k).map(|_| (2_f32.powi(rng.i32(-9..3)), 0)).collect();
            for (column, value) in row.iter_mut().enumerate() {
                let (step, seen) = &mut groups[case.source.group_of(column)];
                *value = f32::from(if *seen % 16 == 0 { -127 } else { rng.i8(-127..=127) }) * *step;
                *seen += 1;
            }
        }
        case.assert_within_bound(&case.run(&reference(Precision::Int8)), Precision::F32);
    }
}
