"""Write two layers of a well-known model's shapes, with random weights, as a GGUF file."""

import argparse
import math
from dataclasses import dataclass

import gguf
import numpy as np
from numpy.typing import NDArray

LAYERS, VOCABULARY, HEAD = 2, 4096, 128


@dataclass
class Shapes:
    architecture: str
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    experts: int = 0
    experts_used: int = 0


MODELS = {
    "Llama-3-8B": Shapes("llama", 4096, 14336, 32, 8),
    "Qwen3-30B-A3B": Shapes("qwen3moe", 2048, 768, 32, 4, experts=128, experts_used=8),
}


def plausible_blocks(kind: gguf.GGMLQuantizationType) -> NDArray[np.uint8]:
    """Those among many random blocks whose weights are about as large as a trained model's."""
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(0).integers(0, 256, (1 << 17, size), np.uint8)
    with np.errstate(all="ignore"):
        magnitudes = np.abs(gguf.dequantize(blocks, kind)).mean(axis=1)
    chosen: NDArray[np.uint8] = blocks[(magnitudes > 0.008) & (magnitudes < 0.03)]
    return chosen


def matrices(model: Shapes) -> dict[str, tuple[int, ...]]:
    hidden, queries, keys = model.hidden, model.heads * HEAD, model.kv_heads * HEAD
    stack, ending = ((model.experts,), "_exps") if model.experts else ((), "")
    layer = {
        "attn_q": (queries, hidden),
        "attn_k": (keys, hidden),
        "attn_v": (keys, hidden),
        "attn_output": (hidden, queries),
        f"ffn_gate{ending}": (*stack, model.inner, hidden),
        f"ffn_up{ending}": (*stack, model.inner, hidden),
        f"ffn_down{ending}": (*stack, hidden, model.inner),
    }
    layers = {f"blk.{index}.{name}": layer[name] for index in range(LAYERS) for name in layer}
    return {"token_embd": (VOCABULARY, hidden), "output": (VOCABULARY, hidden), **layers}


def floats(model: Shapes, random: np.random.Generator) -> dict[str, NDArray[np.float32]]:
    ones = np.ones(model.hidden, np.float32)
    tensors = {"output_norm": ones}
    for layer in (f"blk.{index}" for index in range(LAYERS)):
        tensors |= {f"{layer}.attn_norm": ones, f"{layer}.ffn_norm": ones}
        if model.experts:
            router = random.normal(0, 0.02, (model.experts, model.hidden)).astype(np.float32)
            tensors[f"{layer}.ffn_gate_inp"] = router
            tensors |= {f"{layer}.attn_q_norm": ones[:HEAD], f"{layer}.attn_k_norm": ones[:HEAD]}
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("type", help="one of ggml's, such as Q4_K")
    parser.add_argument("path")
    arguments = parser.parse_args()
    model, kind = MODELS[arguments.model], gguf.GGMLQuantizationType[arguments.type]

    writer = gguf.GGUFWriter(arguments.path, model.architecture)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(VOCABULARY)
    writer.add_block_count(LAYERS)
    writer.add_context_length(16384)
    writer.add_embedding_length(model.hidden)
    writer.add_feed_forward_length(model.inner)
    writer.add_head_count(model.heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(model.experts_used)
        writer.add_expert_feed_forward_length(model.inner)

    random, blocks = np.random.default_rng(1), plausible_blocks(kind)
    for name, shape in matrices(model).items():
        if name == "token_embd":
            # Small embeddings would be lost beside what attention adds to every token alike, and
            # all tokens would then go to the same experts.
            writer.add_tensor(f"{name}.weight", random.normal(size=shape).astype(np.float16))
            continue
        picks = random.integers(
            len(blocks), size=math.prod(shape) // gguf.GGML_QUANT_SIZES[kind][0]
        )
        writer.add_tensor(f"{name}.weight", blocks[picks].reshape(*shape[:-1], -1), raw_dtype=kind)
    for name, values in floats(model, random).items():
        writer.add_tensor(f"{name}.weight", values)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
