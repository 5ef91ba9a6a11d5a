//! Attention on candle's tensors, which are read where they lie.

use candle_core::{Error, Layout, Result, Storage, Tensor, WithDType, bail};
use qgemm::{AttentionOptions, Element, Heads};

use crate::matmul::SHARED;
use crate::tensors::{Output, by_dtype};

/// [`Gemm::attention`](qgemm::Gemm::attention), on candle's threads.
///
/// Each operand is `[batch, heads, tokens, size]` in f32, f16 or bf16, and `k` and `v` may have fewer
/// heads. None is copied unless its last dimension is strided, so they may be views of a `KvCache`.
/// The result is `[batch, tokens, heads · size]`, in the type of `q`.
pub fn attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    options: AttentionOptions<'_>,
) -> Result<Tensor> {
    let with_rows = |tensor: &Tensor| {
        if tensor.stride().last() == Some(&1) {
            Ok(tensor.clone())
        } else {
            tensor.force_contiguous()
        }
    };
    let tensors = [with_rows(q)?, with_rows(k)?, with_rows(v)?];
    let locks = tensors.each_ref().map(Tensor::storage_and_layout);
    let view = |index: usize| by_dtype!(tensors[index], heads(&locks[index].0, locks[index].1));
    by_dtype!(q, attend([view(0)?, view(1)?, view(2)?], options))
}

fn heads<'a, T: Element + WithDType>(storage: &'a Storage, layout: &Layout) -> Result<Heads<'a>> {
    let Storage::Cpu(storage) = storage else { bail!("qgemm runs on the CPU") };
    let ((batch, heads, tokens, size), strides) = (layout.shape().dims4()?, layout.stride());
    let values = storage.as_slice::<T>()?.get(layout.start_offset()..).unwrap_or_default();
    Heads::with_strides(values, [batch, tokens, heads, size], [strides[0], strides[2], strides[1]])
        .map_err(Error::wrap)
}

fn attend<T: Element + WithDType>(
    [q, k, v]: [Heads<'_>; 3],
    options: AttentionOptions<'_>,
) -> Result<Tensor> {
    let ([batch, tokens, heads, _], gemm) = (q.shape(), SHARED.clone().map_err(Error::wrap)?);
    let mut y = Output::<T>::new(&[batch, tokens], heads.saturating_mul(v.shape()[3]))?;
    gemm.attention(q, k, v, y.matrix()?, options).map_err(Error::wrap)?;
    y.into_tensor()
}
