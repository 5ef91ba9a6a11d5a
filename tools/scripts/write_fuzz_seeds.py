"""Write one small file of each kind that tools/fuzz reads, into the folder that is given."""

import sys
from pathlib import Path

import cache
import gguf
import numpy as np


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


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("Q4_0", "Q6_K", "F16"):
        write_gguf(folder / f"{name}.gguf", gguf.GGMLQuantizationType[name])
    np.save(folder / "c.npy", np.ones((2, 3), "<f4"))
    np.save(folder / "fortran.npy", np.ones((2, 3, 2), ">f2", order="F"))
    for config in (cache.SCRIPTS.parents[1] / "tests" / "fixtures" / "woq").glob("*/config.json"):
        parts = (config.read_bytes(), config.with_name("model.safetensors").read_bytes())
        (folder / config.parent.name).write_bytes(b"\0".join(parts))


if __name__ == "__main__":
    main()
