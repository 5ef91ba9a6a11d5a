"""Turn SmolLM2-135M-Instruct into GGUF files in the cache folder, and print their paths."""

import argparse
import functools
from pathlib import Path

import cache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Only the quantizers in ggml need to be fast, and llama.cpp's C++ builds far sooner unoptimized.
QUANTIZE_OPTIONS = (
    "-DCMAKE_CXX_FLAGS_RELEASE=-O0",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_SERVER=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
)


@functools.cache
def quantizer() -> Path:
    folder = cache.build("llama-quantize", cache.llama_cpp(), *QUANTIZE_OPTIONS)
    return folder / "bin" / "llama-quantize"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "types",
        nargs="*",
        default=["Q4_0", "Q8_0", "Q4_K_M", "Q5_K_M", "Q3_K_M", "IQ4_XS"],
        help="types that llama-quantize knows (default: %(default)s)",
    )
    types: list[str] = parser.parse_args().types

    folder = cache.CACHE / "models"
    folder.mkdir(parents=True, exist_ok=True)
    stem = MODEL.split("/")[1]
    partial = folder / "partial.gguf"
    source = folder / f"{stem}-F16.gguf"
    if not source.exists():
        converter = cache.SCRIPTS / "convert_smollm2.py"
        cache.run(f"Fetching and converting {MODEL}", cache.python(), converter, MODEL, partial)
        partial.rename(source)
    for kind in map(str.upper, types):
        target = folder / f"{stem}-{kind}.gguf"
        if not target.exists():
            cache.run(f"Quantizing to {kind}", quantizer(), source, partial, kind)
            partial.rename(target)
        print(target)


if __name__ == "__main__":
    main()
