"""Time qgemm's modules beside PyTorch's own paths, on the same random weights and threads.

It needs the package with its extra `torch`, and torchao. `QGEMM_BACKEND=avx2`,
`ATEN_CPU_CAPABILITY=avx2` and `ONEDNN_MAX_CPU_ISA=AVX2` hold both sides to AVX2.
"""

import argparse
import copy
import itertools
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization import quantize_ as torchao_quantize_

import qgemm
import qgemm.torch

Call = Callable[[], object]
Layer = Callable[[Tensor], Tensor]

GROUP = 128
COLD_BYTES = 512 << 20
LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 4,
    # As the head's share of the whole model.
    "vocab_size": 128256 // 8,
}


def seconds(calls: dict[str, Call], rounds: int, at_least: float = 0.03) -> dict[str, float]:
    """The median time of each, taken in turns."""

    def sample(call: Call) -> float:
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < at_least:
            call()
            count += 1
        return elapsed / count

    samples = [[sample(call) for call in calls.values()] for _ in range(rounds + 1)]
    return dict(zip(calls, map(statistics.median, zip(*samples[1:], strict=True)), strict=True))


def show(case: str, times: dict[str, float]) -> None:
    ours = times.pop("qgemm")
    leads = ", ".join(f"{other / ours:.2f}x {name}" for name, other in times.items())
    print(f"{case}: {ours * 1e3:.3f} ms; {leads}", flush=True)


def with_qgemm(model: nn.Module) -> Any:
    model = copy.deepcopy(model)
    qgemm.torch.quantize_(model, "int4", group_size=GROUP, asymmetric=True)
    return model


def with_torchao(model: nn.Module) -> Any:
    model = copy.deepcopy(model)
    torchao_quantize_(model, PrototypeInt4WeightOnlyConfig(GROUP, set_inductor_config=False))
    return model


def bare_int4(weight: Any) -> Layer:
    """torchao's kernel, without its tensor class."""
    codes, scales = weight.qdata.clone(), weight.scale_and_zero.clone()
    multiply = torch._weight_int4pack_mm_for_cpu
    return lambda x: multiply(x.flatten(0, -2), codes, GROUP, scales).view(*x.shape[:-1], -1)


def prepacked(weight: Tensor, m: int) -> Layer:
    """What `torch.compile` makes of frozen bf16 weights."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, m)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")


def in_turns(make: Callable[[], Layer], copies: int, x: Tensor) -> Call:
    layers = itertools.cycle([make() for _ in range(copies)])
    return lambda: next(layers)(x)


def linear() -> None:
    size = 4096
    floats = nn.Sequential(nn.Linear(size, size, bias=False, dtype=torch.bfloat16))
    ours, theirs = with_qgemm(floats)[0], with_torchao(floats)[0]
    codes = torch.randint(-127, 128, (size, size), dtype=torch.int8)
    for m in (1, 16, 512):
        x = torch.randn(m, size, dtype=torch.bfloat16)
        # The bits of a weight, a maker of copies, and the input. `_int_mm` is spared its rounding.
        paths: dict[str, tuple[int, Callable[[], Layer], Tensor]] = {
            "qgemm": (4, partial(copy.deepcopy, ours), x),
            "int4": (4, partial(bare_int4, theirs.weight), x),
            "torchao": (4, partial(copy.deepcopy, theirs), x),
            "bf16": (16, partial(copy.deepcopy, floats[0]), x),
            "_int_mm": (8, lambda: partial(torch._int_mm, mat2=codes.clone().T), codes[:m]),
        }
        if torch.ops.mkldnn._is_mkldnn_bf16_supported():
            paths["prepacked bf16"] = (16, partial(prepacked, floats[0].weight, m), x)
        calls = {
            name: in_turns(make, 8 * COLD_BYTES // (bits * size**2) if m == 1 else 1, given)
            for name, (bits, make, given) in paths.items()
        }
        show(f"Linear, M = {m}{' from memory' if m == 1 else ''}", seconds(calls, 15))


def model() -> None:
    config = transformers.LlamaConfig(**LLAMA_3_8B)
    floats = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    models = {"qgemm": with_qgemm(floats), "int4": with_torchao(floats), "bf16": floats}
    qgemm.torch.register_attention()
    models["qgemm"].set_attn_implementation("qgemm")
    for layer in models["int4"].modules():
        if isinstance(layer, nn.Linear):
            layer.forward = bare_int4(layer.weight)
    ids = torch.randint(config.vocab_size, (1, 512))
    prompts = {name: partial(one, ids, logits_to_keep=1) for name, one in models.items()}
    show("transformers, a prompt of 512", seconds(dict(prompts), 3))
    # The context starts at 16 tokens.
    steps: dict[str, Call] = {
        name: partial(one, ids[:, :1], cache=one(ids[:, :16]).cache) for name, one in models.items()
    }
    show("transformers, generating", seconds(steps, 15, 0.1))


def call() -> None:
    weights, x = qgemm.quantize(np.ones((16, 32), np.float32), "q8_0"), np.ones((1, 32), np.float32)
    layer: Any = qgemm.torch.Linear(weights)
    calls: dict[str, Call] = {
        "NumPy": partial(qgemm.matmul, x, weights),
        "PyTorch": partial(layer, torch.from_numpy(x)),
        "nn.Linear, for comparison": partial(nn.Linear(32, 16), torch.from_numpy(x)),
    }
    for name, each in seconds(calls, 15).items():
        print(f"A call with 16 x 32 weights, product included, {name}: {each * 1e6:.1f} us")


def write_checkpoint(folder: Path) -> None:
    """Random GPTQ layers, with a bf16 embedding and head."""
    settings = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
    config = transformers.LlamaConfig(**LLAMA_3_8B, quantization_config=settings, dtype="bfloat16")
    config.save_pretrained(folder)
    with torch.device("meta"):
        wanted = transformers.LlamaForCausalLM(config).state_dict()
    words, tensors = partial(torch.randint, 1 << 31, dtype=torch.int32), {}
    for key, values in wanted.items():
        if key.endswith("proj.weight"):
            (n, k), name = values.shape, key.removesuffix("weight")
            tensors[f"{name}qweight"] = words((k // 8, n))
            tensors[f"{name}qzeros"] = torch.full_like(words((k // GROUP, n // 8)), 0x77777777)
            tensors[f"{name}scales"] = torch.rand(k // GROUP, n, dtype=torch.float16)
        else:
            tensors[key] = torch.randn(values.shape, dtype=torch.bfloat16)
    save_file(tensors, folder / "model.safetensors")


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_while_loading(folder: Path) -> int:
    # transformers imports a model's code when it is first named.
    transformers.LlamaForCausalLM  # noqa: B018
    before = resident_bytes("VmRSS")
    qgemm.torch.from_pretrained(folder)
    return resident_bytes("VmHWM") - before


def memory() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        write_checkpoint(folder := Path(name))
        size = (folder / "model.safetensors").stat().st_size
        peak = pool.apply(peak_while_loading, [folder])
    print(f"Peak memory while loading {size / 1e6:.0f} MB: {peak / size:.2f}x")


def main() -> None:
    parts = {part.__name__: part for part in (linear, model, call, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    with torch.no_grad():
        for name in arguments.only:
            parts[name]()


if __name__ == "__main__":
    main()
