"""Build ggml behind tools/peers/ggml/peer.cpp, and print the library's path.

It is built for this CPU, or with --amx for Sapphire Rapids.
"""

import sys

import cache

FOR_AMX = (
    "-DGGML_NATIVE=OFF",
    "-DCMAKE_C_FLAGS=-march=sapphirerapids",
    "-DCMAKE_CXX_FLAGS=-march=sapphirerapids",
)


def main() -> None:
    source = cache.SCRIPTS.parent / "peers" / "ggml"
    options = FOR_AMX if sys.argv[1:] == ["--amx"] else ()
    folder = cache.build("ggml_peer", source, f"-DLLAMA_CPP={cache.llama_cpp()}", *options)
    print(folder / ("libggml_peer.dylib" if sys.platform == "darwin" else "libggml_peer.so"))


if __name__ == "__main__":
    main()
