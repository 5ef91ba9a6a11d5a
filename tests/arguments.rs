//! Odd arguments work. Bad ones are typed errors that name the cause and leave Y alone.

mod common;

use qgemm::woq::{Dtype, Quantizer, Scheme, Tensor};
use qgemm::{
    Activations, Error, Format, Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, Precision,
    Result, Target, bf16,
};

use common::{Case, GroupKind, INT4, Kind, assert_same_bits, is_dense, serial};

#[track_caller]
fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn a_view_checks_its_length_and_stride() {
    let mut data = [0.0_f32; 12];
    assert_eq!(message(MatRef::new(&data, 2, 5)), "`data` has length 12, but its shape needs 10");
    assert_eq!(
        message(MatMut::new(&mut data, 13, 1)),
        "`data` has length 12, but its shape needs 13"
    );
    assert_eq!(
        message(MatRef::with_stride(&data, 2, 5, 4)),
        "`stride` is 4, less than the 5 columns of a row"
    );
    assert!(matches!(
        MatMut::with_stride(&mut data, 2, 5, 8),
        Err(Error::Length { expected: 13, actual: 12, .. })
    ));
    // The last row needs no padding.
    assert!(MatMut::with_stride(&mut data, 2, 5, 7).is_ok());
}

#[test]
fn sizes_that_wrap_are_errors() {
    let half = 1 << (usize::BITS / 2);
    let too_large = |error| assert!(matches!(error, Error::TooLarge { .. }), "{error}");
    too_large(MatRef::<f32>::new(&[], half, half).unwrap_err());
    too_large(MatMut::with_stride(&mut [0.0_f32], 2, 1, usize::MAX).unwrap_err());
    too_large(MatRef::with_stride(&[0.0_f32], half + 1, 1, half).unwrap_err());
    too_large(PackedWeights::from_blocks(Format::Q4_0, &[], half, half * 32).unwrap_err());
    too_large(Format::Q8_0.byte_len(usize::MAX / 2, 32).unwrap_err());
}

#[test]
fn mismatched_shapes_are_named_and_leave_y_untouched() {
    let case = Case::random(Format::Q4_0, [2, 3, 64], 0);
    let attempt = |[m, k]: [usize; 2], [rows, n]: [usize; 2], bias: usize| {
        let (x, bias, mut y) = (vec![1.0; m * k], vec![0.0; bias], vec![7.0; rows * n]);
        let text = message(Gemm::new().matmul_with(
            MatRef::new(&x, m, k).unwrap(),
            &case.weights,
            MatMut::new(&mut y, rows, n).unwrap(),
            MatmulOptions::new().bias(&bias),
        ));
        assert!(y.iter().all(|&value| value == 7.0));
        text
    };
    assert_eq!(attempt([2, 32], [2, 3], 3), "`x` has 32 columns, but needs 64");
    assert_eq!(attempt([2, 64], [1, 3], 3), "`y` has 1 rows, but needs 2");
    assert_eq!(attempt([2, 64], [2, 4], 3), "`y` has 4 columns, but needs 3");
    assert_eq!(attempt([2, 64], [2, 3], 2), "`bias` has length 2, but its shape needs 3");
    assert_eq!(attempt([2, 64], [2, 3], 0), "`bias` has length 0, but its shape needs 3");
}

#[test]
fn blocks_may_lie_at_any_address_but_not_be_a_byte_off_in_length() {
    for &format in Format::ALL {
        let mut case = Case::random(format, [2, 33, 256], 1);
        let (expected, len) = (case.run(&serial()), case.blocks().len());
        let shifted = [&[0], &case.blocks()[..], &[0]].concat();
        case.weights = PackedWeights::from_blocks(format, &shifted[1..=len], 33, 256).unwrap();
        assert_same_bits(&case.run(&serial()), &expected, format);
        for actual in [0, len - 1, len + 1] {
            let expected = format!("`blocks` has length {actual}, but its shape needs {len}");
            let blocks = &shifted[..actual];
            assert_eq!(message(PackedWeights::from_blocks(format, blocks, 33, 256)), expected);
            let mut out = [0.0; 33 * 256];
            let out = MatMut::new(&mut out, 33, 256).unwrap();
            assert_eq!(message(format.dequantize(blocks, out)), expected);
        }
    }
}

#[test]
fn k_must_be_whole_blocks() {
    let expected = "K is 48, but q4_1 needs a multiple of 32";
    assert_eq!(message(PackedWeights::from_blocks(Format::Q4_1, &[0; 30], 1, 48)), expected);
    assert_eq!(message(Format::Q4_1.quantize(MatRef::new(&[0.0; 96], 2, 48).unwrap())), expected);
    let expected = "K is 576, but q4_k needs a multiple of 256";
    assert_eq!(message(PackedWeights::from_blocks(Format::Q4K, &[0; 324], 1, 576)), expected);
}

#[test]
fn values_that_a_format_cannot_hold_are_refused() {
    for &format in Format::ALL.iter().filter(|format| format.can_quantize()) {
        let too_large = match format {
            Format::F32 | Format::Mxfp4 => None,
            Format::Bf16 => Some(f32::MAX),
            _ => Some(1e9),
        };
        for value in [f32::NAN, f32::INFINITY].into_iter().chain(too_large) {
            let mut values = [0.5; 1024];
            // The error gives the start of the block, and a dense weight is a block of its own.
            values[if is_dense(format) { 768 } else { 772 }] = value;
            let result = format.quantize(MatRef::new(&values, 2, 512).unwrap());
            assert!(
                matches!(result, Err(Error::Unrepresentable { row: 1, col: 256, .. })),
                "{format}"
            );
        }
    }
}

#[test]
fn quantize_and_dequantize_follow_strides_and_types() {
    let value = |index: usize| {
        bf16::from_f32(if index % 40 < 32 { (index % 8) as f32 - 8.0 } else { 99.0 })
    };
    let padded: Vec<bf16> = (0..120).map(value).collect();
    let blocks = Format::Q4_0.quantize(MatRef::with_stride(&padded, 3, 32, 40).unwrap()).unwrap();
    let mut out = vec![bf16::from_f32(99.0); 120];
    Format::Q4_0.dequantize(&blocks, MatMut::with_stride(&mut out, 3, 32, 40).unwrap()).unwrap();
    assert_eq!(out, padded);
}

#[test]
fn rows_read_back_as_the_source_dequantizes() {
    for kind in Kind::all() {
        let case = Case::random(kind, [1, 33, 64], 2);
        let k = case.weights.k();
        let mut row = vec![0.0; k];
        for index in [0, 32, 0] {
            case.weights.read_row(index, &mut row).unwrap();
            assert_same_bits(&row, &case.dequantized()[index * k..][..k], kind);
        }
        let read = |index, out: &mut [f32]| message(case.weights.read_row(index, out));
        assert_eq!(read(33, &mut row), "`row` is 33, but the weights have 33 rows");
        assert_eq!(
            read(0, &mut row[1..]),
            format!("`out` has length {}, but its shape needs {k}", k - 1)
        );
    }
}

#[test]
fn any_dimension_may_be_zero() {
    for kind in Kind::all() {
        for shape in [[0, 5, 32], [3, 0, 32], [3, 5, 0], [0, 0, 0]] {
            let y = Case::random(kind, shape, 0).run(&Gemm::new());
            assert_eq!(y, vec![0.0; shape[0] * shape[1]]);
        }
    }
    let weights = PackedWeights::from_blocks(Format::Q4_0, &[], 2, 0).unwrap();
    let mut y = [9.0; 5];
    let (x, out) = (MatRef::<f32>::new(&[], 2, 0), MatMut::with_stride(&mut y, 2, 2, 3));
    let options = MatmulOptions::new().bias(&[1.0, 2.0]);
    Gemm::new().matmul_with(x.unwrap(), &weights, out.unwrap(), options).unwrap();
    assert_eq!(y, [1.0, 2.0, 9.0, 1.0, 2.0]);
}

#[test]
fn empty_matrices_may_have_absurd_dimensions() {
    const HUGE: usize = usize::MAX / 32 * 32;
    let shapes = [[usize::MAX, 0, 0], [0, usize::MAX, 0], [0, 0, HUGE]];
    for [m, n, k] in shapes {
        let weights = PackedWeights::from_blocks(Format::Q8_0, &[], n, k).unwrap();
        let (x, y) = (MatRef::<f32>::new(&[], m, k), MatMut::<f32>::new(&mut [], m, n));
        assert_eq!(Gemm::new().matmul(x.unwrap(), &weights, y.unwrap()).unwrap().threads(), 1);
        assert!(Gemm::new().plan(usize::MAX, &weights).is_ok());
    }
}

#[test]
fn a_single_row_may_have_any_stride() {
    let case = Case::random(Format::Q4_0, [1, 20, 32], 3);
    let mut y = [0.0; 20];
    let x = MatRef::with_stride(&case.x, 1, 32, usize::MAX).unwrap();
    let out = MatMut::with_stride(&mut y, 1, 20, usize::MAX).unwrap();
    serial().matmul(x, &case.weights, out).unwrap();
    assert_same_bits(&y, &case.run(&serial()), &case);
}

#[test]
fn a_calibrated_scale_must_be_positive_and_ordinary() {
    for scale in [0.0, -1.0, 1e-40, 1e37, f32::NAN, f32::INFINITY] {
        let text = message(Activations::quantized(MatRef::new(&[0_i8], 1, 1).unwrap(), scale, 0));
        assert!(text.starts_with(&format!("`scale` is {scale:e}, not")), "{text}");
        let floats = MatRef::new(&[0.0], 1, 1).unwrap();
        assert_eq!(message(Activations::calibrated(floats, scale, 0_u8)), text);
    }
}

#[test]
fn names_round_trip_and_unknown_ones_list_the_choices() {
    assert!(Format::ALL.iter().all(|value| value.to_string().parse() == Ok(*value)));
    assert!(qgemm::Backend::ALL.iter().all(|value| value.to_string().parse() == Ok(*value)));
    assert!(qgemm::Precision::ALL.iter().all(|value| value.to_string().parse() == Ok(*value)));
    assert_eq!("Q4_0".parse(), Ok(Format::Q4_0));
    let unknown = message("q3".parse::<Format>());
    assert!(unknown.starts_with("unknown format \"q3\"; expected one of q4_0, "), "{unknown}");
    for (number, name) in [(15, "q8_k"), (4, "unknown")] {
        let expected = format!("`ggml_type` is {number} ({name}), which is not supported");
        assert_eq!(message(Format::from_ggml_type(number)), expected);
    }
}

#[test]
fn group_wise_weights_have_no_blocks_to_read() {
    let weights = common::Case::random(common::Kind::Groups(common::INT4), [0, 2, 64], 0).weights;
    assert!(matches!(weights.read_blocks(&mut []), Err(Error::Unsupported { .. })));
}

#[test]
fn a_stride_may_be_a_row_and_an_empty_view_needs_no_data() {
    let mut data = [0.0_f32; 6];
    let view = MatMut::with_stride(&mut data, 2, 3, 3).unwrap();
    assert_eq!((view.rows(), view.cols()), (2, 3));
    for (rows, cols) in [(0, 3), (3, 0)] {
        MatRef::<f32>::with_stride(&[], rows, cols, 5).unwrap();
    }
}

#[test]
fn codes_stand_for_their_values_and_are_not_rounded_to_bf16() {
    // The last block of these groups is padded, with codes that must count as zero.
    let mut case = Case::random(GroupKind { size: Some(20), ..INT4 }, [20, 3, 50], 0);
    let signed: Vec<i8> = (0..20 * 50).map(|index| (index * 37) as i8).collect();
    let unsigned: Vec<u8> = signed.iter().map(|&code| (i16::from(code) + 128) as u8).collect();
    case.x = signed.iter().map(|&code| (f32::from(code) + 3.0) * 0.3).collect();
    let gemm = Gemm::builder().precision(Precision::Bf16).build().unwrap();
    for x in [
        Activations::quantized(MatRef::new(&signed, 20, 50).unwrap(), 0.3, -3),
        Activations::quantized(MatRef::new(&unsigned, 20, 50).unwrap(), 0.3, 125),
    ] {
        let mut y = [0.0_f32; 20 * 3];
        let report = gemm.matmul(x.unwrap(), &case.weights, MatMut::new(&mut y, 20, 3).unwrap());
        assert_eq!(report.unwrap().precision(), Precision::F32);
        assert_eq!(y[..], case.run(&common::reference(Precision::F32)));
    }
}

#[test]
fn packed_weights_know_their_source() {
    let blocks = Case::random(Format::Q4_0, [0, 17, 64], 0).weights;
    assert_eq!((blocks.format(), blocks.scheme()), (Some(Format::Q4_0), None));
    assert_eq!(blocks.packed_bytes(), 32 * (2 * 18 + 4));
    let groups = Case::random(INT4, [0, 17, 64], 0).weights;
    assert_eq!(groups.format(), None);
    assert_eq!(groups.scheme(), Scheme::INT4.with_group_size(32).ok());
}

#[test]
fn debug_output_gives_shapes_and_leaves_out_values() {
    let (values, mut y) = ([1234.0_f32; 3 * 64], [1234.0_f32; 3 * 17]);
    let (x, weights) =
        (MatRef::new(&values, 3, 64).unwrap(), Case::random(INT4, [0, 17, 64], 0).weights);
    let quantized = Quantizer::new(Scheme::INT8).quantize(x).unwrap();
    let y = MatMut::new(&mut y, 3, 17).unwrap();
    for (text, expected) in [
        (format!("{x:?}"), "rows: 3, cols: 64"),
        (format!("{y:?}"), "rows: 3, cols: 17"),
        (format!("{:?}", Activations::from(x)), "rows: 3, cols: 64"),
        (format!("{weights:?}"), "n: 17, k: 64"),
        (format!("{:?}", Target::new(&weights, y)), "n: 17, k: 64"),
        (format!("{:?}", quantized.layer()), "scheme: int8, n: 3, k: 64"),
        (format!("{:?}", Tensor::new(Dtype::U8, &[2, 500], &[0; 1000])), "U8, [2, 500]"),
    ] {
        assert!(text.contains(expected) && !text.contains("1234") && text.len() < 200, "{text}");
    }
}
