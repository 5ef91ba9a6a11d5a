//! A `FLASH_ATTN_EXT` that qgemm can compute.

use anyhow::{Context, Result};
use qgemm::{AttentionOptions, Format, Gemm, Heads, MatMut};

use crate::ggml::{TYPE_F32, Tensor};
use crate::product::{collect, elements};

/// ggml has Q, K and V as size × tokens × heads × sequences, and Y with its heads before its tokens.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// Q, K, V and the mask.
    operands: [Option<Tensor<'a>>; 4],
    sinks: Option<Tensor<'a>>,
    y: Tensor<'a>,
}

/// `None` if qgemm lacks it for a cache, or the tensor's rows are not runs of bytes.
fn format_of(tensor: Tensor<'_>) -> Option<Format> {
    let format =
        Heads::FORMATS.iter().copied().find(|format| format.ggml_type() == tensor.kind())?;
    (format.byte_len(1, format.block_len()) == Ok(tensor.strides()[0])).then_some(format)
}

impl<'a> Attention<'a> {
    pub fn of(y: Tensor<'a>) -> Option<Self> {
        if y.op() != y.ggml.ops.flash_attention {
            return None;
        }
        let operands = [0, 1, 2, 3].map(|index| y.source(index));
        // A later source or parameter means something that we do not know, such as a list of rows.
        // The fourth and fifth parameters are hints.
        let is_known = (5..y.ggml.most_sources as usize).all(|index| y.source(index).is_none())
            && y.op_params()[5..] == [0; 3];
        let can_read = operands.iter().flatten().all(|&operand| format_of(operand).is_some());
        let can_write = y.kind() == TYPE_F32 && y.is_contiguous(1, size_of::<f32>());
        (is_known && can_read && can_write).then_some(Self { operands, sinks: y.source(4), y })
    }

    /// It fails, and writes nothing, for shapes that ggml has and qgemm lacks.
    ///
    /// # Safety
    ///
    /// Every tensor must have its data, and nothing else may use Y or write the others.
    pub unsafe fn compute(&self, gemm: &Gemm) -> Result<()> {
        let heads = |index: usize, most_tokens: usize| -> Result<Heads<'_>> {
            let tensor = self.operands[index].context("an operand is missing")?;
            let ([size, tokens, heads, sequences], [_, along, between, across]) =
                (tensor.sizes(), tensor.strides());
            let (format, shape) = (
                format_of(tensor).context("it has changed")?,
                [sequences, tokens.min(most_tokens), heads, size],
            );
            // SAFETY: the caller's promise.
            let bytes = unsafe { &*elements(tensor)? };
            Ok(Heads::from_blocks_with_strides(format, bytes, shape, [across, along, between])?)
        };
        let (q, k, v) = (heads(0, usize::MAX)?, heads(1, usize::MAX)?, heads(2, usize::MAX)?);
        let ([sequences, tokens, q_heads, _], [.., size]) = (q.shape(), v.shape());
        let [scale, most_bias, cap, ..] =
            self.y.op_params().map(|bits| f32::from_bits(bits as u32));

        let mut options = AttentionOptions::new().scale(scale).label(self.y.name());
        if cap != 0.0 {
            options = options.soft_cap(cap);
        }
        let mut slopes = Vec::new();
        if self.operands[3].is_some() {
            // Older versions pad it with more tokens.
            options = options.mask(heads(3, tokens)?);
            if most_bias > 0.0 {
                slopes =
                    collect(q_heads, (0..q_heads).map(|head| slope(most_bias, head, q_heads)))?;
            }
        }
        if !slopes.is_empty() {
            options = options.slopes(&slopes);
        }
        if let Some(sinks) = self.sinks {
            // SAFETY: the caller's promise. ggml has them only in f32.
            options = options.sinks(unsafe { &*elements(sinks)? });
        }
        // SAFETY: the caller's promise.
        let y = MatMut::<f32>::new(
            unsafe { &mut *elements(self.y)? },
            sequences * tokens,
            q_heads * size,
        )?;
        gemm.attention(q, k, v, y, options)?;
        Ok(())
    }
}

/// ALiBi's. As many heads as a power of two get `2^-most_bias` in even steps, and the rest lie between.
fn slope(most_bias: f32, head: usize, heads: usize) -> f32 {
    let even = 1 << heads.ilog2();
    let steps = if head < even { head as f32 + 1.0 } else { (head - even) as f32 + 0.5 };
    (-most_bias * steps / even as f32).exp2()
}
