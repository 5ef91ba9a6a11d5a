"""Run SmolLM2 in NumPy, and write 512 × 4096 of what its products read, as little-endian f32.

measure_outliers.py runs this. A row is one token's inputs to many layers, side by side.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ROWS, COLUMNS, HEAD_SIZE, ROPE_BASE, EPSILON = 512, 4096, 64, 1e5, 1e-5

# Inputs are cut to whole blocks of X, so that each block has values of one layer.
BLOCK = 256


def tokenize(text: str, vocabulary: list[str]) -> Iterator[int]:
    """The longest token each time, which is close enough to byte-pair encoding."""
    numbers = {token: number for number, token in enumerate(vocabulary)}
    text = text.encode("ascii", "ignore").decode().replace(" ", "Ġ").replace("\n", "Ċ")
    while text:
        token = next(text[:size] for size in range(16, 0, -1) if text[:size] in numbers)
        yield numbers[token]
        text = text[len(token) :]


def normalized(x: Floats, gains: Floats) -> Floats:
    result: Floats = x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gains
    return result


def attention(q: Floats, k: Floats, v: Floats) -> Floats:
    angles = np.arange(ROWS)[:, None] * ROPE_BASE ** -np.linspace(0, 1, HEAD_SIZE // 2, False)
    turns, group = np.exp(1j * angles).astype(np.complex64), q.shape[1] // k.shape[1]
    q, k, v = (x.reshape(ROWS, -1, HEAD_SIZE).swapaxes(0, 1) for x in (q, k, v))
    q, k = ((x.view(np.complex64) * turns).view(np.float32) for x in (q, k))
    logits = q @ k.repeat(group, 0).swapaxes(1, 2) / HEAD_SIZE**0.5
    logits += np.triu(np.full((ROWS, ROWS), -np.inf), 1)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    heads: Floats = weights @ v.repeat(group, 0) / weights.sum(-1, keepdims=True)
    return heads.swapaxes(0, 1).reshape(ROWS, -1)


def inputs(tensors: dict[str, Floats], tokens: list[int]) -> Iterator[Floats]:
    state, layer = tensors["token_embd.weight"][tokens], 0
    while f"blk.{layer}.attn_q.weight" in tensors:
        prefix = f"blk.{layer}."
        own = {name.split(".")[2]: all.T for name, all in tensors.items() if prefix in name}
        yield (x := normalized(state, own["attn_norm"]))
        yield (x := attention(x @ own["attn_q"], x @ own["attn_k"], x @ own["attn_v"]))
        state = state + x @ own["attn_output"]
        yield (x := normalized(state, own["ffn_norm"]))
        gate = x @ own["ffn_gate"]
        yield (x := gate / (1 + np.exp(-gate)) * (x @ own["ffn_up"]))
        state, layer = state + x @ own["ffn_down"], layer + 1


def main() -> None:
    model, text, output = map(Path, sys.argv[1:])
    reader = gguf.GGUFReader(model)
    tensors = {one.name: gguf.dequantize(one.data, one.tensor_type) for one in reader.tensors}
    vocabulary = reader.fields["tokenizer.ggml.tokens"].contents()
    tokens = list(tokenize(text.read_text(encoding="utf-8"), vocabulary))[:ROWS]
    pieces = [x[:, : x.shape[1] // BLOCK * BLOCK] for x in inputs(tensors, tokens)]
    blocks = np.concatenate(pieces, 1).reshape(ROWS, -1, BLOCK)
    # Evenly through the model.
    chosen = np.linspace(0, blocks.shape[1] - 1, COLUMNS // BLOCK, dtype=int)
    blocks[:, chosen].astype("<f4").tofile(output)


if __name__ == "__main__":
    main()
