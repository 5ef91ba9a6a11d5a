//! Layers that other tools packed and dequantized (`tools/scripts/make_woq_fixtures.py`).

use qgemm::woq::{Dtype, GptqZeros, Layer, NestedAbsmax, Scheme, Tensor};
use qgemm::{Gemm, MatMut, MatRef, PackedWeights, Precision, SerialExecutor, unstable};
use safetensors::SafeTensors;

use crate::common::{random_floats, reference};
use crate::{grouped, weights_of};

struct Fixture<'a> {
    file: SafeTensors<'a>,
    n: usize,
    k: usize,
}

impl<'a> Fixture<'a> {
    fn find(&self, name: &str) -> Option<Tensor<'a>> {
        let view = self.file.tensor(&format!("layer.{name}")).ok()?;
        let dtypes =
            [Dtype::U8, Dtype::I8, Dtype::I32, Dtype::F16, Dtype::Bf16, Dtype::F32, Dtype::F8E4m3];
        let is_named = |dtype: &Dtype| {
            format!("{dtype:?}").to_uppercase()
                == view.dtype().to_string().replace('_', "").replace("U32", "I32")
        };
        Some(Tensor::new(dtypes.into_iter().find(is_named).unwrap(), view.shape(), view.data()))
    }

    fn get(&self, name: &str) -> Tensor<'a> {
        self.find(name).unwrap()
    }

    fn floats(&self, name: &str) -> Vec<f32> {
        let words = self.file.tensor(name).unwrap().data().as_chunks().0;
        words.iter().copied().map(f32::from_le_bytes).collect()
    }
}

/// Compares the layer that `read` finds in `case` with the tool's own weights.
#[track_caller]
fn check_within(
    tolerance: f32,
    case: &str,
    read: impl for<'a> Fn(&Fixture<'a>) -> qgemm::Result<Layer<'a>>,
) {
    let folder = env!("CARGO_MANIFEST_DIR");
    let bytes = std::fs::read(format!("{folder}/tests/fixtures/woq/{case}/model.safetensors"));
    let bytes = bytes.unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let [n, k] = file.tensor("expected").unwrap().shape().try_into().unwrap();
    let fixture = Fixture { file, n, k };
    let layer = read(&fixture).unwrap();
    assert_eq!((layer.n(), layer.k()), (n, k), "{case}");
    let pairs = weights_of(layer).into_iter().zip(fixture.floats("expected"));
    for (index, (actual, expected)) in pairs.enumerate() {
        assert!((actual - expected).abs() <= tolerance, "{case}[{index}]: {actual}, {expected}");
    }
}

#[track_caller]
fn check(case: &str, read: impl for<'a> Fn(&Fixture<'a>) -> qgemm::Result<Layer<'a>>) {
    check_within(0.0, case, read);
}

#[test]
fn gptq_reads_as_gptqmodel_does() {
    for (case, bits) in [("int4", 4), ("int4-order", 4), ("int8", 8), ("int3", 3)] {
        check(&format!("gptq-v1-{case}"), |f| {
            let [qweight, scales, qzeros] = ["qweight", "scales", "qzeros"].map(|name| f.get(name));
            Layer::gptq_v1(
                grouped(Scheme::int(bits)?, 32),
                qweight,
                scales,
                qzeros,
                f.find("g_idx"),
            )
        });
    }
    check("gptq-v1-int4-borrow", |f| {
        let [qweight, scales, qzeros] = ["qweight", "scales", "qzeros"].map(|name| f.get(name));
        Layer::gptq(grouped(Scheme::INT4, 32), GptqZeros::Borrow, qweight, scales, qzeros, None)
    });
    check("gptq-v2-int4", |f| {
        let scheme = grouped(Scheme::INT4, 32);
        Layer::gptq_v2(scheme, f.get("qweight"), f.get("scales"), f.get("qzeros"), None)
    });
}

#[test]
fn minifloats_and_mlx_read_as_their_writers_do_and_multiply_alike_on_every_kernel() {
    let check = |case, read: for<'a> fn(&Fixture<'a>) -> qgemm::Result<Layer<'a>>| {
        check(case, |f| read(f).inspect(multiplies_alike));
    };
    check("modelopt-fp8", |f| Layer::fp8(f.get("weight"), f.get("weight_scale"), None));
    check("ct-fp8-channel", |f| Layer::fp8(f.get("weight"), f.get("weight_scale"), None));
    check("ct-fp8-block", |f| Layer::fp8(f.get("weight"), f.get("weight_scale"), Some([16, 32])));
    check("modelopt-nvfp4", |f| {
        Layer::nvfp4(
            f.get("weight"),
            f.get("weight_scale"),
            f.floats("layer.weight_scale_2")[0].into(),
        )
    });
    check("ct-nvfp4", |f| {
        let factor = 1.0 / f64::from(f.floats("layer.weight_global_scale")[0]);
        Layer::nvfp4(f.get("weight_packed"), f.get("weight_scale"), factor)
    });
    check("mlx-int3", |f| {
        Layer::mlx(grouped(Scheme::int(3)?, 64), f.get("weight"), f.get("scales"), f.get("biases"))
    });
    check("mlx-int2", |f| {
        Layer::mlx(grouped(Scheme::int(2)?, 128), f.get("weight"), f.get("scales"), f.get("biases"))
    });
    check("ct-mxfp4", |f| Layer::mxfp4(f.get("weight_packed"), f.get("weight_scale")));
}

/// One-hot rows of X give the weights, and others the reference's bits.
fn multiplies_alike(layer: &Layer<'_>) {
    let (n, k, weights) = (layer.n(), layer.k(), PackedWeights::from_woq(layer).unwrap());
    let mut x = random_floats(9 * k, &mut fastrand::Rng::with_seed(0));
    x[..k].iter_mut().enumerate().for_each(|(column, value)| *value = f32::from(column == 17));
    let product = |gemm: Gemm| {
        let mut y = vec![f32::NAN; 9 * n];
        gemm.matmul(MatRef::new(&x, 9, k).unwrap(), &weights, MatMut::new(&mut y, 9, n).unwrap())
            .unwrap();
        y
    };
    let column: Vec<_> = weights_of(*layer).into_iter().skip(17).step_by(k).collect();
    for kernel in unstable::kernels()
        .filter(|kernel| kernel.takes(&weights) && kernel.precision() != Precision::Bf16)
    {
        let Some(y) = kernel.force(SerialExecutor).map(product) else { continue };
        assert_eq!(y[..n], column, "{kernel:?}, {layer:?}");
        assert_eq!(y, product(reference(kernel.precision())), "{kernel:?}, {layer:?}");
    }
}

#[test]
fn awq_reads_as_gptqmodel_does() {
    check("awq-int4", |f| {
        Layer::awq(grouped(Scheme::INT4, 32), f.get("qweight"), f.get("scales"), f.get("qzeros"))
    });
}

#[test]
fn compressed_tensors_reads_as_its_own_decompressor_does() {
    let (int4, int8) = (grouped(Scheme::INT4, 32), grouped(Scheme::INT8, 32));
    let cases = [
        ("ct-int4", int4),
        ("ct-int4-zeros", int4),
        ("ct-int4-order", int4),
        ("ct-int8-zeros", int8),
        ("ct-int8-channel", Scheme::INT8),
    ];
    for (case, scheme) in cases {
        check(case, |f| {
            let (codes, scales) = (f.get("weight_packed"), f.get("weight_scale"));
            let (zeros, g_idx) = (f.find("weight_zero_point"), f.find("weight_g_idx"));
            Layer::compressed_tensors(scheme, f.n, f.k, codes, scales, zeros, g_idx)
        });
    }
    check("ct-int8-unpacked", |f| {
        Layer::new(int8, f.n, f.k, f.get("weight"), f.get("weight_scale"), None)
    });
}

#[test]
fn matmul_nbits_reads_as_onnx_runtime_does() {
    // With float zero points it rounds `code · scale` and `zero · scale` apart. Weights are below 2.
    let cases = [
        ("onnx-int4", 4, 0.0),
        ("onnx-int4-zeros", 4, 0.0),
        ("onnx-int8-zeros", 8, 0.0),
        ("onnx-int4-float-zeros", 4, 2.0 * f32::EPSILON),
    ];
    for (case, bits, tolerance) in cases {
        check_within(tolerance, case, |f| {
            let scheme = grouped(Scheme::int(bits)?, 32);
            Layer::matmul_nbits(
                scheme,
                f.n,
                f.k,
                f.get("B"),
                f.get("scales"),
                f.find("zero_points"),
            )
        });
    }
}

#[test]
fn bitsandbytes_reads_as_its_own_dequantizer_does() {
    for case in ["bnb-nf4", "bnb-nf4-straddling", "bnb-nf4-nested", "bnb-fp4"] {
        check(case, |f| {
            let nested = f.find("weight.nested_absmax").map(|absmax| {
                let state = f.file.tensor("layer.weight.quant_state.bitsandbytes__nf4").unwrap();
                let state: serde_json::Value = serde_json::from_slice(state.data()).unwrap();
                let offset = state["nested_offset"].as_f64().unwrap() as f32;
                NestedAbsmax::new(absmax, f.get("weight.nested_quant_map"), 256, offset)
            });
            let (codes, absmax) = (f.get("weight"), f.get("weight.absmax"));
            let layer = Layer::bitsandbytes(
                f.n,
                f.k,
                64,
                codes,
                absmax,
                f.get("weight.quant_map"),
                nested,
            )?;
            assert_eq!(layer.scheme().to_string().starts_with("nf4"), case.contains("nf4"));
            Ok(layer)
        });
    }
}
