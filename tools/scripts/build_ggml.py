"""Build ggml, or ik_llama.cpp's, behind its peer.cpp in tools/peers. Print the library's path."""

import argparse
import sys
from pathlib import Path

import cache

PEERS = cache.SCRIPTS.parent / "peers"
ENDING = "dylib" if sys.platform == "darwin" else "so"


def options(cpu: str | None) -> tuple[str, ...]:
    flags = (f"-DCMAKE_C_FLAGS=-march={cpu}", f"-DCMAKE_CXX_FLAGS=-march={cpu}")
    return ("-DGGML_NATIVE=OFF", *flags) if cpu else ()


def library(cpu: str | None = None) -> Path:
    source = f"-DLLAMA_CPP={cache.llama_cpp()}"
    return (
        cache.build("ggml_peer", PEERS / "ggml", source, *options(cpu)) / f"libggml_peer.{ENDING}"
    )


def ik(targets: str = "ik_peer", cpu: str | None = None) -> Path:
    """The folder in which those have been built."""
    source = f"-DIK_LLAMA_CPP={cache.ik_llama_cpp()}"
    return cache.build(targets, PEERS / "ik", source, *options(cpu))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=("ggml", "ik"))
    parser.add_argument("cpu", nargs="?", help="as GCC's -march names it (default: this one)")
    given = parser.parse_args()
    print(ik(cpu=given.cpu) / f"libik_peer.{ENDING}" if given.name == "ik" else library(given.cpu))
