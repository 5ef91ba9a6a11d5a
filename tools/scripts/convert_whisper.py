"""Write a Whisper model from Hugging Face in whisper.cpp's format. make_models.py runs this."""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

MAGIC, HAS_F16 = 0x67676D6C, 1

SIZES = ["vocab_size", "max_source_positions", "d_model", "encoder_attention_heads"]
SIZES += ["encoder_layers", "max_target_positions", "d_model", "decoder_attention_heads"]
SIZES += ["decoder_layers", "num_mel_bins"]

# From Hugging Face's names to OpenAI's, in this order.
RENAMINGS = {
    "model.": "",
    "layers": "blocks",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "final_layer_norm": "mlp_ln",
    "layer_norm": "ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def main() -> None:
    model, output = sys.argv[1:]
    folder = Path(snapshot_download(model, allow_patterns=["*.json", "model.safetensors"]))

    def settings(name: str) -> dict[str, Any]:
        return dict(json.loads((folder / f"{name}.json").read_text(encoding="utf-8")))

    config, ids = settings("config"), settings("vocab")
    filters = np.array(settings("preprocessor_config")["mel_filters"], np.float32)
    parts = [integers(MAGIC, *(config[size] for size in SIZES), HAS_F16)]
    parts += [integers(*filters.shape), filters.tobytes(), integers(len(ids))]
    byte_of = {letter: byte for byte, letter in gguf.vocab.bytes_to_unicode().items()}
    for token in sorted(ids, key=ids.__getitem__):
        parts += [integers(len(token)), bytes(byte_of[letter] for letter in token)]

    for name, stored in load_file(folder / "model.safetensors").items():
        for old, new in RENAMINGS.items():
            name = name.replace(old, new)
        is_half = stored.ndim > 1 and "positional" not in name
        values = stored[:, None] if "conv" in name and stored.ndim == 1 else stored
        parts += [integers(values.ndim, len(name), is_half, *reversed(values.shape)), name.encode()]
        parts += [values.astype(np.float16 if is_half else np.float32).tobytes()]
    Path(output).write_bytes(b"".join(parts))


if __name__ == "__main__":
    main()
