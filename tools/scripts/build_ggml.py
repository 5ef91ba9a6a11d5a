"""Build ggml behind tools/peers/ggml/peer.cpp, and print the library's path.

It is built for this CPU, or for the one that the argument names as GCC's -march does.
"""

import sys
from pathlib import Path

import cache


def library(cpu: str | None = None) -> Path:
    source = cache.SCRIPTS.parent / "peers" / "ggml"
    flags = (f"-DCMAKE_C_FLAGS=-march={cpu}", f"-DCMAKE_CXX_FLAGS=-march={cpu}")
    options = ("-DGGML_NATIVE=OFF", *flags) if cpu else ()
    folder = cache.build("ggml_peer", source, f"-DLLAMA_CPP={cache.llama_cpp()}", *options)
    return folder / ("libggml_peer.dylib" if sys.platform == "darwin" else "libggml_peer.so")


if __name__ == "__main__":
    print(library(*sys.argv[1:]))
