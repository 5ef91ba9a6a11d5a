"""Answer each line of JSON on stdin with one on stdout. serve_peer.py runs this.

The first line out is {"version"}. A command that fails is answered with {"error"}.

{"command": "load", and the fields of Problem} -> {}
    Replaces the weights with these little-endian files in the folder:
    codes.bin   u8 [N, ceil(K * bits / 8)], unsigned, low nibble first; or [N, K] 16-bit floats
    scales.bin  f32 [N, ceil(K / group)]
    zeros.bin   u8 [N, ceil(K / group)] if asymmetric; otherwise the zero point is 8 or 128
    Precision "f32" rules out the paths that quantize or round activations, and "bf16" those
    that quantize them.
{"command": "product", "m"} -> {"paths": [names]}
    Reads x.bin, f32 [M, K], and readies each setting that could be the peer's fastest.
    Writes the result of each to y-<index>.bin, f32 [M, N]. No paths means no support.
{"command": "sample", "path": index} -> {"seconds"}
    The time of one product, averaged over all copies of the weights.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timing
from problem import Call, Problem, Weights, aligned


class Server:
    def __init__(self, name: str) -> None:
        self.peer = importlib.import_module(f"{name}_peer")
        self.weights: Weights | None = None
        self.calls: list[Call] = []

    def load(self, problem: Problem) -> None:
        self.weights = Weights(problem)
        self.tiny = aligned(1, 1), aligned(1, 1)
        self.trivial: Call = self.peer.trivial(*self.tiny, problem.threads)

    def product(self, weights: Weights, m: int) -> list[str]:
        p = weights.problem
        self.calls = []
        if m < 1:
            raise ValueError("m must be positive")
        # The peers keep only the addresses of these.
        self.x, self.y, self.scratch = aligned(m, p.k), aligned(m, p.n), aligned(m, p.n)
        self.x[:] = p.read("x.bin", "<f4", m, p.k)
        # The altered copies share an output, so that only the weights are cold.
        outputs = [self.y] + [self.scratch] * (p.copies - 1)
        paths: dict[str, Call] = dict(self.peer.paths(weights, self.x, outputs))
        for index, call in enumerate(paths.values()):
            self.y.fill(np.nan)
            call()
            self.y.astype("<f4").tofile(Path(p.folder) / f"y-{index}.bin")
        self.calls = list(paths.values())
        return list(paths)

    def sample(self, copies: int, path: int) -> float:
        if not 0 <= path < len(self.calls):
            raise ValueError(f"there is no path {path}")
        if copies == 1:
            return timing.warm_seconds(self.calls[path], self.trivial)
        return timing.seconds_per_call(self.calls[path]) / copies

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        command = request.pop("command")
        if command == "load":
            self.weights, self.calls = None, []
            self.load(Problem(**request))
            return {}
        if command not in ("product", "sample"):
            raise ValueError(f"unknown command {command}")
        if self.weights is None:
            raise ValueError("no weights are loaded")
        reply: dict[str, Any]
        if command == "product":
            reply = {"paths": self.product(self.weights, request["m"])}
        else:
            reply = {"seconds": self.sample(self.weights.problem.copies, request["path"])}
        if self.weights.problem.threads > 1:
            timing.wait_until_idle()
        return reply


def main() -> None:
    # Whatever a library prints, from Python or from C++, must stay out of the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    server = Server(sys.argv[1])
    print(json.dumps({"version": server.peer.VERSION}), file=replies)
    for line in sys.stdin:
        try:
            reply = server.answer(json.loads(line))
        except Exception as error:  # noqa: BLE001 - the peers' errors have no common base
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main()
