"""Try qgemm in the programs that people have, and run llama.cpp's own tests on it.

The first run builds llama.cpp five times. It needs micromamba and espeak-ng.
"""

import argparse
import json
import math
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mode

import cache
import make_models
import programs
from programs import Run, expect, library, native_llama_cpp, run

PROMPT, ANSWER = "The days of the week are Monday, Tuesday,", " Wednesday, Thursday, Friday"
SPEECH = "Good morning. How are you today?"

MOST_PERPLEXITY_CHANGE = 0.005

# SmolLM2's 49152 × 576 values in Q8_0.
EMBEDDING_MIB = 29

# These builds are not timed, and so are not optimized.
QUICK = ("-DCMAKE_C_FLAGS_RELEASE=-O1", "-DCMAKE_CXX_FLAGS_RELEASE=-O0", "-DLLAMA_CURL=OFF")
CONDA_9222, CONDA_6191 = "llama.cpp=9222", "llama.cpp=6191=cpu*"


def model(kind: str = "Q4_K_M") -> Path:
    quantizer = native_llama_cpp() / "llama-quantize"
    return make_models.quantized(make_models.smollm2(), kind, lambda: quantizer)


def traced(command: Callable[..., Run]) -> tuple[Run, set[str]]:
    """Run with QGEMM_TRACE, and return the products in the trace. Its kernels must have run."""
    with tempfile.NamedTemporaryFile("w+") as trace:
        result = command(QGEMM_TRACE=trace.name)
        names = programs.products(trace.read())
    expect(any("avx" in name or "amx" in name for name in names), f"no kernel ran:\n{result.log}")
    return result, names


def preloaded(*command: str | Path, **variables: str | Path) -> Run:
    return traced(lambda **trace: run(*command, LD_PRELOAD=library(), **variables, **trace))[0]


def passed(name: str, result: Run, answer: str = ANSWER) -> None:
    expect(answer in result.out, f"{name} did not give {answer!r}:\n{result.out}")
    print(f"{name}: {'; '.join(dict.fromkeys(result.said()))}", flush=True)


def simple(version: str, *options: str) -> Path:
    """llama-simple, built from a release of llama-cpp-python."""
    options = (*cache.LLAMA_OPTIONS, "-DLLAMA_BUILD_EXAMPLES=ON", *QUICK, *options)
    return cache.build("llama-simple", cache.llama_cpp(version), *options) / "bin" / "llama-simple"


def builds() -> None:
    question = ("-m", model(), "-n", "8", PROMPT)
    variants = ("-DGGML_BACKEND_DL=ON", "-DGGML_CPU_ALL_VARIANTS=ON", "-DGGML_NATIVE=OFF")
    late = simple(cache.LLAMA_VERSION, *variants)
    hosts = {
        "0.3.38, with GGML_BACKEND_DL": late,
        "0.3.23": simple("0.3.23"),
        "0.3.16, without OpenMP": simple("0.3.16", "-DGGML_OPENMP=OFF"),
        "conda-forge 9222": cache.conda(CONDA_9222) / "bin" / "llama-simple",
        "conda-forge 6191": cache.conda(CONDA_6191) / "bin" / "llama-simple",
    }
    for name, program in hosts.items():
        passed(name, preloaded(program, *question))
    result, _ = traced(lambda **trace: run(late, *question, GGML_BACKEND_PATH=library(), **trace))
    passed("GGML_BACKEND_PATH", result)
    static = simple("0.3.23", "-DBUILD_SHARED_LIBS=OFF", *programs.cmake_options())
    passed("0.3.23, static", traced(lambda **trace: run(static, *question, **trace))[0])


def server() -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = cache.conda(CONDA_9222) / "bin" / "llama-server"
    command = (program, "-m", model(), "--port", str(port), "--parallel", "4", "-c", "2048")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(words: int) -> str:
        body = {"prompt": "Note. " * words + PROMPT, "n_predict": 8, "temperature": 0}
        url = f"http://127.0.0.1:{port}/completion"
        for _ in range(120):
            try:
                return str(json.load(direct.open(url, json.dumps(body).encode()))["content"])
            except OSError:
                time.sleep(0.5)
        return "no answer"

    def serve(**trace: str) -> Run:
        variables = programs.environment(LD_PRELOAD=library(), **trace)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with subprocess.Popen(command, env=variables, stdout=log, stderr=log) as process:
                try:
                    answers = list(ThreadPoolExecutor(8).map(complete, range(8)))
                finally:
                    process.terminate()
            log.seek(0)
            expect(all(ANSWER in answer for answer in answers), f"the server gave {answers}")
            return Run(answers[0], log.read(), 0, 0)

    passed("llama-server, 8 requests in 4 slots", traced(serve)[0])


def python() -> None:
    """`import llama_cpp`, with two models at once, one of which has a LoRA adapter."""
    interpreter = cache.python("requirements-llama.txt")
    command = (interpreter, cache.SCRIPTS / "use_llama_cpp.py", model("Q8_0"), PROMPT)
    package = cache.llama_cpp().parent.parent
    variables = {"PYTHONPATH": package, "LLAMA_CPP_LIB_PATH": native_llama_cpp()}
    passed("import llama_cpp", preloaded(*command, **variables))
    stock = json.loads(run(*command, **variables).out)
    ours = json.loads(run(*command, **variables, LD_PRELOAD=library()).out)
    effect = math.dist(*stock["logits"])
    error = math.dist(stock["logits"][1], ours["logits"][1])
    expect(error < effect / 5, f"the adapter moves the logits by {effect}, and qgemm by {error}")
    expect(ours["kept"] < stock["kept"] + 10, f"{ours['kept']} MiB stayed after unloading")
    print(f"LoRA: off by {error / effect:.1%} of its effect.", end=" ")
    print(f"Unloading keeps {ours['kept']} of {ours['loaded']} MiB; stock keeps {stock['kept']}.")


def whisper() -> None:
    tools, halves = cache.conda("whisper.cpp=1.8.3") / "bin", make_models.whisper()
    with tempfile.TemporaryDirectory() as folder:
        sound, quantized = Path(folder) / "speech.wav", Path(folder) / "q8_0.bin"
        run("espeak-ng", "-v", "en-us", "-s", "140", "-w", sound, SPEECH)
        run(tools / "whisper-quantize", halves, quantized, "q8_0")
        for kind, path in (("F16", halves), ("Q8_0", quantized)):
            result = preloaded(tools / "whisper-cli", "-m", path, "-f", sound, "-t", "2", "-ng")
            passed(f"whisper.cpp, {kind}", result, "are you today?")


def shared_library(source: str) -> Path:
    ggml, path = cache.llama_cpp() / "ggml", cache.CACHE / f"lib{source}.so"
    options = ("-std=c++17", "-shared", "-fPIC", f"-I{ggml / 'include'}", f"-I{ggml / 'src'}")
    run("c++", *options, programs.GGML / "tests" / f"{source}.cpp", "-o", path)
    return path


def gpu() -> None:
    """A mock GPU gets the same operations with qgemm as without."""
    bench = (native_llama_cpp() / "llama-bench", "-m", model(), "-p", "64", "-n", "2", "-r", "1")
    mock: dict[str, str | Path] = {"GGML_BACKEND_PATH": shared_library("mock_gpu")}
    for variables in (mock, mock | {"MOCK_GPU_PINS": "1"}):
        for options in ("-ngl 0", "-ngl 10", "-ngl 10 --no-host 1"):
            stock = run(*bench, *options.split(), **variables)
            ours = run(*bench, *options.split(), **variables, LD_PRELOAD=library())
            name = (
                f"mock GPU {'with' if len(variables) > 1 else 'without'} pinned memory, {options}"
            )
            passed(name, ours, re.findall(r"mock GPU: [1-9].*", stock.out)[0])


def locked(command: tuple[str | Path, ...], **variables: Path) -> int:
    """The MiB that a program has locked for most of its second half."""
    samples = []
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, env=programs.environment(**variables), stdout=quiet, stderr=quiet
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            samples += [int(size) >> 10 for size in re.findall(r"VmLck:\s*([1-9]\d*)", status)]
            time.sleep(0.002)
    return mode(samples[len(samples) // 2 :] or [0])


def flags() -> None:
    bench = (native_llama_cpp() / "llama-perplexity", "-m", model(), "-c", "128", "--chunks", "3")
    text = ("-f", cache.llama_cpp() / "CONTRIBUTING.md", "-v")
    result = run(*bench, *text, "--no-repack", LD_PRELOAD=library())
    expect("QGEMM model buffer" not in result.log, "qgemm took weights despite --no-repack")
    passed("--no-repack", result, "")

    # 6191 loads our buffer before it locks its file, and 9222 afterwards.
    for package in (CONDA_9222, CONDA_6191):
        command = (
            cache.conda(package) / "bin" / "llama-perplexity",
            *bench[1:],
            *text[:2],
            "--mlock",
        )
        stock, ours = (locked(command, **on) for on in ({}, {"LD_PRELOAD": library()}))
        print(f"--mlock in {package}: stock locks {stock} MiB, and with qgemm {ours} MiB")
        # The embedding is locked in the file, and again as the packed output matrix.
        least = model().stat().st_size >> 20
        expect(least <= ours <= 1.1 * stock + EMBEDDING_MIB, "the weights are not locked once")


def operators() -> None:
    preload = f"{library()} {shared_library('operator_tests')}"
    program = native_llama_cpp() / "test-backend-ops"

    def test(op: str) -> None:
        command = (program, "-b", "CPU", "-o", op)
        result, names = traced(lambda **trace: run(*command, LD_PRELOAD=preload, **trace))
        cases = {name.split()[1] for name in names if name.startswith("case ")}
        count = re.findall(r"(\d+)/\1 tests passed", result.out)[0]
        print(f"{op}: {count} cases pass, of which {len(cases)} reached qgemm", flush=True)

    list(ThreadPoolExecutor().map(test, ("MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT")))


def perplexity() -> None:
    print("\n| SmolLM2 | Cache | Perplexity: stock | qgemm | Change |\n|---|---|--:|--:|--:|")
    cases = [(kind, "f16") for kind in ("Q4_0", "Q8_0", "Q4_K_M", "IQ2_XS", "IQ3_XXS")]
    changes = []
    for kind, cached in (*cases, ("Q8_0", "q8_0"), ("Q8_0", "q4_0")):
        with tempfile.NamedTemporaryFile() as text:
            # Four bits of cache magnify any difference in rounding, which more text evens out.
            text.write(programs.english(is_long=cached == "q4_0"))
            text.flush()
            program = (native_llama_cpp() / "llama-perplexity", "-m", model(kind), "-f", text.name)
            command = (*program, "-c", "512", "-ctk", cached, "-ctv", cached)
            runs = (run(*command), preloaded(*command))
            stock, ours = (float(re.findall(r"PPL = ([\d.]+)", one.log)[0]) for one in runs)
            figures = f"{stock:.3f} | {ours:.3f} | {ours / stock - 1:+.2%}"
            print(f"| {kind} | {cached.upper()} | {figures} |", flush=True)
            changes.append(abs(ours / stock - 1))
    expect(max(changes) <= MOST_PERPLEXITY_CHANGE, "they are too far apart")


ALL = (builds, server, python, whisper, gpu, flags, operators, perplexity)
STEPS = {step.__name__: step for step in ALL}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS, help="steps to run")
    for step in parser.parse_args().only:
        STEPS[step]()


if __name__ == "__main__":
    main()
