"""Write tests/fixtures with PyPI's `gguf`, an implementation of the formats that is not ours."""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "fixtures"
FORMATS = ("Q4_0", "Q4_1", "Q8_0", "BF16", "F16")
N, K, M = 19, 96, 3


def weights(rng: np.random.Generator) -> NDArray[np.float32]:
    """Rows of very different sizes, then the blocks on which quantizers disagree."""
    values = rng.standard_normal((N, K)) * np.logspace(-7, 3, N)[:, None]
    values[0, :32] = 0.0
    values[1, :32] = 0.37
    values[2, :32] = np.tile([2.0, -2.0], 16)
    values[3, :32] = np.append(np.arange(31) - 15.5, 127.0)
    values[4, :32] = np.arange(32) / 2 - 8
    return values.astype(np.float32)


def main() -> None:
    rng = np.random.default_rng(0)
    source = weights(rng)
    x = rng.standard_normal((M, K)).astype(np.float32)
    source.astype("<f4").tofile(FOLDER / "weights.f32")
    x.astype("<f4").tofile(FOLDER / "x.f32")
    for name in FORMATS:
        kind = GGMLQuantizationType[name]
        block_len, block_bytes = GGML_QUANT_SIZES[kind]
        blocks = quantize(source, kind).view(np.uint8)
        noise = rng.integers(0, 256, (N, K // block_len * block_bytes), dtype=np.uint8)
        product = x.astype(np.float64) @ dequantize(blocks, kind).astype(np.float64).T
        stem = FOLDER / name.lower()
        blocks.tofile(f"{stem}.blocks")
        product.astype("<f4").tofile(f"{stem}.product.f32")
        noise.tofile(f"{stem}.noise.blocks")
        with np.errstate(invalid="ignore"):
            dequantize(noise, kind).astype("<f4").tofile(f"{stem}.noise.f32")


if __name__ == "__main__":
    main()
