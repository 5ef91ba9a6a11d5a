"""Fails if the library's imports go against its layers, or its files import each other in a circle.

Usage: check_imports.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# Each may use only those before it.
LAYERS = [
    "host",
    "types",
    "profile",
    "quant",
    "kernels",
    "dispatch/cpu",
    "dispatch/plan",
    "dispatch/runtime",
    "dispatch/ops",
    "dispatch",
    "src",
]

Names = tuple[str, ...]

COMMENTS_AND_STRINGS = re.compile(r"""//.*|'"'|r#"(?s:.*?)"#|"(?:\\(?s:.)|[^"\\])*\"""")
# Unit tests stand last in their file, and may use anything.
TESTS = re.compile(r"#\[cfg\((?:all\()?test\b.*\nmod tests \{(?s:.*)")
USE = re.compile(r"\buse\s+([\w${][^;]*);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


@dataclass
class Module:
    file: str
    # By the name that each has in this module.
    imports: dict[str, Names]
    # Its imports, less those that it only passes on, and the paths in its code.
    uses: list[Names]


def expand(tree: str) -> Iterator[tuple[str, Names]]:
    """The name and the path of each leaf of a `use`."""
    prefixes: list[list[str]] = [[]]
    words: list[str] = []
    for token in [*re.findall(r"\w+|[{},*]", tree), ","]:
        if token == "{":
            prefixes.append(prefixes[-1] + words)
        elif token not in ",}":
            words.append(token)
            continue
        elif words:
            path = prefixes[-1] + (words[:-2] if "as" in words else words)
            path = path[:-1] if path[-1] == "self" else path
            yield (words[-1] if "as" in words else path[-1]), tuple(path)
        if token == "}":
            prefixes.pop()
        words = []


def read(root: Path, file: Path) -> Module:
    text = TESTS.sub("", COMMENTS_AND_STRINGS.sub("", file.read_text(encoding="utf-8")))
    leaves = [leaf for tree in USE.findall(text) for leaf in expand(tree)]
    code = USE.sub("", text)
    words = set(re.findall(r"\w+", code))
    is_parent = file.name in ("mod.rs", "lib.rs")
    uses = [path for name, path in leaves if not is_parent or name in words or name == "*"]
    uses += [tuple(path.split("::")) for path in PATH.findall(code)]
    return Module(file.relative_to(root).as_posix(), dict(leaves), uses)


def read_all(root: Path) -> dict[Names, Module]:
    modules = {}
    for folder in {layer.split("/")[0] for layer in LAYERS}:
        for file in (root / folder).rglob("*.rs"):
            parts = file.relative_to(root).with_suffix("").parts
            if not file.stem.endswith("_tests"):
                name = tuple(part for part in parts if part not in ("src", "lib", "mod"))
                modules[name] = read(root, file)
    return modules


def follow(modules: dict[Names, Module], start: Names, path: Names) -> list[Names]:
    """The modules that re-export what `path` names, and last the one that defines it."""
    here = start
    for place, name in enumerate(path):
        if name == "crate":
            here = ()
        elif name == "super":
            here = here[:-1]
        elif (*here, name) in modules:
            here = (*here, name)
        elif (imported := modules[here].imports.get(name, (name,)))[0] != name:
            return [here, *follow(modules, here, imported + path[place + 1 :])]
        elif name != "self":
            break
    return [here]


def layer_of(file: str) -> int:
    return next(place for place, layer in enumerate(LAYERS) if file.startswith(f"{layer}/"))


def faults(root: Path) -> Iterator[str]:
    modules = read_all(root)
    if () not in modules:
        yield f"{root} has no src/lib.rs"
    graph: dict[str, set[str]] = {}
    for name, module in sorted(modules.items()):
        for path in sorted({*module.uses, *module.imports.values()}):
            files = [modules[step].file for step in follow(modules, name, path)]
            if higher := [file for file in files if layer_of(file) > layer_of(module.file)]:
                yield f"{module.file} takes {'::'.join(path)} from a higher layer: {higher[0]}"
            elif path in module.uses and files[-1] != module.file:
                graph.setdefault(module.file, set()).add(files[-1])
    while True:
        try:
            return TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            graph[circle[0]].remove(circle[1])
            yield "these import each other: " + " -> ".join(circle)


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2]))
    print("\n".join(found) or "the imports go one way")
    sys.exit(bool(found))
