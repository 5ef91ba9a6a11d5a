"""What it takes to read a GGUF file as a model of transformers: its configuration and its names."""

import re
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import _native
from ._ops import GEMM

_MODEL_TYPES = {"llama": "llama", "qwen2": "qwen2", "qwen3": "qwen3", "qwen3moe": "qwen3_moe"}

_SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}

_TOP_NAMES = {"token_embd": "model.embed_tokens", "output": "lm_head", "output_norm": "model.norm"}
_BLOCK_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
}

# Llama 3.1's scaling, as a divisor for each frequency.
_ROPE_FACTORS = "rope_freqs.weight"


class Gguf:
    """The counterpart of `_pretrained.Safetensors`."""

    def __init__(self, files: _native.Model) -> None:
        from transformers import AutoConfig

        self.files, metadata = files, files.metadata()
        self.architecture = metadata.get("general.architecture", "")
        if self.architecture not in _MODEL_TYPES:
            known = ", ".join(_MODEL_TYPES)
            raise ValueError(f"the GGUF architecture is {self.architecture!r}, not one of {known}")
        own = {key.removeprefix(f"{self.architecture}."): text for key, text in metadata.items()}
        settings: dict[str, Any] = {
            name: int(own[key]) for key, name in _SETTINGS.items() if key in own
        }
        first, *ends = (
            own.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "eos", "eot", "eom")
        )
        settings["bos_token_id"] = first and int(first)
        settings["eos_token_id"] = [int(text) for text in ends if text] or None
        kind = _MODEL_TYPES[self.architecture]
        if kind == "llama" and settings.get("num_local_experts"):
            kind = "mixtral"
        elif kind == "qwen3_moe":
            settings["norm_topk_prob"] = True
        settings.setdefault("num_key_value_heads", settings["num_attention_heads"])
        settings.setdefault("head_dim", settings["hidden_size"] // settings["num_attention_heads"])
        if int(own.get("rope.dimension_count", settings["head_dim"])) != settings["head_dim"]:
            raise ValueError("the model rotates only a part of each head, which is not supported")
        self.config = AutoConfig.for_model(
            kind,
            vocab_size=files.shape("token_embd.weight")[0],
            tie_word_embeddings=not files.has_layer("output.weight"),
            rms_norm_eps=float(own["attention.layer_norm_rms_epsilon"]),
            rope_parameters=_rope(own),
            **settings,
        )

    def prepare(self, model: nn.Module) -> None:
        if _ROPE_FACTORS in self.files.vectors():
            model.model.rotary_emb.inv_freq /= torch.from_numpy(self.files.tensor(_ROPE_FACTORS))

    def key_of(self, name: str) -> str:
        if name == _ROPE_FACTORS:
            return name
        match = re.fullmatch(r"(?:blk\.(\d+)\.)?(\w+)\.(weight|bias)", name)
        names = _BLOCK_NAMES if match and match[1] else _TOP_NAMES
        if not match or match[2] not in names:
            raise ValueError(f"the tensor {name} has no place in a {self.config.model_type} model")
        return f"{f'model.layers.{match[1]}.' if match[1] else ''}{names[match[2]]}.{match[3]}"

    def read(self, name: str) -> tuple[_native.Weights, np.typing.NDArray[np.float32] | None]:
        weights, bias = self.files.pack(name, GEMM), self.files.bias(name)
        if self.architecture != "llama" or not name.endswith((".attn_q.weight", ".attn_k.weight")):
            return weights, bias
        # llama.cpp rotates neighbours, and so has interleaved the halves of each head.
        order = (
            np.arange(weights.shape[0])
            .reshape(-1, self.config.head_dim // 2, 2)
            .swapaxes(1, 2)
            .ravel()
        )
        source = weights.source()
        by_row = (key for key in source if not key.endswith((".shape", ".factor")))
        source |= {key: source[key][order] for key in by_row}
        return GEMM.from_source(source), None if bias is None else bias[order]


def _rope(own: dict[str, str]) -> dict[str, Any]:
    # As llama.cpp reads it: older files have no type, and another name for the factor.
    kind = own.get("rope.scaling.type", "linear")
    factor = float(own.get("rope.scaling.factor", own.get("rope.scale_linear", 0)))
    rope = {"rope_type": "default", "rope_theta": float(own.get("rope.freq_base", 10_000))}
    if (gain := float(own.get("rope.scaling.attn_factor", 1))) != 1:
        raise ValueError(f"RoPE's attention factor is {gain}, but must be 1")
    if kind == "none" or factor == 0:
        return rope
    if kind not in ("linear", "yarn"):
        raise ValueError(f"RoPE's scaling is {kind!r}, not linear or yarn")
    rope |= {"rope_type": kind, "factor": factor}
    if kind == "yarn":
        rope["original_max_position_embeddings"] = int(own["rope.scaling.original_context_length"])
    return rope
