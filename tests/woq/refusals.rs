//! Bad tensors and schemes are errors that name the cause and both numbers.

use qgemm::woq::Dtype::{F16, F32, I32, U8};
use qgemm::woq::{Dtype, Layer, NestedAbsmax, Scheme, Tensor};
use qgemm::{Error, MatMut, Result};

use crate::common::to_bytes;
use crate::grouped;

static ZEROS: [u8; 4096] = [0; 4096];

static G_IDX: [[u8; 4]; 96] = {
    let mut index = [[0; 4]; 96];
    (index[1][0], index[2][0]) = (1, 2);
    index
};

type Spec = (&'static str, Dtype, &'static [usize]);
type Constructor = fn(&[Tensor<'static>]) -> Result<Layer<'static>>;

fn byte_len(dtype: Dtype, shape: &[usize]) -> usize {
    let size = if dtype == U8 {
        1
    } else if dtype == F16 {
        2
    } else {
        4
    };
    size * shape.iter().product::<usize>()
}

fn zeros(dtype: Dtype, shape: &[usize]) -> Tensor<'static> {
    if (dtype, shape) == (I32, &[96]) {
        return Tensor::new(dtype, shape, G_IDX.as_flattened());
    }
    Tensor::new(dtype, shape, &ZEROS[..byte_len(dtype, shape)])
}

#[track_caller]
fn message<T: std::fmt::Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}

fn int4() -> Scheme {
    grouped(Scheme::INT4, 32)
}

/// Each layout of a 16 × 96 matrix.
const LAYOUTS: [(&[Spec], Constructor); 6] = [
    (&[("codes", U8, &[16, 48]), ("scales", F16, &[16, 3]), ("zero_points", U8, &[16, 3])], |t| {
        Layer::new(int4(), 16, 96, t[0], t[1], Some(t[2]))
    }),
    (
        &[
            ("qweight", I32, &[12, 16]),
            ("scales", F16, &[3, 16]),
            ("qzeros", I32, &[3, 2]),
            ("g_idx", I32, &[96]),
        ],
        |t| Layer::gptq_v1(int4(), t[0], t[1], t[2], Some(t[3])),
    ),
    (&[("qweight", I32, &[96, 2]), ("scales", F16, &[3, 16]), ("qzeros", I32, &[3, 2])], |t| {
        Layer::awq(int4(), t[0], t[1], t[2])
    }),
    (
        &[
            ("weight_packed", I32, &[16, 12]),
            ("weight_scale", F32, &[16, 3]),
            ("weight_zero_point", I32, &[2, 3]),
        ],
        |t| Layer::compressed_tensors(int4(), 16, 96, t[0], t[1], Some(t[2]), None),
    ),
    (&[("B", U8, &[16, 3, 16]), ("scales", F32, &[16, 3]), ("zero_points", U8, &[16, 2])], |t| {
        Layer::matmul_nbits(int4(), 16, 96, t[0], t[1], Some(t[2]))
    }),
    (
        &[
            ("quant_map", F32, &[16]),
            ("absmax", U8, &[24]),
            ("nested_absmax", F32, &[3]),
            ("nested_quant_map", F32, &[256]),
        ],
        |t| {
            let nested = NestedAbsmax::new(t[2], t[3], 8, 0.5);
            Layer::bitsandbytes(16, 96, 64, zeros(F16, &[384, 1]), t[1], t[0], Some(nested))
        },
    ),
];

#[test]
fn each_tensor_is_named_if_it_is_empty_short_misshapen_or_mistyped() {
    for (specs, construct) in LAYOUTS {
        let good: Vec<_> = specs.iter().map(|&(_, dtype, shape)| zeros(dtype, shape)).collect();
        construct(&good).unwrap();
        for (index, &(name, dtype, shape)) in specs.iter().enumerate() {
            let refusal = |tensor| {
                let mut tensors = good.clone();
                tensors[index] = tensor;
                message(construct(&tensors))
            };
            let len = byte_len(dtype, shape);
            for actual in [0, len - 1, len + 1] {
                assert_eq!(
                    refusal(Tensor::new(dtype, shape, &ZEROS[..actual])),
                    format!("`{name}` has length {actual}, but its shape needs {len}")
                );
            }
            let other = if dtype == I32 { U8 } else { I32 };
            assert!(
                refusal(zeros(other, shape)).starts_with(&format!("`{name}` is {other:?}, not"))
            );
            assert!(
                refusal(zeros(dtype, &[1; 9])).starts_with(&format!("`{name}` has 9 dimensions"))
            );
            if name == "qweight" {
                continue; // It gives the others their shapes.
            }
            let transposed = shape.iter().rev().copied().collect();
            for actual in [vec![0], vec![shape.iter().product::<usize>() - 1], transposed] {
                if actual != shape {
                    let expected = format!("`{name}` has shape {actual:?}, but needs {shape:?}");
                    assert_eq!(refusal(zeros(dtype, &actual)), expected);
                }
            }
        }
    }
}

#[test]
fn numbers_out_of_range_are_named_with_their_place() {
    let attempt = |scale: f32, zero_type: Dtype, zero: f32, group: i32| {
        let (mut scales, mut zero_points, mut g_idx) = ([1.0; 51], [0.0; 51], [0; 96]);
        (scales[50], zero_points[4], g_idx[7], g_idx[8]) = (scale, zero, group, 1);
        let (scales, zero_points) = (to_bytes(F32, &scales), to_bytes(zero_type, &zero_points));
        let (scales, g_idx) = (Tensor::new(F32, &[17, 3], &scales), g_idx.map(i32::to_le_bytes));
        let zero_points = Some(Tensor::new(zero_type, &[17, 3], &zero_points));
        let layer = Layer::new(int4(), 17, 96, zeros(U8, &[17, 48]), scales, zero_points)?;
        layer.with_g_idx(Tensor::new(I32, &[96], g_idx.as_flattened())).map(drop)
    };
    attempt(-7e28, U8, 15.0, 2).unwrap();
    for scale in [f32::NAN, f32::NEG_INFINITY, 1e29] {
        assert_eq!(
            message(attempt(scale, U8, 0.0, 0)),
            format!("`scales` has {scale:?} for row 16, group 2, but the limit is 7.9228163e28")
        );
    }
    assert_eq!(
        message(attempt(1.0, U8, 16.0, 0)),
        "`zero_points` has 16.0 for row 1, group 1, but the limit is 15.0"
    );
    assert!(message(attempt(1.0, F16, f32::NAN, 0)).starts_with("`zero_points` has NaN for row 1"));
    assert_eq!(message(attempt(1.0, U8, 0.0, 1)), "`g_idx` uses only 2 of the 3 groups");
    for group in [3, -1] {
        let expected = format!("`g_idx` has {group} at 7, but there are 3 groups");
        assert_eq!(message(attempt(1.0, U8, 0.0, group)), expected);
    }
}

#[test]
fn unsupported_schemes_are_named() {
    assert_eq!(message(Scheme::int(7)), "`bits` is 7, but only 2 to 6 and 8 are supported");
    assert_eq!(
        message(Scheme::INT4.with_group_size(8)),
        "`group_size` is 8, but the smallest supported is 16"
    );
    assert_eq!(message(Scheme::table([f32::INFINITY; 16])), "`values` has inf at 0");
    let t = zeros(I32, &[1, 1]);
    let refusals = [
        (Layer::awq(Scheme::INT8, t, t, t), "int8", "AWQ"),
        (Layer::gptq_v2(Scheme::int(5).unwrap(), t, t, t, None), "int5", "GPTQ"),
        (Layer::mlx(Scheme::FP8, t, t, t), "fp8", "MLX"),
        (Layer::gptq_v2(Scheme::NF4, t, t, t, None), "nf4", "GPTQ"),
        (
            Layer::compressed_tensors(Scheme::NF4, 1, 1, t, t, None, None),
            "nf4",
            "compressed-tensors",
        ),
        (
            Layer::matmul_nbits(grouped(Scheme::INT4, 17), 1, 34, t, t, None),
            "int4-g17",
            "MatMulNBits",
        ),
    ];
    for (result, scheme, user) in refusals {
        assert!(matches!(result, Err(Error::Unsupported { .. })));
        assert_eq!(
            message(result),
            format!("`scheme` is {scheme}, which is not supported for {user}")
        );
    }
    assert_eq!(
        message(Layer::bitsandbytes(1, 72, 64, t, t, zeros(F32, &[16]), None)),
        "`block_size` is 64, and shares only a factor of 8 with K, 72, not 16"
    );
}

#[test]
fn dimensions_of_one_are_ignored_up_to_four_in_all() {
    let layer = |shape| Layer::new(int4(), 16, 96, zeros(U8, shape), zeros(F16, &[16, 3]), None);
    layer(&[1, 16, 48, 1]).unwrap();
    assert!(message(layer(&[1, 1, 16, 48, 1])).starts_with("`codes` has 5 dimensions"));
}

#[test]
fn absurd_shapes_are_errors() {
    let sizes = [0, 1, 1 << 31, usize::MAX / 8 + 1, usize::MAX];
    for (a, b) in sizes.into_iter().flat_map(|a| sizes.map(|b| (a, b))) {
        let tensor = |dtype| Tensor::new(dtype, &[a, b], &[]);
        let (bytes, words, floats) = (tensor(U8), tensor(I32), tensor(F32));
        for scheme in [int4(), Scheme::INT8, Scheme::NF4, grouped(Scheme::NF4, usize::MAX)] {
            let results = [
                Layer::new(scheme, a, b, bytes, floats, None),
                Layer::gptq_v1(scheme, words, floats, words, None),
                Layer::awq(scheme, words, floats, words),
                Layer::compressed_tensors(scheme, a, b, words, floats, Some(words), None),
                Layer::matmul_nbits(scheme, a, b, bytes, floats, Some(bytes)),
                Layer::bitsandbytes(
                    a,
                    b,
                    scheme.group_size().unwrap_or(b),
                    bytes,
                    floats,
                    zeros(F32, &[16]),
                    None,
                ),
            ];
            for layer in results.into_iter().flatten() {
                assert!(a == 0 || b == 0, "{layer:?} has no bytes");
                assert_eq!(qgemm::PackedWeights::from_woq(&layer).unwrap().packed_bytes(), 0);
            }
        }
    }
}

#[test]
fn bitsandbytes_codes_are_checked_by_their_length() {
    let (codes, absmax, map) = (zeros(U8, &[31, 1]), zeros(F32, &[1]), zeros(F32, &[16]));
    let result = Layer::bitsandbytes(1, 64, 64, codes, absmax, map, None);
    assert_eq!(message(result), "`weight` has length 31, but its shape needs 32");
}

#[test]
fn dequantizing_checks_its_output() {
    let layer = Layer::new(int4(), 2, 32, zeros(U8, &[2, 16]), zeros(F16, &[2]), None).unwrap();
    let into = |n, k| message(layer.dequantize(MatMut::new(&mut vec![0.0; n * k], n, k).unwrap()));
    assert_eq!(into(3, 32), "`weights` has 3 rows, but needs 2");
    assert_eq!(into(2, 31), "`weights` has 31 columns, but needs 32");
}

#[test]
fn k_must_fit_in_32_bits() {
    let layer = |k: usize| {
        let (codes, scales) = (zeros(U8, &[0, k]), zeros(F16, &[0, 1]));
        Layer::new(Scheme::INT8, 0, k, codes, scales, None).map(drop)
    };
    layer(u32::MAX as usize - 1).unwrap();
    assert!(matches!(layer(u32::MAX as usize), Err(Error::TooLarge { .. })));
}

#[test]
fn matmul_nbits_takes_an_odd_group_only_if_it_is_alone() {
    let layer = |groups: usize| {
        let (codes, scales) = (zeros(U8, &[2, groups, 9]), zeros(F16, &[2, groups]));
        Layer::matmul_nbits(grouped(Scheme::INT4, 17), 2, 17 * groups, codes, scales, None)
    };
    layer(1).unwrap();
    assert!(message(layer(2)).contains("MatMulNBits"));
}

#[test]
fn minifloats_with_scales_that_are_no_numbers_are_refused() {
    let (codes, scale) = (Tensor::new(U8, &[1, 8], &[0; 8]), |byte| Tensor::new(U8, &[1], byte));
    assert!(Layer::nvfp4(codes, scale(&[0x7e]), 1.0).is_ok());
    assert!(message(Layer::nvfp4(codes, scale(&[0x7f]), 1.0)).contains("has NaN"));
    assert!(message(Layer::nvfp4(codes, scale(&[0xb8]), 1.0)).contains("is negative"));
    for factor in [f64::NAN, f64::INFINITY, -1.0] {
        assert!(message(Layer::nvfp4(codes, scale(&[0x38]), factor)).starts_with("`factor`"));
    }
    assert!(message(Layer::mxfp4(codes, scale(&[0xff]))).contains("has inf"));
    assert!(message(Layer::fp8(codes, zeros(F32, &[1]), Some([0, 16]))).contains("no rows"));
}
