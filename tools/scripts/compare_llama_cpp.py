"""Build llama.cpp and the ggml back end, test them together, and compare them with stock."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import cache
import make_models

ROOT = cache.SCRIPTS.parent.parent
TILE_CONFIG = ROOT / "tools" / "peers" / "ggml" / "tile_config.cmake"
PROGRAMS = "llama-bench llama-perplexity llama-quantize test-backend-ops"

# English from llama.cpp's own tree, since no data set can be assumed.
TEXTS = ("CONTRIBUTING.md", "SECURITY.md", "docs/build.md")
MOST_PERPLEXITY_CHANGE = 0.005

# Where the CPU back end is linked in, only llama-bench loads other back ends unasked.
LOAD_QGEMM = ("--device", "QGEMM", "-ngl", "0")


@dataclass
class Run:
    out: str
    log: str
    seconds: float
    peak_bytes: int


@dataclass
class Llama:
    programs: Path
    library: Path
    threads: int
    rounds: int

    def run(self, on_qgemm: bool, program: str | Path, *arguments: str | Path) -> Run:
        environment = {key: os.environ[key] for key in os.environ if key != "GGML_BACKEND_PATH"}
        if on_qgemm:
            environment["GGML_BACKEND_PATH"] = str(self.library)
        command = [self.programs / program, *arguments]
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            process = subprocess.Popen(command, env=environment, stdout=out, stderr=log)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            out.seek(0)
            log.seek(0)
            texts = (file.read().decode(errors="replace") for file in (out, log))
            run = Run(next(texts), next(texts), seconds, usage.ru_maxrss * 1024)
        if process.returncode != 0:
            sys.exit(f"{run.out[-5000:]}{run.log[-5000:]}\n{program} failed")
        if on_qgemm and "qgemm is not used" in run.log:
            sys.exit(run.log)
        return run

    def bench(self, on_qgemm: bool, model: Path, options: str) -> Run:
        common = f"-t {self.threads} -o json {options}".split()
        run = self.run(on_qgemm, "llama-bench", "-m", model, *common)
        if ("QGEMM" in json.loads(run.out)[0]["backends"]) != on_qgemm:
            sys.exit("llama-bench did not run the back end that it was meant to")
        return run

    def alternate(self, model: Path, options: str, rounds: int) -> list[list[Run]]:
        """The runs of stock and of qgemm, which take turns."""
        turns = [[self.bench(on, model, options) for on in (False, True)] for _ in range(rounds)]
        return [list(runs) for runs in zip(*turns, strict=True)]

    def model(self, source: Path, kind: str) -> Path:
        return make_models.quantized(source, kind, lambda: self.programs / "llama-quantize")


def build_library() -> Path:
    cargo = ["cargo", "build", "--release", "-p", "qgemm-ggml"]
    messages = subprocess.check_output(
        [*cargo, "--message-format", "json-render-diagnostics"], cwd=ROOT, text=True
    )
    files = (json.loads(line).get("filenames", []) for line in messages.splitlines())
    return next(Path(name) for names in files for name in names if name.endswith("qgemm_ggml.so"))


def tests(llama: Llama) -> None:
    ggml = cache.llama_cpp() / "ggml"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "in_ggml"
        cache.run(
            "Building the scheduler's tests",
            *("c++", "-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-o", program),
            ROOT / "integrations" / "ggml" / "tests" / "in_ggml.cpp",
            *(f"-I{ggml / name}" for name in ("include", "src")),
            *(f"-L{llama.programs}", f"-Wl,-rpath,{llama.programs}"),
            *("-lggml", "-lggml-base", "-lggml-cpu"),
        )
        if "version 4 of the back-end API" not in llama.run(False, program, llama.library).log:
            sys.exit("another version of the API was refused without a message")
    llama.bench(True, llama.model(make_models.smollm2(), "Q4_0"), "-dev QGEMM -p 8 -n 2 -r 1")
    print("The tests under ggml's scheduler pass.")

    lines = llama.run(True, "test-backend-ops", "-b", "QGEMM").out.splitlines()
    cases = [line for line in lines if re.match(r"\s+\w+\(.*\): ", line)]
    passed = [line.split("(")[0].strip() for line in cases if "OK" in line.rsplit("): ", 1)[1]]
    counts = ", ".join(f"{passed.count(op)} {op}" for op in sorted(set(passed)))
    if "MUL_MAT" not in passed:
        sys.exit("test-backend-ops ran no product")
    print(f"test-backend-ops passes {len(passed)} cases ({counts}).", end=" ")
    print(f"The other {len(cases) - len(passed)} are declined.")


def perplexity(llama: Llama) -> None:
    print("\n| SmolLM2 | Perplexity: stock | qgemm | Change |\n|---|--:|--:|--:|")
    with tempfile.NamedTemporaryFile() as text:
        text.write(b"".join((cache.llama_cpp() / name).read_bytes() for name in TEXTS))
        text.flush()
        for kind in ("Q4_0", "Q8_0", "Q4_K_M"):
            model = llama.model(make_models.smollm2(), kind)
            options = ("-m", model, "-f", text.name, "-t", str(llama.threads), "-c", "512", "-v")
            runs = [
                llama.run(False, "llama-perplexity", *options),
                llama.run(True, "llama-perplexity", *options, *LOAD_QGEMM),
            ]
            if "QGEMM_PACKED model buffer" not in runs[1].log:
                sys.exit("llama-perplexity did not give qgemm the weights")
            stock, ours = (float(re.findall(r"PPL = ([\d.]+)", run.log)[0]) for run in runs)
            print(f"| {kind} | {stock:.3f} | {ours:.3f} | {ours / stock - 1:+.2%} |", flush=True)
            if abs(ours / stock - 1) > MOST_PERPLEXITY_CHANGE:
                sys.exit("the perplexities are too far apart")


def timed_models(llama: Llama) -> Iterator[tuple[str, Path]]:
    """The one that needs a download is last, so that the others are timed without it."""
    writer = cache.SCRIPTS / "write_random_llama.py"
    layers = make_models.made(
        "7B-layers-F16", "Making random layers", lambda path: [cache.python(), writer, path]
    )
    yield "7B layers, Q4_0", llama.model(layers, "Q4_0")
    yield "7B layers, Q4_K_M", llama.model(layers, "Q4_K_M")
    yield "SmolLM2, Q4_0", llama.model(make_models.smollm2(), "Q4_0")


def cells(contenders: list[list[Run]], figure: Callable[[Run], float], digits: int) -> str:
    stock, ours = (median(map(figure, runs)) for runs in contenders)
    return f"{stock:.{digits}f} | {ours:.{digits}f} | {ours / stock:.2f}×"


def rate(test: int) -> Callable[[Run], float]:
    return lambda run: float(median(json.loads(run.out)[test]["samples_ts"]))


def speed(llama: Llama) -> None:
    print("\n| Model | pp512: stock | qgemm | Ratio | tg64: stock | qgemm | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, model in timed_models(llama):
        runs = llama.alternate(model, "-p 512 -n 64 -r 2", llama.rounds)
        print(f"| {name} | {cells(runs, rate(0), 0)} | {cells(runs, rate(1), 1)} |", flush=True)


def loading(llama: Llama) -> None:
    print("\n| Model | Loading | Seconds: stock | qgemm | Ratio | Peak MB: stock | qgemm | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, model in timed_models(llama):
        for mode in ("mmap", "none"):
            options = f"-r 1 --no-warmup -lm {mode}"
            first_token = llama.alternate(model, f"-p 1 -n 0 {options}", 2 * llama.rounds + 1)
            whole = llama.alternate(model, f"-p 512 -n 8 {options}", 1)
            seconds = cells(first_token, lambda run: run.seconds, 2)
            peak = cells(whole, lambda run: run.peak_bytes / 1e6, 0)
            print(f"| {name} | {mode} | {seconds} | {peak} |", flush=True)


STEPS = {step.__name__: step for step in (tests, perplexity, speed, loading)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS, help="steps to run")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--no-openmp", action="store_true", help="build ggml with its own pool")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be positive")

    options = [*cache.LLAMA_OPTIONS, "-DGGML_NATIVE=ON"]
    options += [f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={TILE_CONFIG}"]
    options += ["-DGGML_OPENMP=OFF"] if arguments.no_openmp else []
    programs = cache.build(PROGRAMS, cache.llama_cpp(), *options) / "bin"
    llama = Llama(programs, build_library(), arguments.threads, arguments.rounds)
    print(f"llama.cpp is in {programs}, and the back end is {llama.library}", file=sys.stderr)
    for step in arguments.only:
        STEPS[step](llama)


if __name__ == "__main__":
    main()
