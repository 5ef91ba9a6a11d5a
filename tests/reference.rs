//! The formats and the scalar reference, against oracles that share nothing with them: fixtures
//! that PyPI's `gguf` and ggml wrote (`tools/scripts/make_fixtures.py`), and f64 arithmetic.

mod common;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use qgemm::{Format, MatRef, PackedWeights, Precision};

use common::{Case, Kind, assert_same_bits, dequantize, is_dense, reference};

const SHAPE: [usize; 3] = [3, 19, 512];

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn floats(name: &str) -> Vec<f32> {
    bytes(name).as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
}

/// The formats whose quantizers search, and which `gguf` can only dequantize.
const SEARCHED: [Format; 7] =
    [Format::Q2K, Format::Q3K, Format::Q4K, Format::Q5K, Format::Q6K, Format::Iq4Nl, Format::Iq4Xs];

#[test]
fn names_numbers_and_sizes_are_ggufs() {
    let types = String::from_utf8(bytes("types.txt")).unwrap();
    let ours = Format::ALL.iter().map(|&format| {
        let (number, len) = (format.ggml_type(), format.block_len());
        assert_eq!(Format::from_ggml_type(number), Ok(format));
        format!("{format} {number} {len} {}", format.byte_len(1, len).unwrap())
    });
    assert_eq!(ours.collect::<Vec<_>>(), types.lines().collect::<Vec<_>>());
}

#[test]
fn any_bytes_come_back_from_packing() {
    let mut rng = fastrand::Rng::with_seed(0);
    for &format in Format::ALL {
        for (n, blocks) in [(0, 2), (3, 0), (1, 1), (16, 2), (33, 3), (70, 37)] {
            let k = blocks * format.block_len();
            let mut source = vec![0; format.byte_len(n, k).unwrap()];
            rng.fill(&mut source);
            let weights = PackedWeights::from_blocks(format, &source, n, k).unwrap();
            let mut back = vec![0xa5; source.len() + 1];
            assert!(weights.read_blocks(&mut back).is_err());
            weights.read_blocks(&mut back[1..]).unwrap();
            assert!(back[1..] == source, "{format} {n} × {k}");
        }
    }
}

/// ggml's errors on the same weights are from `make_fixtures.py`.
#[test]
fn searching_quantizers_are_about_as_good_as_ggmls() {
    let (weights, theirs) = (floats("plain_weights.f32"), floats("ggml_errors.f32"));
    let (n, k) = (weights.len() / SHAPE[2], SHAPE[2]);
    for (format, theirs) in SEARCHED.into_iter().zip(theirs) {
        let blocks = format.quantize(MatRef::new(&weights, n, k).unwrap()).unwrap();
        let errors =
            dequantize(format, &blocks, n, k).into_iter().zip(&weights).map(|(a, b)| a - b);
        let ours = errors.map(|error| error * error).sum::<f32>().sqrt();
        assert!(ours <= 1.02 * theirs, "{format}: {ours} against {theirs}");

        for constant in [0.0, 1.0, -3.0] {
            let blocks = format.quantize(MatRef::new(&[constant; 256], 1, 256).unwrap()).unwrap();
            let is_close = |value: f32| (value - constant).abs() <= constant.abs() / 512.0;
            assert!(dequantize(format, &blocks, 1, 256).into_iter().all(is_close), "{format}");
        }
    }
}

#[test]
fn quantizing_gives_ggufs_bytes() {
    for &format in Format::ALL.iter().filter(|format| !SEARCHED.contains(format)) {
        // These two refuse what ggml would clip.
        let limit = if matches!(format, Format::Nvfp4 | Format::F8E4m3) { 448.0 } else { f32::MAX };
        let weights: Vec<_> =
            floats("weights.f32").iter().map(|w| w.clamp(-limit, limit)).collect();
        let blocks = format.quantize(MatRef::new(&weights, SHAPE[1], SHAPE[2]).unwrap());
        if format.to_string().starts_with("iq") {
            assert!(
                !format.can_quantize()
                    && blocks.unwrap_err().to_string().contains("read but not written")
            );
        } else {
            assert!(blocks.unwrap() == bytes(&format!("{format}.blocks")), "{format}");
        }
    }
}

/// The fixtures' random bytes do not reach every entry of a codebook. These blocks do, and the
/// weights that `gguf` gives for them are known by their hash.
#[test]
fn every_entry_of_every_codebook_reads_as_ggufs() {
    let hashes = String::from_utf8(bytes("codebooks.txt")).unwrap();
    let formats = Format::ALL.iter().filter(|format| !format.can_quantize());
    for (&format, line) in formats.zip(hashes.lines().chain(std::iter::repeat(""))) {
        let ([n, k], mut state) = ([64, 8192], 1_u32);
        let mut next = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 24) as u8
        };
        let mut blocks: Vec<u8> = (0..format.byte_len(n, k).unwrap()).map(|_| next()).collect();
        // The last byte of IQ1_M, and the second of the others, has the top of the scale.
        let top = if format == Format::Iq1M { 55 } else { 1 };
        common::each_block(format, &mut blocks).for_each(|block| block[top] &= 0xbf);
        let weights = dequantize(format, &blocks, n, k);
        let terms = weights
            .iter()
            .zip((1_u64..).step_by(2))
            .map(|(weight, odd)| odd.wrapping_mul(weight.to_bits().into()));
        assert_eq!(format!("{format} {}", terms.fold(0, u64::wrapping_add)), line);

        let case = Case::of_blocks(
            format,
            [1, n, k],
            common::random_floats(k, &mut fastrand::Rng::with_seed(0)),
            blocks,
        );
        common::on_every_cpu(|cpu| {
            assert_same_bits(
                &case.run(&cpu.serial()),
                &case.run(&reference(Precision::Int8)),
                format,
            )
        });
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
        let case = Case::random(kind, [m, n, kind.k(k)], seed);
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
        let k = kind.k(k);
        let mut case = Case::random(kind, [m, n, k], seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        for row in case.x.chunks_mut(k) {
            // Each block starts at a multiple of 16 within its group, and gets a code of −127 there.
            let (step, mut seen) = (2_f32.powi(rng.i32(-9..3)), vec![0; k]);
            for (column, value) in row.iter_mut().enumerate() {
                let seen = &mut seen[case.source.group_of(column)];
                // None is so small that the others would be outliers.
                let code = if *seen % 16 == 0 { -127 } else { rng.i8(32..=127) * rng.choice([1, -1]).unwrap() };
                (*value, *seen) = (f32::from(code) * step, *seen + 1);
            }
        }
        case.assert_within_bound(&case.run(&reference(Precision::Int8)), Precision::F32);
    }
}
