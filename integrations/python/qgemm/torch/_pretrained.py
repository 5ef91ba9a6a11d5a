"""A model of transformers, straight from a quantized checkpoint."""

import itertools
import os
import re
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.dlpack import to_dlpack

from .. import _native
from . import _experts
from ._attention import register_attention
from ._convert import DENSE, guard, is_plain_linear
from ._gguf import Gguf
from ._modules import Embedding, Linear, Packed
from ._ops import GEMM

Bias = np.typing.NDArray[np.float32] | None

# What checkpoints call an expert's matrices.
_EXPERT_PARTS = {
    "gate_proj": "gate",
    "w1": "gate",
    "up_proj": "up",
    "gate_up_proj": "up",
    "w3": "up",
    "down_proj": "down",
    "w2": "down",
}
_EXPERT = re.compile(rf"(.*?)\.(?:(\d+)\.)?({'|'.join(_EXPERT_PARTS)})(?:\.weight)?")

# What some checkpoints store, though it follows from their configuration.
_DERIVED = re.compile(r"inv_freq|rope_freqs|masked_bias|\.(attn|attention)\.bias$")


def from_pretrained(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype | None = None,
    precision: str | None = None,
    attn_implementation: str | None = None,
    gptq_zeros: str | None = None,
) -> Any:
    """A causal language model of transformers, whose matrices stay in the format of their files.

    `path` is a GGUF file, a checkpoint's folder, or a checkpoint's name on Hugging Face's hub.
    `dtype` is that of the activations: by default the checkpoint's, and float32 for GGUF.
    Attention is qgemm's by default, if the model lets it be replaced. The other arguments are as
    in `Linear` and `qgemm.open`.
    """
    import transformers

    if not Path(path).exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.gguf)", os.fspath(path)):
        from huggingface_hub import snapshot_download

        path = snapshot_download(os.fspath(path), allow_patterns=["*.json", "model*.safetensors"])
    files = _native.Model(path, gptq_zeros)
    source = Gguf(files) if files.metadata() else Safetensors(files)
    dtype = dtype or source.config.dtype or torch.float32
    register_attention()
    model = _without_weights(source.config, dtype, attn_implementation)
    # A model with attention of its own would accept the name, and then get no causal mask.
    if model._can_set_attn_implementation():
        model.set_attn_implementation(attn_implementation or "qgemm")
    source.prepare(model)
    _Loader(model, source, dtype, precision).load()
    guard(model)
    settings = files.paths()[0].with_name("generation_config.json")
    if isinstance(source, Safetensors) and settings.exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(settings.parent)
    return model.eval().requires_grad_(False)


def _without_weights(config: Any, dtype: torch.dtype, attention: str | None) -> nn.Module:
    """Its parameters are on the meta device. Its buffers, which files do not hold, are real."""
    from transformers import AutoModelForCausalLM

    thread = threading.get_ident()

    def to_meta(_: nn.Module, __: str, value: nn.Parameter) -> nn.Parameter | None:
        is_ours = threading.get_ident() == thread and not value.is_meta
        return nn.Parameter(value.to("meta"), requires_grad=False) if is_ours else None

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        return AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation=attention)


class Safetensors:
    """A checkpoint's configuration, its names as the model has them, and its matrices."""

    def __init__(self, files: _native.Model) -> None:
        from transformers import AutoConfig

        self.files = files
        self.config = AutoConfig.from_pretrained(files.paths()[0].parent, trust_remote_code=False)
        # Or transformers would look for the package that wrote it.
        vars(self.config).pop("quantization_config", None)

    def prepare(self, model: nn.Module) -> None:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming

        changes = get_model_conversion_mapping(model)
        self.renamings = [change for change in changes if isinstance(change, WeightRenaming)]
        self.conversions = [change for change in changes if change not in self.renamings]
        self.prefix, self.state = model.base_model_prefix, model.state_dict()

    def key_of(self, name: str) -> str:
        from transformers.core_model_loading import rename_source_key

        # A quantized layer has its module's name.
        is_module = self.files.has_layer(name) and not self.files.has_tensor(name)
        own = f"{name}.weight" if is_module else name
        key, _ = rename_source_key(own, self.renamings, [], self.prefix, self.state)
        if ".experts." not in key and rename_source_key(key, [], self.conversions)[1]:
            raise ValueError(f"transformers rearranges {name} as it loads, which is not supported")
        return str(key)

    def read(self, name: str) -> tuple[_native.Weights, Bias]:
        return self.files.pack(name, GEMM), self.files.bias(name)


class _Divided(nn.Module):
    """An activation of AWQ, which has multiplied the next layer's columns by these `scales`."""

    def __init__(self, activation: nn.Module, scales: Tensor) -> None:
        super().__init__()
        self.activation, self.scales = activation, nn.Parameter(scales, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x) / self.scales


class _Loader:
    def __init__(
        self,
        model: nn.Module,
        source: Gguf | Safetensors,
        dtype: torch.dtype,
        precision: str | None,
    ) -> None:
        self.model, self.source, self.dtype, self.precision = model, source, dtype, precision
        self.wanted: dict[str, Tensor] = model.state_dict(keep_vars=True)
        self.mixtures = {
            name: module for name, module in model.named_modules() if _experts.is_experts(module)
        }
        self.unused: list[str] = []
        # By mixture, part and expert.
        self.experts: dict[str, dict[str, dict[int, tuple[_native.Weights, Bias]]]] = {}

    def load(self) -> None:
        files = self.source.files
        # The largest come first, while their pages of the file are all that is held beside them.
        for name, _ in sorted(files.layers(), key=lambda layer: -layer[1]):
            self._load_layer(name, self.source.key_of(name))
        for name, parts in self.experts.items():
            stacks = {part: self._stack(name, experts) for part, experts in parts.items()}
            self.model.set_submodule(name, self._mixture(name, stacks))
        unset = dict(itertools.chain(self.model.named_parameters(), self.model.named_buffers()))
        for name in files.vectors():
            key = self.source.key_of(name)
            if key in unset and key in self.wanted and not isinstance(self._owner(key), Packed):
                self._set(key, torch.from_numpy(files.tensor(name)))
            elif key.endswith((".act.scales", ".gelu_impl.scales")):
                scales = torch.from_numpy(files.tensor(name)).to(self.dtype)
                place = key.removesuffix(".scales")
                self.model.set_submodule(place, _Divided(self._owner(key), scales))
            elif key not in self.wanted:
                self.unused.append(name)
        if unused := [name for name in self.unused if not _DERIVED.search(name)]:
            warnings.warn(
                f"the model has no place for {len(unused)} tensors, such as {unused[0]}",
                stacklevel=3,
            )
        missing = [key for key, value in self.model.named_parameters() if value.is_meta]
        if missing:
            raise ValueError(f"the checkpoint lacks {len(missing)} tensors, such as {missing[0]}")

    def _owner(self, key: str) -> nn.Module:
        return self.model.get_submodule(key.rpartition(".")[0])

    def _check_shape(self, key: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if tuple(shape) != tuple(wanted):
            raise ValueError(f"{key} has shape {list(shape)}, but the model needs {list(wanted)}")

    def _set(self, key: str, values: Tensor) -> None:
        old = self.wanted[key]
        self._check_shape(key, values.shape, old.shape)
        values = values.to(old.dtype)
        new = nn.Parameter(values, requires_grad=False) if isinstance(old, nn.Parameter) else values
        setattr(self._owner(key), key.rpartition(".")[2], new)

    def _load_layer(self, name: str, key: str) -> None:
        if (match := _EXPERT.fullmatch(key)) and match[1] in self.mixtures:
            parts = self.experts.setdefault(match[1], {})
            parts.setdefault(_EXPERT_PARTS[match[3]], {})[int(match[2] or 0)] = self.source.read(
                name
            )
            return
        if key.rpartition(".")[0] in self.mixtures:
            return
        if key not in self.wanted:
            self.unused.append(name)
            return
        if self.wanted[key].dim() != 2:
            self._set(key, torch.from_numpy(self.source.files.tensor(name)))
            return
        weights, bias = self.source.read(name)
        self._place(key, weights, bias)
        for other, value in self.wanted.items():
            is_tied = value is self.wanted[key] and other != key
            if is_tied and not self.source.files.has_layer(other):
                self._place(other, weights, None)

    def _place(self, key: str, weights: _native.Weights, bias: Bias) -> None:
        old, label = self._owner(key), key.rpartition(".")[0]
        # GPT-2's is a Linear that is stored the other way round, and the loader has turned it.
        is_turned = type(old).__name__ == "Conv1D"
        self._check_shape(key, weights.shape, self.wanted[key].shape[:: -1 if is_turned else 1])
        if is_plain_linear(old) or is_turned:
            if bias is None and old.bias is not None:
                raise ValueError(f"the checkpoint lacks {label}.bias")
            # GPTQ's writers give every layer one.
            used = (
                None
                if bias is None or old.bias is None and not bias.any()
                else torch.from_numpy(bias).to(self.dtype)
            )
            new: Packed = Linear(
                weights, used, precision=self.precision, dtype=self.dtype, label=label
            )
        elif type(old) is nn.Embedding and old.max_norm is None:
            new = Embedding(weights, dtype=self.dtype, label=label)
        else:
            if isinstance(old, nn.Linear) and weights.format not in DENSE:
                kind = type(old).__name__
                warnings.warn(
                    f"a {kind} may do more than a Linear, so it gets floats", stacklevel=1
                )
            values = torch.empty(weights.shape, dtype=self.wanted[key].dtype)
            weights.dequantize(out=to_dlpack(values))
            self._set(key, values)
            if bias is not None and f"{label}.bias" in self.wanted:
                self._set(f"{label}.bias", torch.from_numpy(bias))
            return
        self.model.set_submodule(label, new)

    def _stack(self, name: str, experts: dict[int, tuple[_native.Weights, Bias]]) -> Packed:
        if sorted(experts) != list(range(len(experts))):
            raise ValueError(f"the checkpoint lacks some experts of {name}")
        weights = _native.stack([experts[index][0] for index in sorted(experts)])
        biases = [bias for _, (_, bias) in sorted(experts.items()) if bias is not None]
        has_bias = any(bias.any() for bias in biases)
        bias = (
            torch.from_numpy(np.concatenate(biases)).view(-1, weights.shape[1])
            if has_bias
            else None
        )
        bias = None if bias is None else bias.expand(weights.shape[:2])
        return Packed(weights, bias, dtype=self.dtype, label=name)

    def _mixture(self, name: str, stacks: dict[str, Packed]) -> nn.Module:
        old = self.mixtures[name]
        count, hidden, inner = (old.down_proj.mT if old.is_transposed else old.down_proj).shape
        together = 2 if old.has_gate and "gate" not in stacks else 1
        shapes = {
            "gate": (inner, hidden),
            "up": (together * inner, hidden),
            "down": (hidden, inner),
        }
        for part in {"up", "down"} | stacks.keys():
            found = stacks[part].weights.shape if part in stacks else ()
            self._check_shape(f"{name}'s {part}", found, (count, *shapes[part]))
        return _experts.replacement(old, stacks, self.precision)
