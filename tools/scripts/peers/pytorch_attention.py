"""Serve PyTorch's attention, in the protocol of server.py. serve_peer.py runs this.

{"command": "attention", "folder", "m", "depth", "heads", "kv_heads", "size", "copies", "threads"}
    Reads q.bin, k.bin and v.bin, f32 [tokens, heads, size], and answers as "product" does. The
    attention is causal, and each path has one of PyTorch's float types.
"""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import timing
import torch
from problem import Call

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def prepare(request: dict[str, Any], index: int, dtype: torch.dtype) -> Call:
    folder, m, depth = Path(request["folder"]), request["m"], request["depth"]

    def read(name: str, tokens: int) -> torch.Tensor:
        """Each head's tokens are put together, as PyTorch's caches have them."""
        values = torch.frombuffer(bytearray((folder / name).read_bytes()), dtype=torch.float32)
        return values.view(1, tokens, -1, request["size"]).transpose(1, 2).contiguous().to(dtype)

    q, k, v = read("q.bin", m), read("k.bin", depth), read("v.bin", depth)
    caches = itertools.cycle([(k.clone(), v.clone()) for _ in range(request["copies"])])
    options: dict[str, Any] = {"enable_gqa": True, "is_causal": m == depth}
    if m == 1:
        # The heads that share a cache are faster as the queries of one head.
        q, options = q.view(1, request["kv_heads"], -1, request["size"]), {}
    elif m < depth:
        options["attn_mask"] = torch.full((m, depth), -torch.inf, dtype=dtype).triu(depth - m + 1)

    def attend() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(q, *next(caches), **options)

    y = attend().reshape(request["heads"], m, -1).transpose(0, 1).float().contiguous()
    y.numpy().tofile(folder / f"y-{index}.bin")
    return attend


def main() -> None:
    torch.set_grad_enabled(False)
    print(json.dumps({"version": torch.__version__}), flush=True)
    calls: list[Call] = []
    for request in map(json.loads, sys.stdin):
        reply: dict[str, Any] = {"paths": list(TYPES)}
        if request["command"] == "attention":
            calls.clear()
            torch.set_num_threads(request["threads"])
            calls += [prepare(request, *path) for path in enumerate(TYPES.values())]
        else:
            reply = {"seconds": timing.seconds_per_call(calls[request["path"]])}
        if torch.get_num_threads() > 1:
            timing.wait_until_idle()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
