"""Write tests/fixtures with PyPI's `gguf` and with ggml: implementations that are not ours."""

import ctypes
from pathlib import Path

import build_ggml
import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize, quantize
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "fixtures"
# `gguf` cannot quantize these.
SEARCHED = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS")
FORMATS = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", *SEARCHED, "MXFP4", "BF16", "F16", "F32")
N, K, M = 19, 512, 3


def weights(rng: np.random.Generator) -> NDArray[np.float32]:
    """Rows of very different sizes, then the blocks on which quantizers disagree."""
    values = rng.standard_normal((N, K)) * np.logspace(-7, 3, N)[:, None]
    values[0, :32] = 0.0
    values[1, :32] = 0.37
    values[2, :32] = np.tile([2.0, -2.0], 16)
    values[3, :32] = np.append(np.arange(31) - 15.5, 127.0)
    values[4, :32] = np.arange(32) / 2 - 8
    return values.astype(np.float32)


def ggml_quantize(
    ggml: ctypes.CDLL, values: NDArray[np.float32], kind: GGMLQuantizationType
) -> NDArray[np.uint8]:
    block_len, block_bytes = GGML_QUANT_SIZES[kind]
    blocks = np.zeros((len(values), K // block_len * block_bytes), dtype=np.uint8)
    sizes = map(ctypes.c_int64, (0, len(values), K))
    ggml.ggml_quantize_chunk(int(kind), values.ctypes, blocks.ctypes, *sizes, None)
    return blocks


def main() -> None:
    rng = np.random.default_rng(0)
    ggml = ctypes.CDLL(str(build_ggml.library()))
    source = weights(rng)
    x = rng.standard_normal((M, K)).astype(np.float32)
    plain = rng.standard_t(8, (N, K)).astype(np.float32)
    source.astype("<f4").tofile(FOLDER / "weights.f32")
    plain.astype("<f4").tofile(FOLDER / "plain_weights.f32")
    x.astype("<f4").tofile(FOLDER / "x.f32")
    types, errors = [], []
    for name in FORMATS:
        kind = GGMLQuantizationType[name]
        block_len, block_bytes = GGML_QUANT_SIZES[kind]
        types.append(f"{name.lower()} {int(kind)} {block_len} {block_bytes}\n")
        if name in SEARCHED:
            blocks = ggml_quantize(ggml, source, kind)
            errors.append(
                np.linalg.norm(dequantize(ggml_quantize(ggml, plain, kind), kind) - plain)
            )
        else:
            blocks = quantize(source, kind).view(np.uint8)
        noise = rng.integers(0, 256, (N, K // block_len * block_bytes), dtype=np.uint8)
        product = x.astype(np.float64) @ dequantize(blocks, kind).astype(np.float64).T
        stem = FOLDER / name.lower()
        blocks.tofile(f"{stem}.blocks")
        product.astype("<f4").tofile(f"{stem}.product.f32")
        noise.tofile(f"{stem}.noise.blocks")
        with np.errstate(invalid="ignore", over="ignore"):
            dequantize(noise, kind).astype("<f4").tofile(f"{stem}.noise.f32")
    np.array(errors, dtype="<f4").tofile(FOLDER / "ggml_errors.f32")
    (FOLDER / "types.txt").write_text("".join(types))


if __name__ == "__main__":
    main()
