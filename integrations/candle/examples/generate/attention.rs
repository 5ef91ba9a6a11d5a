//! Causal attention, on candle's kernels.

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_nn::attention::{AttnMask, flash_attn};
use candle_nn::ops::softmax_last_dim;

/// Queries whose scores are held at once. Each run of them skips the keys that follow it.
const QUERIES: usize = 64;

/// `q` is `[1, heads, new tokens, head]`, and `k` and `v` are `[1, all tokens, fewer heads, head]`.
/// The result has a row for each new token.
pub fn attend(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let ((_, heads, count, head), (_, total, kv_heads, _)) = (q.dims4()?, k.dims4()?);
    let (scale, position) = ((head as f32).sqrt().recip(), total - count);
    // candle's fused kernel suits one query, and its matrix products are faster for many.
    if count == 1 {
        let (q, mask) = (q.reshape((1, 1, heads, head))?, AttnMask::causal_with_offset(position));
        return Ok(
            flash_attn::<f32>(&q, k, v, scale, mask, None, None)?.reshape((1, heads * head))?
        );
    }
    let by_head = |x: &Tensor| x.squeeze(0)?.transpose(0, 1)?.contiguous();
    let (q, k, v) = ((q.squeeze(0)? * f64::from(scale))?, by_head(k)?, by_head(v)?);
    let run = |start: usize| {
        let rows = QUERIES.min(count - start);
        let seen = position + start + rows;
        let is_ahead = |at: usize| at % seen > position + start + at / seen;
        let mask = (0..rows * seen).map(|at| if is_ahead(at) { f32::NEG_INFINITY } else { 0.0 });
        let mask = Tensor::from_iter(mask, &Device::Cpu)?;
        let queries = q.narrow(1, start, rows)?.reshape((kv_heads, (), head))?;
        let scores = queries.matmul(&k.narrow(1, 0, seen)?.t()?)?.reshape((heads, rows * seen))?;
        let scores = scores.broadcast_add(&mask)?.reshape((kv_heads, (), seen))?;
        let mixed = softmax_last_dim(&scores)?.matmul(&v.narrow(1, 0, seen)?)?;
        mixed.reshape((heads, rows, head))?.transpose(0, 1)?.reshape((rows, heads * head))
    };
    let runs = (0..count).step_by(QUERIES).map(run).collect::<Result<Vec<_>, _>>()?;
    Ok(Tensor::cat(&runs, 0)?)
}
