"""Fails if an inner loop of a release build's kernels calls a function or spills too much.

A kernel that loses its inlining is right, many times slower, and passes every test. This finds it
without a clock. It needs objdump, and an x86-64 Linux target.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# An inner loop may store one vector register to the stack for so many of its multiplications.
MULTIPLIES_PER_SPILL = 4

# What --plant does to a copy of the sources: the file, the old text and the new, and what to expect.
FAULTS = [
    (
        "kernels/vector/int8/unit.rs",
        "#[inline(always)]\nfn add_two_steps",
        "#[inline(never)]\nfn add_two_steps",
        "was not inlined",
    ),
    (
        "kernels/vector/float/prefill.rs",
        "            unroll!(k < KR => {\n                add_outer",
        "            std::thread::yield_now();\n            unroll!(k < KR => {\n add_outer",
        "calls",
    ),
    ("kernels/avx512/mod.rs", "FLOAT_MR: usize = 6", "FLOAT_MR: usize = 6", "spills"),
]

FUNCTION = re.compile(r"^[0-9a-f]+ <(.*)>:$", re.MULTILINE)
LINE = re.compile(r"^\s*([0-9a-f]+):\s+(.*)$", re.MULTILINE)
MULTIPLY = re.compile(r"(\{vex\} )?(vpdp|vpmadd|vfn?madd\d+ps|vdpbf16ps|tdp)")
SPILL = re.compile(r"vmov\w+ +%[yz]mm\d+,[^,]*\(%rsp\)")
JUMP = re.compile(r"j\w+ +([0-9a-f]+) ")
NEVER_RETURNS = re.compile(r"panic|_fail|unwrap_failed|expect_failed|_Unwind_Resume")
# Each of these is a loop nest's way into a microkernel.
MICROKERNELS = re.compile(r"entry_points::\w+::enter.*(Streams<.*>>::sweep|Pass>::run|nest::multiply)")


@dataclass
class Instruction:
    address: int
    text: str


def functions(library: Path) -> Iterator[tuple[str, list[Instruction]]]:
    command = ["objdump", "-dr", "--demangle=rust", "--no-show-raw-insn", str(library)]
    text = subprocess.run(command, check=False, capture_output=True, text=True).stdout
    parts = FUNCTION.split(text)
    for name, body in zip(parts[1::2], parts[2::2], strict=True):
        code: list[Instruction] = []
        for address, line in LINE.findall(body):
            if line.startswith("R_X86"):
                code[-1].text += " " + line
            else:
                code.append(Instruction(int(address, 16), line))
        yield name, code


def successors(code: list[Instruction]) -> dict[int, list[int]]:
    """Where each instruction may go next, by their places."""
    places = {instruction.address: place for place, instruction in enumerate(code)}
    graph = {}
    for place, instruction in enumerate(code):
        text = instruction.text
        is_end = text.startswith(("jmp", "ret", "ud2", "int3"))
        is_end |= text.startswith("call") and bool(NEVER_RETURNS.search(text))
        graph[place] = [] if is_end or place + 1 == len(code) else [place + 1]
        if (jump := JUMP.match(text)) and "R_X86" not in text:
            graph[place].append(places[int(jump[1], 16)])
    return graph


def reached(graph: dict[int, list[int]], start: int, inside: set[int]) -> set[int]:
    seen: set[int] = set()
    waiting = [start]
    while waiting:
        new = [place for place in graph[waiting.pop()] if place in inside and place not in seen]
        seen.update(new)
        waiting += new
    return seen


def inner_loops(code: list[Instruction]) -> Iterator[list[Instruction]]:
    """The loops that multiply, and have no loop inside them that does."""
    forward = successors(code)
    backward: dict[int, list[int]] = {place: [] for place in forward}
    for place, nexts in forward.items():
        for following in nexts:
            backward[following].append(place)
    multiplies = {place for place in forward if MULTIPLY.match(code[place].text)}

    def within(inside: set[int]) -> Iterator[set[int]]:
        left = multiplies & inside
        while left:
            start = min(left)
            loop = reached(forward, start, inside) & reached(backward, start, inside)
            # What follows without a branch is in the same loop, or in none.
            left.remove(start)
            while len(forward[start]) == 1 and backward[forward[start][0]] == [start]:
                start = forward[start][0]
                left.discard(start)
            if loop:
                left -= loop
                entries = {place for place in loop if set(backward[place]) - loop}
                yield from list(within(loop - entries)) or [loop]

    for loop in within(set(forward)):
        yield [code[place] for place in sorted(loop)]


def faults(library: Path, is_verbose: bool = False) -> Iterator[str]:
    count = 0
    for name, code in functions(library):
        if "core_arch::x86" in name and "_mm" in name and "entry_points" not in name:
            yield f"{name} was not inlined: some caller lacks `#[inline(always)]`"
        if not MICROKERNELS.search(name):
            continue
        count += 1
        loops = list(inner_loops(code))
        if not loops:
            yield f"no loop multiplies in {name}"
        for loop in loops:
            multiplies = sum(bool(MULTIPLY.match(each.text)) for each in loop)
            spills = sum(bool(SPILL.match(each.text)) for each in loop)
            calls = [each.text for each in loop if each.text.startswith("call")]
            if is_verbose:
                print(f"{len(loop):5} instructions {multiplies:4} multiply {spills:3} spill  {name}")
            if calls:
                yield f"an inner loop calls {calls[0].split()[-1]} in {name}"
            if spills * MULTIPLIES_PER_SPILL > multiplies:
                yield f"an inner loop spills {spills} vectors for {multiplies} products in {name}"
    if count == 0:
        yield "no microkernel was found"


def build(root: Path) -> Path:
    """This mangling keeps the types in each name, and changes no code."""
    target = ROOT / "target" / "disassembly"
    command = "cargo rustc --locked --release -p qgemm --lib --target-dir".split()
    subprocess.run([*command, target, "--", "-Csymbol-mangling-version=v0"], cwd=root, check=True)
    return target / "release" / "libqgemm.rlib"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="list every inner loop")
    arguments = parser.parse_args()
    found = list(faults(build(ROOT), arguments.verbose))
    print("\n".join(found) or "no inner loop calls a function or spills too much")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
