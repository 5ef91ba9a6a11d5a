"""Write tests/fixtures with PyPI's `gguf` and with ggml: implementations that are not ours."""

import ctypes
from pathlib import Path

import build_ggml
import numpy as np
from gguf import GGMLQuantizationType
from gguf.quants import dequantize, quantize
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "fixtures"
# `gguf` cannot quantize these.
SEARCHED = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS")
CODEBOOKS = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
# It cannot read these either, so ggml does. They have these numbers.
NEWER = {"Q1_0": 41, "Q2_0": 42, "F8_E4M3": 43}
FORMATS = (
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", *SEARCHED, "MXFP4", "NVFP4", *CODEBOOKS),
    *("TQ1_0", "TQ2_0", *NEWER, "BF16", "F16", "F32"),
)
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


class Format:
    def __init__(self, ggml: ctypes.CDLL, name: str) -> None:
        self.ggml, self.name = ggml, name
        self.number = NEWER.get(name) or int(GGMLQuantizationType[name])
        self.block_len: int = ggml.ggml_blck_size(self.number)
        self.block_bytes: int = ggml.ggml_type_size(self.number)
        self.row_bytes = K // self.block_len * self.block_bytes

    def quantize(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        if self.name in ("NVFP4", "F8_E4M3"):
            values = values.clip(-448, 448)
        elif self.name not in (*SEARCHED, *CODEBOOKS, *NEWER):
            return quantize(values, GGMLQuantizationType(self.number)).view(np.uint8)
        blocks = np.zeros((len(values), self.row_bytes), dtype=np.uint8)
        sizes = map(ctypes.c_int64, (0, len(values), K))
        importance = np.ones(K, np.float32).ctypes if self.name in CODEBOOKS else None
        self.ggml.ggml_quantize_chunk(self.number, values.ctypes, blocks.ctypes, *sizes, importance)
        return blocks

    def dequantize(self, blocks: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Where both can read a format, ggml must agree with `gguf`."""
        values = np.zeros(
            (len(blocks), blocks.shape[1] // self.block_bytes * self.block_len), np.float32
        )
        read = getattr(self.ggml, f"dequantize_row_{self.name.lower().replace('_k', '_K')}", None)
        if read:
            read(blocks.ctypes, values.ctypes, ctypes.c_int64(values.size))
        if self.name in NEWER:
            assert read, self.name
            return values
        with np.errstate(invalid="ignore", over="ignore"):
            theirs = dequantize(blocks, GGMLQuantizationType(self.number))
        assert not read or np.array_equal(values, theirs, equal_nan=True), self.name
        return theirs


def codebook_hash(kind: Format) -> int:
    """Of the weights in the blocks that tests/reference.rs makes, which have every entry."""
    state, stream = 1, []
    for _ in range(2048 * kind.block_bytes):
        state = (state * 1_664_525 + 1_013_904_223) % 2**32
        stream.append(state >> 24)
    blocks = np.array(stream, np.uint8).reshape(2048, -1)
    blocks[:, 55 if kind.name == "IQ1_M" else 1] &= 0xBF
    bits = kind.dequantize(blocks).view(np.uint32).ravel().astype(np.uint64)
    return int((bits * np.arange(1, 2 * bits.size, 2, dtype=np.uint64)).sum())


def main() -> None:
    rng = np.random.default_rng(0)
    ggml = ctypes.CDLL(str(build_ggml.library()))
    source = weights(rng)
    x = rng.standard_normal((M, K)).astype(np.float32)
    plain = rng.standard_t(8, (N, K)).astype(np.float32)
    source.astype("<f4").tofile(FOLDER / "weights.f32")
    plain.astype("<f4").tofile(FOLDER / "plain_weights.f32")
    x.astype("<f4").tofile(FOLDER / "x.f32")
    types, errors, hashes = [], [], []
    for name in FORMATS:
        kind = Format(ggml, name)
        types.append(f"{name.lower()} {kind.number} {kind.block_len} {kind.block_bytes}\n")
        blocks = kind.quantize(source)
        if name in SEARCHED:
            errors.append(np.linalg.norm(kind.dequantize(kind.quantize(plain)) - plain))
        elif name in CODEBOOKS:
            hashes.append(f"{name.lower()} {codebook_hash(kind)}\n")
        noise = rng.integers(0, 256, (N, kind.row_bytes), dtype=np.uint8)
        product = x.astype(np.float64) @ kind.dequantize(blocks).astype(np.float64).T
        stem = FOLDER / name.lower()
        blocks.tofile(f"{stem}.blocks")
        product.astype("<f4").tofile(f"{stem}.product.f32")
        noise.tofile(f"{stem}.noise.blocks")
        kind.dequantize(noise).astype("<f4").tofile(f"{stem}.noise.f32")
    np.array(errors, dtype="<f4").tofile(FOLDER / "ggml_errors.f32")
    (FOLDER / "types.txt").write_text("".join(types))
    (FOLDER / "codebooks.txt").write_text("".join(hashes))


if __name__ == "__main__":
    main()
