"""Model the AVX-512 inner loops with llvm-mca, for machines that cannot run them.

Usage: python3 tools/scripts/model_loops.py target/release/gemm-bench [llvm-mca]
"""

import re
import subprocess
import sys
from collections.abc import Iterator

CPUS = ("icelake-server", "sapphirerapids", "znver4")
# One block of a 4 x 64 tile: 4 rows, 4 panels, 8 steps.
TILE_DOTS = 128
ITERATIONS = 200
# The ceiling: as many dot products with nothing else, through the same model.
CEILING = [f"vpdpbusd %zmm31,%zmm30,%zmm{dot % 16}" for dot in range(TILE_DOTS)]


def functions(binary: str) -> Iterator[list[tuple[int, str]]]:
    """Each function's addresses and instructions."""
    command = ["objdump", "--disassemble", "--no-show-raw-insn", binary]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for body in listing.split("\n\n"):
        lines = re.findall(r"^\s+([0-9a-f]+):\t([^#\n]*)", body, re.MULTILINE)
        yield [(int(address, 16), text.strip()) for address, text in lines]


def tile_loop(function: list[tuple[int, str]]) -> list[str]:
    """The shortest loop that computes a whole tile, or nothing."""
    loops = []
    for end, text in function:
        if jump := re.match(r"j\w+\s+([0-9a-f]+) ", text):
            start = int(jump[1], 16)
            loops.append([text for address, text in function if start <= address <= end])
    return min(
        (loop for loop in loops if count(loop, "vpdpbusd") == TILE_DOTS), key=len, default=[]
    )


def count(loop: list[str], mnemonic: str) -> int:
    return sum(text.startswith(mnemonic) for text in loop)


def name(loop: list[str]) -> str:
    """Tell the kernels apart by the work that only each one does."""
    has_offset = count(loop, "vfmadd") == 48
    if count(loop, "vcvtph2ps"):
        layout, kind = ("q4" if count(loop, "vpsrl") else "q8"), "decode"
    else:
        layout, kind = ("q4" if count(loop, "prefetch") < 12 else "q8"), "prefill"
    return f"avx512-{layout}{'-offset' if has_offset else ''}-{kind}"


def cycles(loop: list[str], mca: str, cpu: str) -> float:
    source = "top:\n" + "\n".join(re.sub(r"^(j\w+)\s.*", r"\1 top", text) for text in loop)
    command = [mca, f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report.stdout)[0]) / ITERATIONS


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    binary, mca = [*sys.argv[1:], "llvm-mca"][:2]
    candidates = (f for f in functions(binary) if any("vpdpbusd" in text for _, text in f))
    print("Modelled cycles for one block of a 4 x 64 tile, and the share of the int8 ceiling\n")
    print(f"{'kernel':26}{'instructions':>12}" + "".join(f"{cpu:>18}" for cpu in CPUS))
    for loop in sorted(filter(None, map(tile_loop, candidates)), key=name):
        row = f"{name(loop):26}{len(loop):12}"
        for cpu in CPUS:
            taken = cycles(loop, mca, cpu)
            row += f"{taken:12.1f} {cycles(CEILING, mca, cpu) / taken:5.0%}"
        print(row)


if __name__ == "__main__":
    main()
