"""Quantizing a float model in place."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from torch import Tensor, nn

from .. import _native
from . import _experts, _ops
from ._modules import Experts, Linear, Packed

DENSE = ("f32", "f16", "bf16")

Quantize = Callable[[Tensor], _native.Weights]


@dataclass
class Report:
    """The names of the layers that were converted, and why each of the others was not."""

    converted: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def quantize_(
    model: nn.Module,
    format: str,
    *,
    group_size: int | None = None,
    asymmetric: bool = False,
    precision: str | None = None,
    filter_fn: Callable[[nn.Module, str], bool] | None = None,
) -> Report:
    """Replaces each `nn.Linear` in `model`, and transformers' experts, a layer at a time.

    The arguments are those of `qgemm.quantize` and `Linear`. `filter_fn` is given each layer and
    its name, and says whether to convert it. One that cannot be converted stays as it was, with a
    warning.
    """

    def quantize(values: Tensor) -> _native.Weights:
        array = _ops.array(values.detach(), "weight")
        return _ops.GEMM.quantize(array, format, group_size=group_size, asymmetric=asymmetric)

    # A bad argument is an error, and not a fault of each layer.
    nothing = np.zeros((0, 256), np.float32)
    trial = _ops.GEMM.quantize(nothing, format, group_size=group_size, asymmetric=asymmetric)
    _ops.GEMM.matmul(nothing, trial, precision=precision)
    if _is_layer(model):
        raise TypeError(f"`model` is itself a {type(model).__name__}: put it in an nn.Sequential")

    # Holding the layers themselves would keep all their floats alive.
    places: dict[int, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if _is_layer(module) and (filter_fn is None or filter_fn(module, name)):
            places.setdefault(id(module), []).append(name)
    report = Report()
    for names in places.values():
        try:
            layer = _convert(model.get_submodule(names[0]), names[0], quantize, precision)
        except (TypeError, ValueError) as error:
            report.skipped |= dict.fromkeys(names, str(error))
            continue
        for name in names:
            model.set_submodule(name, layer.train(model.training))
        report.converted += names
    if report.converted:
        guard(model)
    if report.skipped:
        name, reason = next(iter(report.skipped.items()))
        warnings.warn(
            f"{len(report.skipped)} layers stay as they were, such as {name}: {reason}",
            stacklevel=2,
        )
    return report


def guard(model: nn.Module) -> None:
    """Keeps transformers from treating packed weights as parameters."""
    if hasattr(model, "save_pretrained"):
        model.save_pretrained = _refuse_to_save
        if isinstance(model.get_output_embeddings(), Packed):
            model.config.tie_word_embeddings = False


def _refuse_to_save(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("transformers could not load such a checkpoint: save `model.state_dict()`")


def is_plain_linear(module: nn.Module) -> bool:
    """Another subclass may do more."""
    return type(module) in (nn.Linear, Linear) or type(module).__name__ == "FalconLinear"


def _is_layer(module: nn.Module) -> bool:
    if isinstance(module, Linear | Experts):
        packed = module if isinstance(module, Linear) else module.up
        return packed.weights.format in DENSE
    return (
        isinstance(module, nn.Linear)
        or hasattr(module, "is_concatenated")
        and bool(module._parameters)
    )


def _convert(layer: nn.Module, name: str, quantize: Quantize, precision: str | None) -> nn.Module:
    def packed(weight: Tensor, bias: Tensor | None) -> Packed:
        return Packed(quantize(weight), bias, dtype=weight.dtype, label=name)

    if layer._forward_hooks or layer._forward_pre_hooks:
        raise ValueError("it has hooks, which would be lost")
    if isinstance(layer, Experts):
        gate = layer.gate and packed(layer.gate.weight.floats(), layer.gate.bias)
        up, down = (packed(part.weight.floats(), part.bias) for part in (layer.up, layer.down))
        return Experts(gate, up, down, layer.activation, precision=precision)
    if _experts.is_experts(layer):
        return _experts.replacement(
            layer, {key: packed(*pair) for key, pair in _stacks(layer).items()}, precision
        )
    if not is_plain_linear(layer):
        raise TypeError(f"it is a {type(layer).__name__}, which may do more than a Linear")
    weight = layer.weight.floats() if isinstance(layer, Linear) else layer.weight
    if type(weight) not in (nn.Parameter, Tensor):
        raise TypeError(f"its weight is a {type(weight).__name__}, not a plain tensor")
    return Linear(quantize(weight), layer.bias, precision=precision, dtype=weight.dtype, label=name)


def _stacks(experts: nn.Module) -> dict[str, tuple[Tensor, Tensor | None]]:
    def read(name: str, rows: slice = slice(None)) -> tuple[Tensor, Tensor | None]:
        weight, bias = getattr(experts, name), getattr(experts, f"{name}_bias", None)
        return (weight.mT if experts.is_transposed else weight)[
            :, rows
        ], None if bias is None else bias[:, rows].clone()

    down = read("down_proj")
    if not experts.has_gate:
        return {"up": read("up_proj"), "down": down}
    inner = down[0].shape[-1]
    halves = (slice(inner), slice(inner, None))
    gate, up = halves if experts.is_concatenated else (slice(0, None, 2), slice(1, None, 2))
    return {"gate": read("gate_up_proj", gate), "up": read("gate_up_proj", up), "down": down}
