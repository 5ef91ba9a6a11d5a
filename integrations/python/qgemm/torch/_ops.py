"""The operators `torch.ops.qgemm.*`.

An operator takes only tensors, and a packed layout must never be saved. So it finds its weights
by a *handle*: a tensor with one number. An exported program has the source format in its place,
which the operator `load` packs once.
"""

import ctypes
import io
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .. import _native


def _on_torchs_threads() -> _native.Gemm:
    library = ctypes.CDLL(torch._C.__file__)
    names = ("torch_parallel_for", "torch_get_num_threads")
    if not all(hasattr(library, name) for name in names):
        raise ImportError(f"qgemm.torch needs PyTorch 2.10 or later, not {torch.__version__}")
    addresses = (ctypes.cast(getattr(library, name), ctypes.c_void_p) for name in names)
    return _native.Gemm([address.value or 0 for address in addresses])


GEMM = _on_torchs_threads()


class Entry:
    """Weights that operators can find, for as long as this lives."""

    _numbers = itertools.count()

    def __init__(self, weights: _native.Weights, label: str) -> None:
        self.weights, self.label, self.number = weights, label, next(self._numbers)
        with torch.inference_mode(False):
            self.handle = torch.tensor(self.number, device="cpu")
        _ENTRIES[self.number] = self

    def to_source(self) -> Tensor:
        """The bytes of a `.npz` file."""
        file = io.BytesIO()
        source: dict[str, Any] = self.weights.source()
        np.savez(file, **source)
        return torch.frombuffer(file.getbuffer(), dtype=torch.uint8).clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.weights, self.label)


_ENTRIES: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()

# For each source that an exported program has used: its version, and its weights.
_LOADED: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[int, tuple[int, Entry]]] = (
    weakref.WeakKeyDictionary()
)


def array(tensor: Tensor | None, name: str) -> Any:
    """What the native functions take for a tensor."""
    if tensor is None:
        return None
    _check_device(tensor, name)
    return to_dlpack(tensor)


def _check_device(tensor: Tensor, name: str) -> None:
    if not tensor.is_cpu:
        raise ValueError(f"`{name}` is on the device {tensor.device}, but must be on the cpu")


def _load(source: Tensor, label: str) -> Tensor:
    known = _LOADED.setdefault(source.untyped_storage(), {})
    offset, version = source.storage_offset(), 0 if source.is_inference() else source._version
    if offset not in known or known[offset][0] != version:
        with np.load(io.BytesIO(source.numpy().data)) as arrays:
            known[offset] = (version, Entry(GEMM.from_source(dict(arrays)), label))
    return known[offset][1].handle.clone()


def _linear_result(
    x: Tensor, _: Tensor, __: Tensor | None, n: int, k: int, ___: str | None
) -> Tensor:
    _check_device(x, "x")
    if x.dim() == 0 or x.shape[-1] != k:
        raise ValueError(f"`x` has shape {list(x.shape)}, but needs a last dimension of {k}")
    return x.new_empty((*x.shape[:-1], n))


def _linear(
    x: Tensor, handle: Tensor, bias: Tensor | None, n: int, k: int, precision: str | None
) -> Tensor:
    entry, y = _ENTRIES[handle.item()], _linear_result(x, handle, bias, n, k, precision)
    GEMM.matmul(
        to_dlpack(x),
        entry.weights,
        bias=array(bias, "bias"),
        precision=precision,
        label=entry.label,
        out=to_dlpack(y),
    )
    return y


def _embedding_result(ids: Tensor, _: Tensor, k: int, dtype: torch.dtype) -> Tensor:
    _check_device(ids, "ids")
    return ids.new_empty((*ids.shape, k), dtype=dtype)


def _embedding(ids: Tensor, handle: Tensor, k: int, dtype: torch.dtype) -> Tensor:
    y = _embedding_result(ids, handle, k, dtype)
    _ENTRIES[handle.item()].weights.dequantize(array(ids, "ids"), out=to_dlpack(y))
    return y


def _experts_result(x: Tensor, ids: Tensor, shares: Tensor | None, n: int, *_: Any) -> Tensor:
    _check_device(x, "x")
    return x.new_empty((*(ids.shape if shares is None else ids.shape[:-1]), n))


def _experts(
    x: Tensor,
    ids: Tensor,
    shares: Tensor | None,
    n: int,
    up: Tensor,
    bias: Tensor | None,
    gate: Tensor | None,
    gate_bias: Tensor | None,
    down: Tensor | None,
    down_bias: Tensor | None,
    activation: Any,
    precision: str | None,
) -> Tensor:
    entry, y = _ENTRIES[up.item()], _experts_result(x, ids, shares, n)
    GEMM.matmul_experts(
        array(x, "x"),
        entry.weights,
        array(ids, "ids"),
        array(shares, "weights"),
        bias=array(bias, "bias"),
        gate=None if gate is None else _ENTRIES[gate.item()].weights,
        gate_bias=array(gate_bias, "gate_bias"),
        down=None if down is None else _ENTRIES[down.item()].weights,
        down_bias=array(down_bias, "down_bias"),
        activation=activation,
        precision=precision,
        label=entry.label,
        out=to_dlpack(y),
    )
    return y


def _attention_result(q: Tensor, _: Tensor, v: Tensor, *__: Any) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.shape[-1]))


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float | None,
    soft_cap: float | None,
) -> Tensor:
    y = _attention_result(q, k, v)
    GEMM.attention(
        array(q, "q"),
        array(k, "k"),
        array(v, "v"),
        mask=array(mask, "mask"),
        sinks=array(sinks, "sinks"),
        causal=causal,
        scale=scale,
        soft_cap=soft_cap,
        out=to_dlpack(y),
    )
    return y


def _no_gradient(*_: Any) -> Tensor:
    raise RuntimeError("qgemm's operators are for inference, and have no gradient")


def _remember_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.inputs = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in inputs]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    # The compiler traces this whether or not it will run. So it is an operator that raises.
    return tuple(
        torch.ops.qgemm.no_gradient(gradient, *kind) if is_needed else None
        for kind, is_needed in zip(ctx.inputs, ctx.needs_input_grad, strict=True)
    )


_LIBRARY = torch.library.Library("qgemm", "DEF")


def _define(schema: str, kernel: Callable[..., Tensor], result: Callable[..., Tensor]) -> Any:
    name = _LIBRARY.define(f"{schema} -> Tensor", tags=torch.Tag.pt2_compliant_tag)
    # It takes every device, so that the wrong one gets a clear error.
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"qgemm::{name}", result, lib=_LIBRARY)
    if name not in ("load", "embedding", "no_gradient"):
        torch.library.register_autograd(
            f"qgemm::{name}", _backward, setup_context=_remember_inputs, lib=_LIBRARY
        )
    return getattr(torch.ops.qgemm, name).default


_define(
    "no_gradient(Tensor gradient, SymInt[] shape, ScalarType dtype)",
    _no_gradient,
    lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype),
)
load = _define(
    "load(Tensor source, str label)",
    _load,
    lambda source, _: source.new_empty((), dtype=torch.int64),
)
linear = _define(
    "linear(Tensor x, Tensor weights, Tensor? bias, int n, int k, str? precision)",
    _linear,
    _linear_result,
)
embedding = _define(
    "embedding(Tensor ids, Tensor weights, int k, ScalarType dtype)", _embedding, _embedding_result
)
experts = _define(
    "experts(Tensor x, Tensor ids, Tensor? weights, int n, Tensor up, Tensor? bias, Tensor? gate,"
    " Tensor? gate_bias, Tensor? down, Tensor? down_bias, str? activation, str? precision)",
    _experts,
    _experts_result,
)
attention = _define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? sinks, bool causal,"
    " float? scale, float? soft_cap)",
    _attention,
    _attention_result,
)
