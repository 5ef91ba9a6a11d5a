"""Model the AVX-512 inner loops with llvm-mca, for machines that cannot run them.

Usage: python3 tools/scripts/model_loops.py target/release/gemm-bench [llvm-mca]
"""

import re
import subprocess
import sys
from collections.abc import Iterator

CPUS = ("cascadelake", "icelake-server", "sapphirerapids", "znver4")
ITERATIONS = 200

# Each loop is known by how many instructions of some kinds it has.
# The kernel, those counts, and the bytes of weights that a turn of a one-row loop reads.
LOOPS: tuple[tuple[str, dict[str, int], int], ...] = (
    ("q4-prefill, q8-prefill", {"vpdpbusd": 128, "vfmadd": 32, "vcvt": 0}, 0),
    ("q4-offset-prefill, q4-zero-prefill", {"vpdpbusd": 128, "vfmadd": 48, "vcvt": 0}, 0),
    ("q4-decode", {"vpdpbusd": 128, "vfmadd": 32, "vpsrl": 16}, 0),
    ("q4-offset-decode", {"vpdpbusd": 128, "vcvtph2ps": 8, "vpsrl": 16}, 0),
    ("q8-decode", {"vpdpbusd": 128, "vcvtph2ps": 4, "vpsrl": 0}, 0),
    ("q4-group-prefill, without rescaling", {"vpdpbusd": 64, "vfmadd": 0, "vpsrl": 0}, 0),
    ("f32-prefill", {"vfmadd": 192}, 0),
    ("q4-decode, M = 1", {"vpdpbusd": 32, "vfmadd": 8, "vpsrl": 16}, 1152),
    ("q4-group-decode, M = 1, without rescaling", {"vpdpbusd": 16, "vpsrl": 8}, 512),
    ("f32-q4-decode, M = 1", {"vfmadd": 64, "vperm": 32, "vmul": 0}, 256),
    ("f32-table-decode, M = 1", {"vfmadd": 32, "vperm": 32, "vsub": 0}, 256),
    ("f32-bf16-decode, M = 1", {"vfmadd": 32, "vpsll": 16}, 1024),
)


def functions(binary: str) -> Iterator[list[tuple[int, str]]]:
    """Each function's addresses and instructions."""
    command = ["objdump", "--disassemble", "--no-show-raw-insn", binary]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for body in listing.split("\n\n"):
        lines = re.findall(r"^\s+([0-9a-f]+):\t([^#\n]*)", body, re.MULTILINE)
        yield [(int(address, 16), text.strip()) for address, text in lines]


def loops(function: list[tuple[int, str]]) -> Iterator[list[str]]:
    for end, text in function:
        if jump := re.match(r"j\w+\s+([0-9a-f]+) ", text):
            start = int(jump[1], 16)
            yield [text for address, text in function if start <= address <= end]


def count(loop: list[str], mnemonic: str) -> int:
    return sum(text.startswith(mnemonic) for text in loop)


def ceiling(loop: list[str]) -> list[str]:
    """As many multiply-adds, with nothing else."""
    kind, ending = ("vpdpbusd", "") if count(loop, "vpdpbusd") else ("vfmadd", "231ps")
    return [f"{kind}{ending} %zmm31,%zmm30,%zmm{i % 16}" for i in range(count(loop, kind))]


def cycles(loop: list[str], mca: str, cpu: str) -> float:
    source = "top:\n" + "\n".join(re.sub(r"^(j\w+)\s.*", r"\1 top", text) for text in loop)
    command = [mca, f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report.stdout)[0]) / ITERATIONS


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    binary, mca = [*sys.argv[1:], "llvm-mca"][:2]
    wide = (f for f in functions(binary) if any("zmm" in text for _, text in f))
    candidates = sorted((loop for function in wide for loop in loops(function)), key=len)
    print("Modelled share of the ceiling; at M = 1, bytes of weights a cycle\n")
    print(f"{'avx512-':42}" + "".join(f"{cpu:>16}" for cpu in CPUS))
    for name, counts, size in LOOPS:
        matches = (c for c in candidates if all(count(c, m) == n for m, n in counts.items()))
        if not (loop := next(matches, None)):
            sys.exit(f"{binary} has no loop that looks like {name}")
        row = f"{name:42}"
        for cpu in CPUS:
            taken = cycles(loop, mca, cpu)
            share = cycles(ceiling(loop), mca, cpu) / taken
            row += f"{size / taken:16.1f}" if size else f"{share:16.0%}"
        print(row)


if __name__ == "__main__":
    main()
