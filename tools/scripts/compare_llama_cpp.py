"""Time llama.cpp with qgemm beside stock llama.cpp and ik_llama.cpp, each built for this CPU."""

import argparse
import contextlib
import functools
import itertools
import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import build_ggml
import make_models
from programs import ROOT, Run, expect, library, native_llama_cpp, run

LLAMA, QWEN = "Llama-3-8B", "Qwen3-30B-A3B"
GENERATED = 64
BATCHED, JSONL = "llama-batched-bench", "--output-format jsonl"

# Whether qgemm is preloaded.
BOTH = (False, True)

# A round is dropped if the machine's ceiling moved by more than this during it.
MOST_DRIFT = 1.15

# Tokens a second, of reading a prompt and of generating.
Rates = tuple[float, float]


@functools.cache
def ik_bench() -> Path:
    return build_ggml.ik("ik_peer ik_bench") / "ik_bench"


def smollm2() -> Path:
    quantizer = native_llama_cpp() / "llama-quantize"
    return make_models.quantized(make_models.smollm2(), "Q4_0", lambda: quantizer)


def models() -> Iterator[tuple[str, Path]]:
    """The one that needs a download is last, so that the others are timed without it."""
    for model, kind in ((LLAMA, "Q4_0"), (LLAMA, "Q4_K"), (LLAMA, "Q8_0"), (QWEN, "Q4_K")):
        yield f"{model} layers, {kind}", make_models.random_layers(model, kind)
    yield "SmolLM2, Q4_0", smollm2()


def pair(text: str) -> Rates:
    prompt, generating = (median(test["samples_ts"]) for test in json.loads(text))
    return prompt, generating


def batched(result: Run) -> Rates:
    """Those of its last test."""
    line = json.loads([line for line in result.out.splitlines() if line.startswith("{")][-1])
    return line["speed_pp"], line["speed_tg"]


@dataclass
class Bench:
    threads: int
    rounds: int

    def llama(self, on_qgemm: bool, program: str, model: Path, options: str) -> Run:
        command = (native_llama_cpp() / program, "-m", model, "-t", str(self.threads))
        if not on_qgemm:
            return run(*command, *options.split())
        result = run(*command, *options.split(), LD_PRELOAD=library())
        expect(
            re.search("kernels run|runs only prompts", result.log),
            f"qgemm was not used: {result.said()}",
        )
        return result

    def short(self, on_qgemm: bool, model: Path) -> Rates:
        options = f"-p 512 -n {GENERATED} -r 2 -o json"
        return pair(self.llama(on_qgemm, "llama-bench", model, options).out)

    def long(self, on_qgemm: bool, model: Path, prompt: int, kind: str) -> Rates:
        """This program generates after its prompt, where llama-bench would read that again."""
        options = f"-npp {prompt} -ntg {GENERATED} -npl 1 -c {prompt + 256} -ctk {kind} -ctv {kind}"
        return batched(self.llama(on_qgemm, BATCHED, model, f"{options} {JSONL}"))

    def ik(self, model: Path, repacks: bool, prompt: int = 512, kind: str = "") -> Rates:
        """With a type of cache, it runs as `long` does."""
        numbers = (self.threads, prompt, GENERATED, int(repacks))
        return pair(run(ik_bench(), model, *map(str, numbers), *kind.split()).out)

    def ceilings(self) -> tuple[float, float]:
        """The most operations, and the most bytes read from memory, in a nanosecond."""
        options = f"run --format q4_0 -m 1 --cold --json --threads {self.threads}".split()
        command = ("cargo", "run", "--quiet", "--release", "-p", "gemm-bench", "--", *options)
        line = json.loads(subprocess.check_output(command, cwd=ROOT))
        return line["ceiling_gops"], line["read_ceiling_gb_per_s"]

    def alternate(self, contenders: list[Callable[[], Rates]]) -> tuple[list[Rates], float, int]:
        """Each contender's medians, the read ceiling, and how many rounds were steady."""
        ceilings, rounds = [self.ceilings()], []
        for _ in range(self.rounds):
            rounds.append([contender() for contender in contenders])
            ceilings.append(self.ceilings())
        drifts = [a[0] / b[0] for a, b in itertools.pairwise(ceilings)]
        steady = [r for r, d in zip(rounds, drifts, strict=True) if max(d, 1 / d) <= MOST_DRIFT]
        medians = [
            (median(rates[0] for rates in all_rates), median(rates[1] for rates in all_rates))
            for all_rates in zip(*(steady or rounds), strict=True)
        ]
        return medians, median(read for _, read in ceilings), len(steady)


def cells(rates: list[Rates]) -> str:
    """From the rates of stock, of ik_llama.cpp without and with repacking, and of qgemm."""
    parts = []
    for stock, *ik, ours in zip(*rates, strict=True):
        parts.append(f"{stock:.0f} | {max(ik):.0f} | {ours:.0f} | {ours / max(stock, *ik):.2f}×")
    return " | ".join(parts)


def heading(first: str, last: str) -> None:
    columns = "stock | ik_llama.cpp | qgemm | Lead"
    line = f"| {first} | Prompt: {columns} | Generating: {columns} | {last} |"
    print(f"\n{line}\n|---{'|--:' * (line.count('|') - 2)}|")


def speed(bench: Bench) -> None:
    short_prompts(bench, models())


def codebooks(bench: Bench) -> None:
    cases = itertools.product((LLAMA, QWEN), ("IQ3_XXS", "IQ2_XS"))
    short_prompts(
        bench,
        ((f"{name} layers, {kind}", make_models.random_layers(name, kind)) for name, kind in cases),
    )


def short_prompts(bench: Bench, named_models: Iterator[tuple[str, Path]]) -> None:
    heading("Model", "Of the read ceiling | Steady rounds")
    for name, model in named_models:
        stock, ours = (functools.partial(bench.short, on, model) for on in (False, True))
        ik = (functools.partial(bench.ik, model, repacks) for repacks in (False, True))
        rates, read, steady = bench.alternate([stock, *ik, ours])
        # A token reads all but the embedding, unless it chooses among experts.
        said = bench.llama(True, "llama-bench", model, "-p 1 -n 0 -r 1").said()[0]
        share = int(said.split("(")[1].split()[0]) * 2**20 * rates[-1][1] / (read * 1e9)
        print(f"| {name} | {cells(rates)} | {'' if QWEN in name else f'{share:.0%}'} | {steady} |")


def context(bench: Bench) -> None:
    heading("Model, prompt, cache", "Steady rounds")
    layers = make_models.random_layers(LLAMA, "Q4_K")
    for name, model, prompt, kind in (
        (f"{LLAMA} layers, Q4_K", layers, 8192, "f16"),
        (f"{LLAMA} layers, Q4_K", layers, 8192, "q8_0"),
        ("SmolLM2, Q4_0", smollm2(), 2048, "f16"),
    ):
        stock, ours = (
            functools.partial(bench.long, on, model, prompt, kind) for on in (False, True)
        )
        ik = (
            functools.partial(bench.ik, model, repacks, prompt, kind) for repacks in (False, True)
        )
        # Stock takes minutes here, and is far behind ik_llama.cpp, so it runs once.
        rates, _, steady = bench.alternate([functools.cache(stock), *ik, ours])
        print(f"| {name}, {prompt}, {kind.upper()} | {cells(rates)} | {steady} |", flush=True)


def loading(bench: Bench) -> None:
    print("\n| Model | Loading | Seconds: stock | qgemm | Ratio | Peak MB: stock | qgemm | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, model in models():
        for mode in ("mmap", "none"):

            def both(options: str, model: Path = model, mode: str = mode) -> list[Run]:
                options = f"{options} -r 1 --no-warmup -lm {mode}"
                return [bench.llama(on, "llama-bench", model, options) for on in (False, True)]

            # Up to the first token, since a mapped model is read only then.
            turns = [both("-p 1 -n 0") for _ in range(2 * bench.rounds + 1)]
            stock, ours = (median(turn[index].seconds for turn in turns) for index in (0, 1))
            least, most = (result.peak_bytes / 1e6 for result in both("-p 512 -n 8"))
            seconds = f"{stock:.2f} | {ours:.2f} | {ours / stock:.2f}×"
            print(
                f"| {name} | {mode} | {seconds} | {least:.0f} | {most:.0f} | {most / least:.2f}× |"
            )


def unpacked(bench: Bench) -> None:
    """With --no-repack, which only this program of llama.cpp's timing ones takes."""
    print("\n| Model, with `--no-repack` | Prompt | Stock | qgemm | Lead |\n|---|--:|--:|--:|--:|")
    for name, kind in ((LLAMA, "Q4_K"), (LLAMA, "Q8_0"), (QWEN, "Q4_K")):
        model = make_models.random_layers(name, kind)
        for prompt in (32, 512):
            options = f"--no-repack -npp {prompt},{prompt},{prompt} -ntg 1 -npl 1 -c 1024"
            turns = [
                [batched(bench.llama(on, BATCHED, model, f"{options} {JSONL}"))[0] for on in BOTH]
                for _ in range(bench.rounds)
            ]
            stock, ours = (median(rates) for rates in zip(*turns, strict=True))
            rates = f"{stock:.0f} | {ours:.0f} | {ours / stock:.2f}×"
            print(f"| {name} layers, {kind} | {prompt} | {rates} |")


@contextlib.contextmanager
def memory_limit(limit: int) -> Iterator[None]:
    """Puts this process in a new control group inside its own. It needs version 1, and root."""
    lines = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = next((f"/sys/fs/cgroup/memory{path}" for _, kind, path in lines if kind == "memory"), "")
    expect(own, "the step `limited` needs version 1 of the memory controller")
    group = Path(own) / f"qgemm-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(limit))
        (group / "cgroup.procs").write_text("0")
        yield
    finally:
        (group.parent / "cgroup.procs").write_text("0")
        group.rmdir()


def limited(bench: Bench) -> None:
    """A mapped model that is twice the memory which the program may use."""
    print("\n| Model | Prompt: stock | qgemm | Generating: stock | qgemm |\n|---|--:|--:|--:|--:|")
    library()
    for name, kind in ((LLAMA, "Q8_0"), (QWEN, "Q4_K")):
        model = make_models.random_layers(name, kind)

        def rates(on_qgemm: bool, model: Path = model) -> Rates:
            with model.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            # Stock's own repacking would be killed.
            options = "-npp 512 -ntg 8 -npl 1 -c 768" + ("" if on_qgemm else " --no-repack")
            with memory_limit(model.stat().st_size // 2):
                return batched(bench.llama(on_qgemm, BATCHED, model, f"{options} {JSONL}"))

        turns = [[rates(on) for on in BOTH] for _ in range(bench.rounds)]
        medians = (median(turn[on][phase] for turn in turns) for phase in (0, 1) for on in BOTH)
        print(f"| {name} layers, {kind} | {' | '.join(f'{rate:.1f}' for rate in medians)} |")


USUAL = (speed, codebooks, context, loading, unpacked)
STEPS = {step.__name__: step for step in (*USUAL, limited)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [step.__name__ for step in USUAL]
    parser.add_argument("--only", nargs="+", choices=STEPS, default=usual, help="steps to run")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be positive")
    for step in arguments.only:
        STEPS[step](Bench(arguments.threads, arguments.rounds))


if __name__ == "__main__":
    main()
