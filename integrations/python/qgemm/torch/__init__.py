"""PyTorch's modules on qgemm. They run on PyTorch's threads, and have no gradients.

Only `from_pretrained` and `register_attention` need transformers.
"""

from ._attention import register_attention
from ._convert import Report, quantize_
from ._modules import Embedding, Experts, Linear
from ._pretrained import from_pretrained

__all__ = [
    "Embedding",
    "Experts",
    "Linear",
    "Report",
    "from_pretrained",
    "quantize_",
    "register_attention",
]
