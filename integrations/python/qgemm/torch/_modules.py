"""Modules that hold packed weights."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from .. import _native
from . import _ops


class Dequantized(Tensor):
    """A packed module's `weight`. It is floats only while it is being read."""

    weights: _native.Weights

    def __new__(cls, weights: _native.Weights, dtype: torch.dtype) -> Self:
        tensor: Self = Tensor._make_wrapper_subclass(cls, weights.shape, dtype=dtype, device="cpu")
        tensor.weights = weights
        return tensor

    def floats(self) -> Tensor:
        return torch.from_numpy(self.weights.dequantize()).to(self.dtype)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        names = (argument.name for argument in op._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        written = (argument.name for argument in op._schema.arguments if argument.is_write)
        if any(isinstance(given.get(name), cls) for name in written):
            raise RuntimeError("qgemm's weights cannot be changed in place")
        if op in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            return cls(args[0].weights, args[0].dtype)
        args, kwargs = tree_map_only(cls, cls.floats, (args, kwargs or {}))
        return op(*args, **kwargs)


@torch.compiler.assume_constant_result
def _source_of(module: "Packed") -> Tensor:
    with _disable_current_modes():
        return module._entry.to_source()


class Packed(nn.Module):
    """Weights and their bias. Its state is their source format, under `weight.FORMAT.PART`."""

    def __init__(
        self,
        weights: _native.Weights,
        bias: Tensor | None = None,
        *,
        dtype: torch.dtype = torch.float32,
        label: str = "",
    ) -> None:
        super().__init__()
        if not isinstance(weights, _native.Weights):
            raise TypeError(f"`weights` is a {type(weights).__name__}, but must be qgemm.Weights")
        if bias is not None and bias.shape != weights.shape[:-1]:
            raise ValueError(
                f"`bias` has shape {list(bias.shape)}, but needs {list(weights.shape[:-1])}"
            )
        self._entry, self.label = _ops.Entry(weights, label), label
        self.out_features, self.in_features = weights.shape[-2:]
        self.register_parameter(
            "bias", None if bias is None else nn.Parameter(bias.detach(), False)
        )
        # It follows `to`.
        self.register_buffer("_like", torch.empty(0, dtype=dtype), persistent=False)

    @property
    def weights(self) -> _native.Weights:
        return self._entry.weights

    @property
    def weight(self) -> Tensor:
        return Dequantized(self.weights, self._like.dtype)

    def handle(self) -> Tensor:
        if torch.compiler.is_exporting():
            return _ops.load(_source_of(self), self.label)
        return self._entry.handle

    def extra_repr(self) -> str:
        return f"{self.weights.format}, {self.weights.shape}, bias={self.bias is not None}"

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        # Tracers ask for variables, and there are none.
        if not (keep_vars and torch.compiler.is_exporting()):
            for key, values in self.weights.source().items():
                destination[f"{prefix}weight.{key}"] = torch.from_numpy(values)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        start = f"{prefix}weight."
        source = {key[len(start) :]: state[key] for key in state if key.startswith(start)}
        others = {key: state[key] for key in state if not key.startswith(start)}
        super()._load_from_state_dict(others, prefix, metadata, strict, missing, unexpected, errors)
        if not source:
            missing.append(f"{start}{self.weights.format}.*")
            return
        try:
            weights = _ops.GEMM.from_source(source)
            if weights.shape != self.weights.shape:
                raise ValueError(f"its shape is {weights.shape}, not {self.weights.shape}")
        except (TypeError, ValueError) as error:
            errors.append(f"{prefix}weight: {error}")
        else:
            self._entry = _ops.Entry(weights, self.label)


class Linear(Packed):
    """`nn.Linear` on packed weights. It takes f32, f16 or bf16, and gives the same.

    `precision` is `f32`, `bf16`, `int8` or `int8-fast`, and `label` names it in a profile.
    """

    def __init__(
        self,
        weights: _native.Weights,
        bias: Tensor | None = None,
        *,
        precision: str | None = None,
        dtype: torch.dtype = torch.float32,
        label: str = "",
    ) -> None:
        super().__init__(weights, bias, dtype=dtype, label=label)
        if len(weights.shape) != 2:
            raise ValueError(f"`weights` has shape {weights.shape}, but must be one matrix")
        self.precision = precision

    def forward(self, x: Tensor) -> Tensor:
        return _ops.linear(
            x, self.handle(), self.bias, self.out_features, self.in_features, self.precision
        )


class Embedding(Packed):
    """`nn.Embedding` on packed weights, which a `Linear` may share."""

    @property
    def num_embeddings(self) -> int:
        return self.out_features

    @property
    def embedding_dim(self) -> int:
        return self.in_features

    def forward(self, ids: Tensor) -> Tensor:
        return _ops.embedding(ids, self.handle(), self.in_features, self._like.dtype)


class Experts(nn.Module):
    """The feed-forward layers of a mixture. Each matrix is a stack, with or without a bias.

    With an `activation` of `silu`, `gelu` or `gelu_tanh`, it is one call. Any other is a function
    of the results of the gate and of up, side by side, or of up alone if there is no gate.
    """

    def __init__(
        self,
        gate: Packed | None,
        up: Packed,
        down: Packed,
        activation: str | Callable[[Tensor], Tensor],
        *,
        precision: str | None = None,
    ) -> None:
        super().__init__()
        self.gate, self.up, self.down = gate, up, down
        self.activation, self.precision = activation, precision

    def _multiply(self, x: Tensor, ids: Tensor, shares: Tensor | None, stack: Packed) -> Tensor:
        fused = (None,) * 5
        return _ops.experts(
            x, ids, shares, stack.out_features, stack.handle(), stack.bias, *fused, self.precision
        )

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        x, ids, gate, up, down = hidden_states, top_k_index, self.gate, self.up, self.down
        if not isinstance(self.activation, str):
            parts = [
                self._multiply(x, ids, None, stack) for stack in (gate, up) if stack is not None
            ]
            return self._multiply(self.activation(torch.cat(parts, -1)), ids, top_k_weights, down)
        return _ops.experts(
            x,
            ids,
            top_k_weights,
            down.out_features,
            *(up.handle(), up.bias),
            *((None, None) if gate is None else (gate.handle(), gate.bias)),
            *(down.handle(), down.bias),
            self.activation,
            self.precision,
        )
