//! The layer against candle's own operations.

use candle_core::quantized::{self, GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Module, Tensor};
use qgemm_candle::QMatMul;
use qgemm_candle::qgemm::Nonlinearity;

fn random(dims: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_vec(
        (0..dims.iter().product()).map(|_| rng.f32() - 0.5).collect(),
        dims,
        &Device::Cpu,
    )
    .unwrap()
}

fn stored(format: GgmlDType, n: usize, seed: u64) -> QTensor {
    QTensor::quantize(&random(&[n, 256], seed), format).unwrap()
}

fn layer(format: GgmlDType, n: usize, seed: u64) -> QMatMul {
    QMatMul::from_qtensor(stored(format, n, seed)).unwrap()
}

/// The root mean square of the difference, over that of `expected`.
#[track_caller]
fn distance(actual: &Tensor, expected: &Tensor) -> f32 {
    assert_eq!(actual.dims(), expected.dims());
    let [actual, expected] = [actual, expected].map(|x| x.to_dtype(DType::F32).unwrap());
    let size = |x: &Tensor| x.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt();
    size(&(actual - &expected).unwrap()) / size(&expected)
}

#[test]
fn a_gguf_tensor_is_packed_as_its_qtensor_is() {
    let (mut file, x) = (std::io::Cursor::new(Vec::new()), random(&[3, 256], 1));
    gguf_file::write(&mut file, &[], &[("w", &stored(GgmlDType::Q4K, 40, 0))]).unwrap();
    file.set_position(0);
    let content = gguf_file::Content::read(&mut file).unwrap();
    let read = QMatMul::from_gguf(&content, &mut file, "w").unwrap().forward(&x).unwrap();
    assert_eq!(distance(&read, &layer(GgmlDType::Q4K, 40, 0).forward(&x).unwrap()), 0.0);
    file.get_mut().truncate(1000);
    assert!(QMatMul::from_gguf(&content, &mut file, "w").is_err());
}

#[test]
fn every_format_agrees_with_candles_dequantized_weights() {
    use GgmlDType::*;
    let ids = Tensor::new(&[[0_u32, 39], [17, 0]], &Device::Cpu).unwrap();
    for format in [F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K] {
        let exact =
            quantized::QMatMul::Tensor(stored(format, 40, 0).dequantize(&Device::Cpu).unwrap());
        let ours = layer(format, 40, 0);
        for x in [random(&[1, 256], 1), random(&[2, 70, 256], 1)] {
            // Rounding uniform values to int8 moves them by 1/254 of their size.
            assert!(
                distance(&ours.forward(&x).unwrap(), &exact.forward(&x).unwrap()) < 0.006,
                "{format:?}"
            );
        }
        assert!(
            distance(&ours.embedding(&ids).unwrap(), &exact.embedding(&ids).unwrap()) < 1e-6,
            "{format:?}"
        );
    }
}

#[test]
fn views_and_narrow_types_are_taken() {
    let (ours, whole) = (layer(GgmlDType::Q4_0, 24, 0), random(&[256, 256], 1));
    for x in [whole.narrow(0, 3, 5).unwrap(), whole.t().unwrap(), whole.get(7).unwrap()] {
        let expected = ours.forward(&x.force_contiguous().unwrap()).unwrap();
        assert_eq!(distance(&ours.forward(&x).unwrap(), &expected), 0.0);
        for dtype in [DType::F16, DType::BF16] {
            let y = ours.forward(&x.to_dtype(dtype).unwrap()).unwrap();
            assert!(y.dtype() == dtype && distance(&y, &expected) < 0.01);
        }
    }
    assert_eq!(ours.forward(&random(&[0, 256], 0)).unwrap().dims(), [0, 24]);
}

#[test]
fn fused_calls_equal_their_parts() {
    let [a, b, c] = [(GgmlDType::Q4K, 300, 0), (GgmlDType::Q6K, 300, 1), (GgmlDType::Q4K, 20, 2)]
        .map(|(format, n, seed)| layer(format, n, seed));
    let (x, residual) = (random(&[2, 9, 256], 3), random(&[2, 9, 300], 4));
    let parts = [&a, &b, &c].map(|layer| layer.forward(&x).unwrap());
    for (fused, part) in QMatMul::forward_many([&a, &b, &c], &x).unwrap().iter().zip(&parts) {
        assert_eq!(distance(fused, part), 0.0);
    }
    assert_eq!(
        distance(&a.forward_add(&x, &residual).unwrap(), &(&parts[0] + &residual).unwrap()),
        0.0
    );
    let gate = &parts[1];
    for (function, gate) in [
        (Nonlinearity::Silu, gate.silu()),
        (Nonlinearity::Gelu, gate.gelu_erf()),
        (Nonlinearity::GeluTanh, gate.gelu()),
    ] {
        let expected = (gate.unwrap() * &parts[0]).unwrap();
        assert!(
            distance(&a.forward_gated(&x, &b, function).unwrap(), &expected) < 1e-6,
            "{function:?}"
        );
    }
}

#[test]
fn bad_arguments_are_errors() {
    let (ours, x) = (layer(GgmlDType::Q8_0, 4, 0), random(&[2, 256], 0));
    assert!(ours.forward(&random(&[2, 128], 0)).unwrap_err().to_string().contains("128 columns"));
    assert!(
        ours.forward(&random(&[], 0)).is_err()
            && ours.forward(&x.to_dtype(DType::F64).unwrap()).is_err()
    );
    for residual in [random(&[4, 2], 0), random(&[2, 4], 0).to_dtype(DType::F16).unwrap()] {
        assert!(ours.forward_add(&x, &residual).is_err());
    }
    for id in [4_i64, -1] {
        assert!(ours.embedding(&Tensor::new(&[id], &Device::Cpu).unwrap()).is_err());
    }
    assert!(QMatMul::from_qtensor(stored(GgmlDType::Q8K, 4, 0)).is_err());
    assert!(
        QMatMul::from_qtensor(QTensor::quantize(&random(&[2, 2, 32], 0), GgmlDType::Q8_0).unwrap())
            .is_err()
    );
}
