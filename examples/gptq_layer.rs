//! One layer of a GPTQ checkpoint: `cargo run --release --example gptq_layer`.

use qgemm::woq::{Dtype, Layer, Scheme, Tensor};
use qgemm::{Gemm, MatMut, MatRef, MatmulOptions, PackedWeights};
use safetensors::SafeTensors;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/woq/gptq-v1-int4-order");

fn tensor<'a>(file: &SafeTensors<'a>, name: &str) -> Result<Tensor<'a>> {
    let view = file.tensor(name)?;
    let dtype = match view.dtype() {
        safetensors::Dtype::I32 => Dtype::I32,
        safetensors::Dtype::F16 => Dtype::F16,
        safetensors::Dtype::BF16 => Dtype::Bf16,
        other => return Err(format!("{name} has the type {other}").into()),
    };
    Ok(Tensor::new(dtype, view.shape(), view.data()))
}

fn main() -> Result<()> {
    let bytes = std::fs::read(format!("{FOLDER}/model.safetensors"))?;
    let file = SafeTensors::deserialize(&bytes)?;
    // Its `config.json` has `bits: 4`, `group_size: 32` and `checkpoint_format: "gptq"`.
    let layer = Layer::gptq_v1(
        Scheme::int(4)?.with_group_size(32)?,
        tensor(&file, "layer.qweight")?,
        tensor(&file, "layer.scales")?,
        tensor(&file, "layer.qzeros")?,
        Some(tensor(&file, "layer.g_idx")?),
    )?;
    let weights = PackedWeights::from_woq(&layer)?;

    let (n, k) = (weights.n(), weights.k());
    let (x, bias, mut y) = (vec![1.0_f32; k], vec![0.5; n], vec![0.0_f32; n]);
    let report = Gemm::new().matmul_with(
        MatRef::new(&x, 1, k)?,
        &weights,
        MatMut::new(&mut y, 1, n)?,
        MatmulOptions::new().bias(&bias),
    )?;
    println!("{} gave {y:.2?}", report.kernel());
    Ok(())
}
