//! `attention` against candle's own operations.

use qgemm_candle::attention;
use qgemm_candle::candle_core::{DType, Device, Result, Tensor};
use qgemm_candle::qgemm::AttentionOptions;

fn wavy(shape: (usize, usize, usize, usize)) -> Result<Tensor> {
    let count = (shape.0 * shape.1 * shape.2 * shape.3) as f32;
    (Tensor::arange(0.0, count, &Device::Cpu)? * 0.37)?.sqr()?.sin()?.reshape(shape)
}

#[test]
fn views_and_mixed_types_give_what_candle_does() -> Result<()> {
    let q = wavy((2, 5, 2, 16))?.transpose(1, 2)?;
    let k = wavy((2, 1, 30, 16))?.to_dtype(DType::F16)?.narrow(2, 3, 20)?;
    let v = wavy((2, 1, 8, 20))?.transpose(2, 3)?;
    let logits = q.contiguous()?.broadcast_matmul(&k.to_dtype(DType::F32)?.t()?.contiguous()?)?;
    let weights = (logits / 4.0)?.exp()?;
    let mixed =
        weights.broadcast_div(&weights.sum_keepdim(3)?)?.broadcast_matmul(&v.contiguous()?)?;
    let expected = mixed.transpose(1, 2)?.reshape((2, 5, 16))?;

    let actual = attention(&q, &k, &v, AttentionOptions::new())?;
    assert!((actual - expected)?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-5);
    assert!(attention(&q, &v, &v, AttentionOptions::new()).is_err());
    assert!(attention(&q.get(0)?, &k, &v, AttentionOptions::new()).is_err());
    Ok(())
}
