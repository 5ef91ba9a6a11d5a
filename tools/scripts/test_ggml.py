"""Run small graphs in a real ggml, with qgemm brought in by each of its routes."""

import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cache
import programs
from programs import Run, expect, run

# It is only the oracle, so it is built for speed of compiling. Its repacking needs AVX2.
QUICK = ("-DCMAKE_C_FLAGS_RELEASE=-O1", "-DCMAKE_CXX_FLAGS_RELEASE=-O0", "-DGGML_NATIVE=OFF")
TOOK = r"\w+ kernels run 66% of the weights \(2 MiB\); left to ggml: f32, q8_K"

# Each check of checks.cpp, and what qgemm says in it.
CHECKS = {
    "products": "",
    "other_operations": "",
    "attention": "",
    "planning_first": "",
    "as_a_guest": "",
    "unloading": "",
    "loading": TOOK,
    "locking": r"(\w+ kernels run 100% .*\n?){6}",
    "run_as_stock": "runs only prompts.*: the program offered none.*",
    "beside_a_gpu": r"\w+ kernels run 42% .*; left to the GPU: q5_1",
    "few_addresses": "runs only prompts.*: `ulimit -v`.*",
    "too_large": r"runs only prompts.*: packing would need \d+ MiB, and \d+ are available",
}


def build(*options: str) -> Path:
    source = f"-DLLAMA_CPP={cache.llama_cpp()}"
    return cache.build("in_ggml", programs.GGML / "tests", source, *QUICK, *options)


def expect_said(result: Run, pattern: str) -> None:
    said = "\n".join(result.said())
    expect(re.fullmatch(pattern, said), f"qgemm said {said!r}, not {pattern!r}")


def check_route(name: str, check: Callable[[str], Run]) -> None:
    for check_name, pattern in CHECKS.items():
        expect_said(check(check_name), pattern)
    print(f"{len(CHECKS)} checks pass {name}")


def check_variables(program: Path, library: Path) -> None:
    expect_said(run(program, "loading", LD_PRELOAD=library, QGEMM_QUIET="1"), "")
    for variable in ("QGEMM_BACKEND", "QGEMM_PRECISION"):
        result = run(program, "declined", LD_PRELOAD=library, **{variable: "best"})
        expect_said(result, f"not used: .*{variable}.*")
    with tempfile.NamedTemporaryFile("w+") as trace:
        other = run("sh", "-c", "echo", LD_PRELOAD=library, QGEMM_TRACE=trace.name)
        expect(other.log == trace.read() == "", "qgemm was active in a program without ggml")
        result = run(program, "loading", LD_PRELOAD=library, QGEMM_TRACE=trace.name)
        names = programs.products(trace.read())
    product = 'a "name" f16 7×2048×512'
    expect(product in result.log, f"the summary lacks the product:\n{result.log}")
    expect(any(product in name for name in names), f"the trace lacks the product: {names}")


def main() -> None:
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        print("skipped: without AVX2, qgemm leaves everything to ggml")
        return
    library = programs.library("dev")
    shared = build("-DBUILD_SHARED_LIBS=ON", "-DGGML_OPENMP=OFF")
    program = shared / "in_ggml"

    def in_python(check: str) -> Run:
        script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).check(sys.argv[2].encode())"
        return run(sys.executable, "-c", script, shared / "libchecks.so", check, LD_PRELOAD=library)

    check_route("with LD_PRELOAD", lambda check: run(program, check, LD_PRELOAD=library))
    check_route("in a ggml that is opened later", in_python)
    check_route("with GGML_BACKEND_PATH", lambda c: run(program, c, GGML_BACKEND_PATH=library))
    expect_said(in_python("unknown_version"), r"not used: .*version 99.*qgemm\.cmake")
    check_variables(program, library)

    static = build("-DBUILD_SHARED_LIBS=OFF", "-DGGML_OPENMP=ON", *programs.cmake_options("dev"))
    check_route("in a static build, with OpenMP", lambda check: run(static / "in_ggml", check))


if __name__ == "__main__":
    main()
