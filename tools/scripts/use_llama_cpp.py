"""Use `llama_cpp` as a program might, and print what comes out. test_ggml_hosts.py runs this."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from llama_cpp import Llama


def private_megabytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith("RssAnon"))


def write_lora(path: str) -> None:
    """An adapter for SmolLM2 that is strong enough to change its logits."""
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 4)
    for layer in range(8):
        for factor, shape in (("a", (4, 576)), ("b", (1536, 4))):
            values = random.normal(0, 0.4, shape).astype(np.float32)
            writer.add_tensor(f"blk.{layer}.ffn_up.weight.lora_{factor}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    model, prompt = sys.argv[1:]
    write_lora("lora.gguf")
    before = private_megabytes()
    models = [
        Llama(model, lora_path=lora, n_ctx=64, n_threads=2, logits_all=True)
        for lora in (None, "lora.gguf")
    ]
    texts = [llama(prompt, max_tokens=8, temperature=0)["choices"][0]["text"] for llama in models]
    logits = [llama.scores[3, ::100].tolist() for llama in models]
    loaded = private_megabytes() - before
    while models:
        models.pop().close()
    kept = private_megabytes() - before
    print(json.dumps({"text": texts[0], "logits": logits, "loaded": loaded, "kept": kept}))


if __name__ == "__main__":
    main()
