"""What the fixture writers share: seeded weights, and the folder that a case is saved in."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parents[3] / "tests" / "fixtures" / "woq"


def generator(case: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(case.encode()))


def weights(case: str, n: int, k: int, group: int, skew: float = 1.2) -> torch.Tensor:
    """[N, K] values in which each group has its own size and centre, so its own scale and zero.

    With a skew above 1 some groups have one sign only, which gives the extreme zero points.
    """
    rng = generator(case)
    groups = (n, -(-k // group), 1)
    values = rng.uniform(-1, 1, (*groups[:2], group)) + rng.uniform(-skew, skew, groups)
    values *= 10 ** rng.uniform(-1.5, 0, groups)
    return torch.tensor(values.reshape(n, -1)[:, :k], dtype=torch.float32)


def shuffled_groups(case: str, k: int, group: int) -> torch.Tensor:
    """The group of each k, as activation ordering leaves it."""
    return torch.tensor(generator(case).permutation(k) // group, dtype=torch.int32)


def folder(case: str) -> Path:
    (FOLDER / case).mkdir(parents=True, exist_ok=True)
    return FOLDER / case


def save(
    case: str,
    layer: dict[str, torch.Tensor],
    expected: torch.Tensor,
    metadata: dict[str, str] | None = None,
) -> None:
    assert expected.dtype == torch.float32
    tensors = {f"layer.{suffix}": tensor for suffix, tensor in layer.items()}
    tensors["expected"] = expected
    path = folder(case) / "model.safetensors"
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, metadata)
    if metadata:
        sort_metadata(path)


def sort_metadata(path: Path) -> None:
    """safetensors writes metadata in a random order, which would change the file on every run."""
    data = path.read_bytes()
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
    text = json.dumps(header, separators=(",", ":")).encode().ljust(size)
    path.write_bytes(data[:8] + text + data[8 + size :])


def save_config(case: str, config: dict[str, Any]) -> None:
    text = json.dumps({"quantization_config": config}, indent=2, sort_keys=True)
    (folder(case) / "config.json").write_text(text + "\n")
