"""Build ggml for this CPU behind tools/peers/ggml/peer.cpp, and print the library's path."""

import sys

import cache


def main() -> None:
    source = cache.SCRIPTS.parent / "peers" / "ggml"
    folder = cache.build("ggml_peer", source, f"-DLLAMA_CPP={cache.llama_cpp()}")
    print(folder / ("libggml_peer.dylib" if sys.platform == "darwin" else "libggml_peer.so"))


if __name__ == "__main__":
    main()
