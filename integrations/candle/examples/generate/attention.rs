//! Causal attention.

use anyhow::{Result, bail};
use candle_core::{Device, Storage, Tensor};
use candle_nn::ops::softmax_last_dim;
use qgemm::AttentionOptions;

use crate::linear::Kernels;

/// Queries whose scores are held at once. Each run of them skips the keys that follow it.
const QUERIES: usize = 64;

/// `q` is `[heads, new tokens, head]`, and `k` and `v` are `[fewer heads, all tokens, head]`. The
/// result has a row for each new token.
pub fn attend(kernels: Kernels, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    if !matches!(kernels, Kernels::Qgemm) {
        return attend_with_candle(q, k, v);
    }
    let (q, k, v) = (q.unsqueeze(0)?, k.unsqueeze(0)?, v.unsqueeze(0)?);
    Ok(qgemm_candle::attention(&q, &k, &v, AttentionOptions::new().causal())?.squeeze(0)?)
}

fn attend_with_candle(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let ((heads, count, head), (kv_heads, total, _)) = (q.dims3()?, k.dims3()?);
    let (q, position) = ((q / (head as f64).sqrt())?, total - count);
    if count == 1 {
        return attend_to_all(&q, k, v);
    }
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

/// For one token. candle's matrix products would wake a second pool of threads, which takes longer
/// than this does.
fn attend_to_all(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let ((heads, _, head), (kv_heads, total, _)) = (q.dims3()?, k.dims3()?);
    let ((keys, layout), (values, _)) = (k.storage_and_layout(), v.storage_and_layout());
    let (Storage::Cpu(keys), Storage::Cpu(values)) = (&*keys, &*values) else {
        bail!("the cache is not on the CPU")
    };
    let (keys, values) = (keys.as_slice::<f32>()?, values.as_slice::<f32>()?);
    let (queries, mut mixed) = (q.flatten_all()?.to_vec1::<f32>()?, vec![0.0; heads * head]);
    for (index, (query, mixed)) in queries.chunks(head).zip(mixed.chunks_mut(head)).enumerate() {
        // The two caches have one layout, in which a head's tokens follow each other.
        let start = layout.start_offset() + index / (heads / kv_heads) * layout.stride()[0];
        let [keys, values] = [keys, values].map(|all| all[start..][..total * head].chunks(head));
        let mut scores: Vec<f32> = keys.map(|key| dot(query, key)).collect();
        let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        scores.iter_mut().for_each(|score| *score = (*score - largest).exp());
        let scale = scores.iter().sum::<f32>().recip();
        for (score, values) in scores.into_iter().zip(values) {
            mixed.iter_mut().zip(values).for_each(|(sum, value)| *sum += score * scale * value);
        }
    }
    Ok(Tensor::from_vec(mixed, (1, heads * head), &Device::Cpu)?)
}

/// With eight sums, so that the compiler may vectorize it.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (mut sums, (a, a_rest), (b, b_rest)) = ([0.0; 8], a.as_chunks::<8>(), b.as_chunks::<8>());
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
