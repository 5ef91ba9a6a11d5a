"""Write a few layers of Llama 2 7B's shapes with random weights, as an F16 GGUF file."""

import sys

import gguf
import numpy as np

LAYERS, HIDDEN, INNER, HEADS = 4, 4096, 11008, 32

# The output matrix keeps the share of the weights that it has among 32 layers.
VOCABULARY = 32000 * LAYERS // 32


def main() -> None:
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(4096)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")

    matrices = {"token_embd": (VOCABULARY, HIDDEN), "output": (VOCABULARY, HIDDEN)}
    norms = ["output_norm"]
    for layer in (f"blk.{index}" for index in range(LAYERS)):
        norms += [f"{layer}.attn_norm", f"{layer}.ffn_norm"]
        matrices |= {f"{layer}.attn_{name}": (HIDDEN, HIDDEN) for name in ("q", "k", "v", "output")}
        matrices |= {f"{layer}.ffn_{name}": (INNER, HIDDEN) for name in ("gate", "up")}
        matrices[f"{layer}.ffn_down"] = (HIDDEN, INNER)
    generator = np.random.default_rng(0)
    for name, shape in matrices.items():
        values = 0.02 * generator.standard_normal(shape, np.float32)
        writer.add_tensor(f"{name}.weight", values.astype(np.float16))
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(HIDDEN, np.float32))

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
