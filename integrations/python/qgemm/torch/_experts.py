"""Replacing the modules in which transformers keeps a mixture's experts."""

import copy

from torch import Tensor, nn

from ._modules import Experts, Packed

# By the name of the class.
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
}


def is_experts(module: nn.Module) -> bool:
    """Whether it has transformers' interface for experts, and does no more than `Experts`."""
    return hasattr(module, "is_concatenated") and not module.has_post_expert_norm


class _Gating(nn.Module):
    """What a module of experts does between its products."""

    def __init__(self, original: nn.Module, are_apart: bool) -> None:
        super().__init__()
        self.interleaves = are_apart and not original.is_concatenated
        self.original = copy.copy(original)
        self.original._parameters = {}

    def forward(self, x: Tensor) -> Tensor:
        if self.interleaves:
            x = x.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2)
        function = self.original._apply_gate if self.original.has_gate else self.original.act_fn
        return function(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def replacement(original: nn.Module, stacks: dict[str, Packed], precision: str | None) -> Experts:
    """`stacks` are `down`, `up`, and `gate` unless there is none or `up` has it too."""
    gate = stacks.get("gate")
    name = _ACTIVATIONS.get(type(getattr(original, "act_fn", None)).__name__)
    is_plain = gate is not None and original._apply_gate.__name__ == "_default_apply_gate"
    fused = name if is_plain or not original.has_gate else None
    activation = fused or _Gating(original, gate is not None)
    return Experts(gate, stacks["up"], stacks["down"], activation, precision=precision)
