"""Write one small file of each kind that tools/fuzz reads, into the folder that is given.

Beside the folder goes a dictionary of the names that the loader looks for.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import cache
import gguf
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

ROOT = cache.SCRIPTS.parents[1]

Json = dict[str, Any]
Tensors = dict[str, NDArray[Any]]


def write_gguf(path: Path, kind: gguf.GGMLQuantizationType) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(16)
    writer.add_array("nested", [["a", "bc"], ["d"]])
    block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
    writer.add_tensor("experts", np.ones((2, 3, block_bytes), np.uint8), raw_dtype=kind)
    writer.add_tensor("norm", np.ones(4, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def compressed(**weights: object) -> Json:
    group = {"num_bits": 4, "strategy": "group", "group_size": 16, "symmetric": False} | weights
    groups = {"a": {"targets": ["re:l.*"], "weights": group}, "b": {"targets": ["re:x"]}}
    return {"quantization_config": {"config_groups": groups}}


def converted_layouts() -> dict[str, tuple[Json, Tensors]]:
    """Layers of 8 x 32 in the forms that the fixtures lack."""
    scales, zeros = np.ones((8, 2), np.float16), np.ones((8, 2), np.int8)
    unpacked: Tensors = {"weight_scale": scales, "weight_zero_point": zeros}
    packed: Tensors = {
        "weight_packed": np.ones((8, 4), np.int32),
        "weight_shape": np.array([8, 32]),
    }
    single: Tensors = {"weight_scale": scales[0, :1], "weight_zero_point": zeros[0, :1]}
    order: Tensors = {"weight_g_idx": np.arange(32) % 2}
    rules = {"dynamic": {"+:l(?!x).*": {"bits": 4}}, "extra_config": {"ay": {"sym": True}}}
    gptq = {"bits": 8, "group_size": 16, "pack_dtype": "int16"} | rules
    narrow: Tensors = {"qweight": np.ones((8, 8), np.int16), "qzeros": np.ones((2, 2), np.int16)}
    gemv: Tensors = {"qweight": np.ones((8, 4), np.int32), "qzeros": np.ones((8, 1), np.int32)}
    awq = {"w_bit": 4, "q_group_size": 128}
    index = {"weight_map": {"layer.weight": "model.safetensors"}}
    return {
        "bytes": (compressed(), unpacked | {"weight": np.ones((8, 32), np.int8)}),
        "floats": (compressed(), unpacked | order | {"weight": np.ones((8, 32), np.float16)}),
        "old-zeros": (compressed(), unpacked | packed),
        "one-scale": (compressed(strategy="tensor"), single | packed),
        "narrow": ({"text_config": {"quantization_config": gptq}}, narrow | {"scales": scales.T}),
        "gemv": ({"quantization_config": awq}, gemv | {"scales": np.ones((8, 8), np.float16)}),
        "index": (index, {"weight": scales, "bias": scales[0]}),
    }


def write_dictionary(path: Path) -> None:
    sources = (ROOT / "integrations" / "models" / "src").rglob("*.rs")
    words = {
        word for file in sources for word in re.findall(r'"[\w.:-]+"', file.read_text("utf-8"))
    }
    path.write_text("\n".join(sorted(filter(str.isascii, words))))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("Q4_0", "Q6_K", "F16"):
        write_gguf(folder / f"{name}.gguf", gguf.GGMLQuantizationType[name])
    np.save(folder / "c.npy", np.ones((2, 3), "<f4"))
    np.save(folder / "fortran.npy", np.ones((2, 3, 2), ">f2", order="F"))
    for config in (ROOT / "tests" / "fixtures" / "woq").glob("*/config.json"):
        parts = (config.read_bytes(), config.with_name("model.safetensors").read_bytes())
        (folder / config.parent.name).write_bytes(b"\0".join(parts))
    for name, (settings, tensors) in converted_layouts().items():
        layer = {f"layer.{part}": array.copy(order="C") for part, array in tensors.items()}
        parts = (json.dumps(settings).encode(), safetensors.numpy.save(layer))
        (folder / name).write_bytes(b"\0".join(parts))
    write_dictionary(folder.with_suffix(".dict"))


if __name__ == "__main__":
    main()
