"""Fails if an inner loop of a release build's kernels calls a function or spills too much.

A kernel that loses its inlining is right, many times slower, and passes every test. This finds it
without a clock. It needs objdump, and an x86-64 Linux target.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The vector registers that one trip round an inner loop may store to the stack, by the first
# pattern that its name has. Each is a little over the most that any loop has with Rust 1.95.
MOST_SPILLS = [
    (r"avx512\w*::enter", 6),
    # AVX2 decodes these with tables, which take four of its sixteen registers or more.
    (r"sweep.*(Signed|Indices)", 34),
    (r"Pass>::run.*super_block", 22),
    (r"", 16),
]

# For --plant: a file, a text in it, the fault that replaces that, and what must then be reported.
FAULTS = [
    ("vector/int8/unit.rs", "(always)]\nfn add_two", "(never)]\nfn add_two", "was not inlined"),
    ("vector/float/prefill.rs", "&step);", "&step); std::thread::yield_now();", "loop calls"),
    ("avx512/mod.rs", "prefill_kernel::<F, FLOAT_MR, NR>", "prefill_kernel::<F, 6, 8>", "spills"),
]

FUNCTION = re.compile(r"^[0-9a-f]+ <(.*)>:$", re.MULTILINE)
LONG_PATHS = re.compile(r"qgemm::kernels::(vector::)?(int8::)?|::\{closure#0\}")
LINE = re.compile(r"^\s*([0-9a-f]+):\s+(.*)$", re.MULTILINE)
MULTIPLY = re.compile(r"(\{vex\} )?(vpdp|vpmadd|vfn?madd\d+ps|vdpbf16ps|tdp)")
SPILL = re.compile(r"vmov\w+ +%[yz]mm\d+,[^,]*\(%rsp\)")
JUMP = re.compile(r"j\w+ +([0-9a-f]+) ")
NEVER_RETURNS = re.compile(r"panic|_fail|unwrap_failed|expect_failed|_Unwind_Resume")
# The loop nests, each of which has its microkernel inlined into an entry point.
NESTS = [r"Streams<.*>>::sweep", r"Pass>::run", r"nest::multiply"]


@dataclass
class Instruction:
    address: int
    text: str


def functions(library: Path) -> Iterator[tuple[str, list[Instruction]]]:
    command = ["objdump", "-dr", "--demangle=rust", "--no-show-raw-insn", str(library)]
    # It fails on the archive's metadata, which is no object file.
    text = subprocess.run(command, check=False, capture_output=True, text=True).stdout
    parts = FUNCTION.split(text)
    for name, body in zip(parts[1::2], parts[2::2], strict=True):
        code: list[Instruction] = []
        for address, line in LINE.findall(body):
            if line.startswith("R_X86"):
                code[-1].text += " " + line
            else:
                code.append(Instruction(int(address, 16), line))
        yield LONG_PATHS.sub("", name), code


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


def shortest_cycle(graph: dict[int, list[int]], start: int) -> list[int]:
    before: dict[int, int] = {}
    waiting = deque([start])
    while waiting and start not in before:
        place = waiting.popleft()
        for following in graph[place]:
            if following not in before:
                before[following] = place
                waiting.append(following)
    cycle = [before[start]] if start in before else []
    while cycle and cycle[-1] != start:
        cycle.append(before[cycle[-1]])
    return cycle


def inner_loops(code: list[Instruction]) -> Iterator[list[Instruction]]:
    """The shortest way round from each multiplication to itself.

    That leaves out what a loop does only now and then, such as storing a finished tile.
    """
    graph = successors(code)
    left = {place for place in graph if MULTIPLY.match(code[place].text)}
    while left:
        start = min(left)
        cycle = shortest_cycle(graph, start)
        left -= {start, *cycle}
        if cycle:
            yield [code[place] for place in cycle]


def faults(library: Path, is_verbose: bool = False) -> Iterator[str]:
    unseen = set(NESTS)
    for name, code in functions(library):
        if "core_arch::x86" in name and "_mm" in name and "entry_points" not in name:
            yield f"{name} was not inlined: some caller lacks `#[inline(always)]`"
        nests = {nest for nest in NESTS if re.search(rf"entry_points::\w+::enter.*{nest}", name)}
        if not nests:
            continue
        unseen -= nests
        loops = list(inner_loops(code))
        most = next(most for pattern, most in MOST_SPILLS if re.search(pattern, name))
        if not loops:
            yield f"no loop multiplies in {name}"
        for loop in loops:
            multiplies = sum(bool(MULTIPLY.match(each.text)) for each in loop)
            spills = sum(bool(SPILL.match(each.text)) for each in loop)
            calls = [each.text for each in loop if each.text.startswith("call")]
            if is_verbose:
                print(
                    f"{len(loop):5} instructions {multiplies:4} multiply {spills:3} spill  {name}"
                )
            if calls:
                yield f"an inner loop calls {calls[0].split()[-1]} in {name}"
            if spills > most:
                yield f"an inner loop spills {spills} vectors, and may {most}, in {name}"
    for nest in unseen:
        yield f"no function is named like {nest}"


def build(root: Path) -> Path:
    """This mangling keeps the types in each name, and changes no code."""
    target = root / "target" / "disassembly"
    command = ["cargo", "rustc", "--locked", "--release", "-p", "qgemm", "--lib", "--target-dir"]
    subprocess.run([*command, target, "--", "-Csymbol-mangling-version=v0"], cwd=root, check=True)
    return target / "release" / "libqgemm.rlib"


def plant() -> list[str]:
    """The faults that go unnoticed in a copy of the sources."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "qgemm"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".git"))
        for file, old, new, _ in FAULTS:
            path = copy / "kernels" / file
            path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
        found = "\n".join(faults(build(copy)))
    return [
        f"nothing noticed the fault in {file}" for file, *_, sign in FAULTS if sign not in found
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="list every inner loop")
    parser.add_argument("--plant", action="store_true", help="prove that it finds planted faults")
    arguments = parser.parse_args()
    found = plant() if arguments.plant else list(faults(build(ROOT), arguments.verbose))
    passed = "each planted fault is found" if arguments.plant else "the inner loops are clean"
    print("\n".join(found) or passed)
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
