"""Turn SmolLM2-135M-Instruct into GGUF files in the cache folder, and print their paths."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import cache
from programs import native_llama_cpp

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Only the quantizers in ggml need to be fast, and llama.cpp's C++ builds far sooner unoptimized.
QUANTIZE_OPTIONS = ("-DCMAKE_CXX_FLAGS_RELEASE=-O0", "-DLLAMA_BUILD_TESTS=OFF")


@functools.cache
def quantizer() -> Path:
    options = (*cache.LLAMA_OPTIONS, *QUANTIZE_OPTIONS)
    return cache.build("llama-quantize", cache.llama_cpp(), *options) / "bin" / "llama-quantize"


def made(
    name: str, doing: str, command: Callable[[Path], list[str | Path]], ending: str = "gguf"
) -> Path:
    """The model of this name. If there is none yet, the command writes it to the path it gets."""
    path = cache.CACHE / "models" / f"{name}.{ending}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        cache.run(doing, *command(partial))
        partial.rename(path)
    return path


def quantized(source: Path, kind: str, program: Callable[[], Path] = quantizer) -> Path:
    name = source.stem.replace("F16", kind)

    def command(path: Path) -> list[str | Path]:
        is_guided = kind.startswith(("IQ1", "IQ2", "IQ3"))
        options = ("--imatrix", importance(source)) if is_guided else ()
        return [program(), *options, source, path, kind]

    return made(name, f"Quantizing {name}", command)


def importance(source: Path) -> Path:
    """An importance matrix, from another text than the one on which perplexity is measured."""
    program, text = native_llama_cpp() / "llama-imatrix", cache.llama_cpp() / "README.md"
    options = ("-m", source, "-f", text, "--chunks", "4", "--output-format", "gguf", "-o")
    name = f"{source.stem}-importance"
    return made(name, f"Measuring {name}", lambda path: [program, *options, path])


def smollm2() -> Path:
    converter = cache.SCRIPTS / "convert_smollm2.py"
    name, doing = f"{MODEL.split('/')[1]}-F16", f"Fetching and converting {MODEL}"
    return made(name, doing, lambda path: [cache.python(), converter, MODEL, path])


def whisper() -> Path:
    """A speech model, for whisper.cpp."""
    converter, model = cache.SCRIPTS / "convert_whisper.py", "openai/whisper-tiny"
    doing = f"Fetching and converting {model}"
    return made("whisper-tiny", doing, lambda path: [cache.python(), converter, model, path], "bin")


def random_layers(model: str, kind: str) -> Path:
    writer, name = cache.SCRIPTS / "write_random_model.py", f"{model}-layers-{kind}"
    return made(name, f"Writing {name}", lambda path: [cache.python(), writer, model, kind, path])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "types",
        nargs="*",
        default=["Q4_0", "Q8_0", "Q4_K_M", "Q5_K_M", "Q3_K_M", "IQ4_XS"],
        help="types that llama-quantize knows (default: %(default)s)",
    )
    types: list[str] = parser.parse_args().types
    for kind in types:
        print(quantized(smollm2(), kind.upper()))


if __name__ == "__main__":
    main()
