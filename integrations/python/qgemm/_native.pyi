import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

# NumPy's, or any with DLPack.
_Array: TypeAlias = Any
_Activation: TypeAlias = Literal["silu", "gelu", "gelu_tanh"]

VERSION: str

@final
class Weights:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def format(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    def dequantize(self, rows: _Array = None, *, out: _Array = None) -> NDArray[Any]: ...
    def source(self) -> dict[str, NDArray[Any]]: ...

def stack(matrices: Sequence[Weights]) -> Weights: ...

@final
class Gemm:
    def __new__(cls, torch: Sequence[int] | None = None) -> Gemm: ...
    def set_num_threads(self, threads: int) -> None: ...
    def get_num_threads(self) -> int: ...
    def quantize(
        self, array: _Array, format: str, *, group_size: int | None = None, asymmetric: bool = False
    ) -> Weights: ...
    def from_source(self, source: Mapping[str, _Array]) -> Weights: ...
    def matmul(
        self,
        x: _Array,
        weights: Weights,
        *,
        bias: _Array = None,
        gate: Weights | None = None,
        gate_bias: _Array = None,
        activation: _Activation | None = None,
        residual: _Array = None,
        precision: str | None = None,
        label: str = "",
        out: _Array = None,
    ) -> NDArray[Any]: ...
    def matmul_many(
        self,
        x: _Array,
        weights: Sequence[Weights],
        *,
        biases: Sequence[_Array] | None = None,
        precision: str | None = None,
        label: str = "",
    ) -> list[NDArray[Any]]: ...
    def matmul_experts(
        self,
        x: _Array,
        experts: Weights,
        ids: _Array,
        weights: _Array = None,
        *,
        bias: _Array = None,
        gate: Weights | None = None,
        gate_bias: _Array = None,
        activation: _Activation | None = None,
        down: Weights | None = None,
        down_bias: _Array = None,
        residual: _Array = None,
        precision: str | None = None,
        label: str = "",
        out: _Array = None,
    ) -> NDArray[Any]: ...
    def attention(
        self,
        q: _Array,
        k: _Array,
        v: _Array,
        *,
        causal: bool = False,
        window: int | None = None,
        mask: _Array = None,
        scale: float | None = None,
        soft_cap: float | None = None,
        slopes: _Array = None,
        sinks: _Array = None,
        precision: str | None = None,
        label: str = "",
        out: _Array = None,
    ) -> NDArray[Any]: ...
    def _panic(self) -> None: ...

@final
class Model:
    def __new__(cls, path: str | os.PathLike[str], gptq_zeros: str | None) -> Model: ...
    def paths(self) -> list[Path]: ...
    def layers(self) -> list[tuple[str, int]]: ...
    def has_layer(self, name: str) -> bool: ...
    def has_tensor(self, name: str) -> bool: ...
    def shape(self, name: str) -> list[int]: ...
    def vectors(self) -> list[str]: ...
    def metadata(self) -> dict[str, str]: ...
    def pack(self, name: str, gemm: Gemm) -> Weights: ...
    def bias(self, name: str) -> NDArray[np.float32] | None: ...
    def tensor(self, name: str) -> NDArray[np.float32]: ...

def range_push(name: str) -> None: ...
def range_pop() -> None: ...
def mark(name: str) -> None: ...
def is_available() -> bool: ...

@final
class Recorder:
    def __new__(cls) -> Recorder: ...
    def stop(self) -> Recording: ...

@final
class Recording:
    def summary(self, measure_ceilings: bool) -> str: ...
    def write_trace(self, path: str | os.PathLike[str]) -> None: ...
