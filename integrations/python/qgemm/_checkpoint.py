"""A model's files, as a mapping."""

import os
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._default import GEMM


class Checkpoint(Mapping[str, _native.Weights]):
    """From the names of a model's layers to their weights.

    Each lookup packs that layer anew, so keep the result. `NAME[3]` is one expert of a stack. The
    files must not change while this is open.
    """

    def __init__(self, model: _native.Model) -> None:
        self._model = model
        self._names = [name for name, _ in model.layers()]

    def __getitem__(self, name: str) -> _native.Weights:
        return self._model.pack(name, GEMM)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._model.has_layer(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def bias(self, name: str) -> NDArray[np.float32] | None:
        """What the layer adds to its product. A stack has each expert's in turn."""
        return self._model.bias(name)

    def tensor(self, name: str) -> NDArray[np.float32]:
        """Any tensor of floats or of GGUF's blocks, such as a norm's weights."""
        return self._model.tensor(name)


def open(path: str | os.PathLike[str], *, gptq_zeros: str | None = None) -> Checkpoint:
    """Reads the headers of a GGUF file or a safetensors checkpoint.

    `gptq_zeros` is `plain`, `borrow` or `wrap`, for a GPTQ checkpoint that does not show which.
    """
    return Checkpoint(_native.Model(path, gptq_zeros))
