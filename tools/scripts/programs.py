"""Runs ggml programs with and without qgemm, for the scripts that test and time them."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import cache

ROOT = cache.SCRIPTS.parent.parent
GGML = ROOT / "integrations" / "ggml"
CMAKE_OPTION = f"-DCMAKE_PROJECT_INCLUDE={GGML / 'qgemm.cmake'}"

# What the scripts choose by themselves.
VARIABLES = ("LD_PRELOAD", "GGML_BACKEND_PATH", "QGEMM_QUIET", "QGEMM_TRACE")


@dataclass
class Run:
    out: str
    log: str
    seconds: float
    peak_bytes: int

    def said(self) -> list[str]:
        """qgemm's lines. One may follow the program's own unfinished line."""
        return [line.split("qgemm: ")[1] for line in self.log.splitlines() if "qgemm: " in line]


def environment(**variables: str | Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    return inherited | {name: str(value) for name, value in variables.items()}


def run(*command: str | Path, **variables: str | Path) -> Run:
    """Run a command in an empty folder. If it fails, so does the script."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as out,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        tempfile.TemporaryDirectory() as folder,
    ):
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            env=environment(**variables),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=log,
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        log.seek(0)
        result = Run(out.read(), log.read(), seconds, usage.ru_maxrss * 1024)
    if process.returncode != 0:
        words = " ".join(map(str, command))
        sys.exit(f"{result.out[-5000:]}{result.log[-5000:]}\n{words} failed")
    return result


def products(trace: str) -> set[str]:
    """The label, format, shape and kernel of each product in the text of a trace."""
    events = json.loads(trace)["traceEvents"] if trace else []
    return {event["args"]["product"] for event in events if "product" in event.get("args", {})}


def english(is_long: bool = False) -> bytes:
    """Text from llama.cpp's own tree, since no data set can be assumed."""
    names = ["CONTRIBUTING", "SECURITY", "docs/build"]
    more = ("autoparser", "function-calling", "speculative", "docker", "multi-gpu")
    names += [f"docs/{name}" for name in more if is_long]
    return b"".join((cache.llama_cpp() / f"{name}.md").read_bytes() for name in names)


def expect(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(failure)


@functools.cache
def library(profile: str = "release") -> Path:
    """Build the library that is preloaded."""
    cargo = ["cargo", "build", "--locked", "--profile", profile, "-p", "qgemm-ggml"]
    messages = subprocess.check_output(
        [*cargo, "--message-format", "json-render-diagnostics"], cwd=ROOT, text=True
    )
    files = (json.loads(line).get("filenames", []) for line in messages.splitlines())
    return next(Path(name) for names in files for name in names if name.endswith("qgemm_ggml.so"))


def cmake_options(profile: str = "release") -> tuple[str, ...]:
    """Those that compile qgemm into ggml, reusing what cargo has built here."""
    target = library(profile).parent.parent
    return (CMAKE_OPTION, f"-DQGEMM_PROFILE={profile}", f"-DQGEMM_TARGET_DIR={target}")


@functools.cache
def native_llama_cpp() -> Path:
    """The programs of stock llama.cpp, at its best for this CPU."""
    tile_config = ROOT / "tools" / "peers" / "ggml" / "tile_config.cmake"
    options = ("-DGGML_NATIVE=ON", f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={tile_config}")
    tools = ("bench", "batched-bench", "imatrix", "perplexity", "quantize")
    targets = " ".join((*(f"llama-{tool}" for tool in tools), "test-backend-ops"))
    return cache.build(targets, cache.llama_cpp(), *cache.LLAMA_OPTIONS, *options) / "bin"
