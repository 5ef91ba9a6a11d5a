"""Quantized matrix products and attention for LLM inference on x86 CPUs.

These functions take NumPy arrays, or any that have DLPack, and release the GIL. `qgemm.torch` has
PyTorch's modules.
"""

from collections.abc import Mapping
from typing import Any

from . import _native, profile
from ._checkpoint import Checkpoint, open
from ._default import GEMM
from ._native import Weights, stack

__all__ = [
    "Checkpoint",
    "Weights",
    "attention",
    "from_source",
    "get_num_threads",
    "matmul",
    "matmul_experts",
    "matmul_many",
    "open",
    "profile",
    "quantize",
    "set_num_threads",
    "stack",
]

__version__ = _native.VERSION

attention = GEMM.attention
get_num_threads = GEMM.get_num_threads
matmul = GEMM.matmul
matmul_experts = GEMM.matmul_experts
matmul_many = GEMM.matmul_many
quantize = GEMM.quantize
set_num_threads = GEMM.set_num_threads


# Pickles name it, so it is a function of this module.
def from_source(source: Mapping[str, Any]) -> Weights:
    """Packs what `Weights.source` has given."""
    return GEMM.from_source(source)
