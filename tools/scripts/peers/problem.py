"""The weights that the benchmark hands over, and the rearrangements that the peers need."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BITS = {"int4": 4, "nf4": 4, "int8": 8, "bf16": 16, "f16": 16}

Array = NDArray[Any]
# Multiplies by every copy of the weights, once.
Call = Callable[[], object]


@dataclass(frozen=True)
class Problem:
    """The fields of a `load` command."""

    folder: str
    n: int
    k: int
    codes: str
    group: int
    asymmetric: bool
    copies: int
    precision: str
    threads: int

    def __post_init__(self) -> None:
        if self.codes not in BITS:
            raise ValueError(f"codes must be one of {', '.join(BITS)}")
        if self.precision not in ("int8", "bf16", "f32"):
            raise ValueError("precision must be int8, bf16 or f32")
        if min(self.n, self.k, self.copies, self.threads) < 1:
            raise ValueError("n, k, copies and threads must be positive")
        if self.bits < 16 and self.group < 1:
            raise ValueError("group must be positive")
        if self.asymmetric and not self.codes.startswith("int"):
            raise ValueError(f"{self.codes} has no zero points")

    @property
    def bits(self) -> int:
        return BITS[self.codes]

    def read(self, name: str, dtype: str, rows: int, columns: int) -> Array:
        values = np.fromfile(Path(self.folder) / name, dtype)
        if values.size != rows * columns:
            raise ValueError(f"{name} has {values.size} values, not {rows} x {columns}")
        return values.reshape(rows, columns)


class Weights:
    """A problem's files, with one code in each element."""

    def __init__(self, problem: Problem) -> None:
        self.problem = p = problem
        if p.bits == 16:
            self.codes = p.read("codes.bin", "<u2", p.n, p.k)
            return
        self.codes = p.read("codes.bin", "u1", p.n, -(-p.k * p.bits // 8))
        if p.bits == 4:
            nibbles = np.stack([self.codes & 15, self.codes >> 4], axis=-1)
            self.codes = nibbles.reshape(p.n, -1)[:, : p.k]
        groups = -(-p.k // p.group)
        self.scales = p.read("scales.bin", "<f4", p.n, groups)
        if p.asymmetric:
            self.zeros = p.read("zeros.bin", "u1", p.n, groups)

    def regroup(self, values: Array, group: int) -> Array:
        """Scales or zero points repeated for smaller groups, for a peer that lacks our size."""
        return values.take(np.arange(0, self.problem.k, group) // self.problem.group, axis=1)


def pack(codes: Array, bits: int) -> Array:
    """Bytes along the last axis, low nibble first."""
    if bits != 4:
        return codes
    packed = codes[..., ::2].copy()
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return packed


def stamp(values: Array, copy: int) -> Array:
    """A copy with its number in the lowest bits of its first elements, so that none are equal."""
    result = values.copy()
    lowest = result.reshape(-1).view(np.uint8)[:: result.itemsize]
    for bit in range(min(copy.bit_length(), len(lowest))):
        lowest[bit] ^= copy >> bit & 1
    return result


def aligned(rows: int, columns: int) -> Array:
    """An f32 matrix that starts on a cache line, as the peers' own buffers do."""
    buffer = np.zeros(rows * columns + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + rows * columns].reshape(rows, columns)
