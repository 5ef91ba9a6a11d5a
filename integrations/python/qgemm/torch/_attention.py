"""qgemm's attention as one of transformers' implementations."""

from typing import Any

import torch
from torch import Tensor, nn

from . import _ops


def register_attention() -> None:
    """Lets any model of transformers take `attn_implementation="qgemm"`."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    AttentionInterface.register("qgemm", _attend)
    # It is None where causality alone decides, and otherwise true for the keys that are seen.
    AttentionMaskInterface.register("qgemm", sdpa_mask)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    block_indices: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """It takes (batch, heads, tokens, size), and gives (batch, tokens, heads, size)."""
    if dropout:
        raise ValueError(f"`dropout` is {dropout}, but must be 0: call `model.eval()`")
    if block_indices is not None:
        raise ValueError('attention to chosen blocks needs `attn_implementation="eager"`')
    mask, queries = attention_mask, query.shape[2]
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    causal = bool(causal and mask is None and queries > 1)
    if causal:
        # Without a mask, any further keys are the empty end of a static cache.
        key, value = key[:, :, :queries], value[:, :, :queries]
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf)
    if position_bias is not None:
        mask = position_bias if mask is None else position_bias + mask
    if mask is not None:
        mask = mask[..., : key.shape[2]].expand(-1, -1, queries, key.shape[2]).transpose(1, 2)
    q, k, v = (heads.transpose(1, 2) for heads in (query, key, value))
    return _ops.attention(q, k, v, mask, s_aux, causal, scaling, softcap), None
