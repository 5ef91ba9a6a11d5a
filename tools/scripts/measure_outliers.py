"""Measure what rounding X costs SmolLM2's logits beside ggml, and what its outliers cost in time.

The first run builds llama.cpp.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cache
import make_models
from programs import ROOT, english, library, native_llama_cpp, run

# With these, attention rounds nothing on either side.
OPTIONS = ("-c", "512", "--chunks", "12", "-fa", "off", "-ctk", "f32", "-ctv", "f32")


def models() -> Iterator[tuple[str, Path]]:
    source, quantizer = make_models.smollm2(), native_llama_cpp() / "llama-quantize"
    for kind in ("Q4_0", "Q8_0"):
        yield kind, make_models.quantized(source, kind, lambda: quantizer)
    # No other layer's rows are whole super-blocks, so the rest stay as they are.
    name = source.stem.replace("F16", "down-Q4_K")
    rest = ("--token-embedding-type", "f16", "--tensor-type", "attn|ffn_(up|gate)=f16")
    command = (quantizer, "--tensor-type", "ffn_down=q4_k", *rest, source)
    yield (
        "Q4_K in `ffn_down`",
        make_models.made(name, f"Quantizing {name}", lambda path: [*command, path, "Q4_K"]),
    )


def error(text: Path) -> None:
    print("| Weights | ggml | `Int8` | `Int8Fast` |\n|---|--:|--:|--:|")
    program, logits = native_llama_cpp() / "llama-perplexity", text.with_name("logits")
    for name, model in models():
        command = (program, "-m", model, "-f", text, *OPTIONS, "--kl-divergence-base", logits)
        run(*command, LD_PRELOAD=library(), QGEMM_PRECISION="f32")
        runs = [run(*command, "--kl-divergence")] + [
            run(*command, "--kl-divergence", LD_PRELOAD=library(), QGEMM_PRECISION=precision)
            for precision in ("int8", "int8-fast")
        ]
        means = (re.findall(r"Mean +KLD: +([\d.]+)", one.out + one.log)[0] for one in runs)
        print(f"| {name} | {' | '.join(f'{float(mean):.5f}' for mean in means)} |", flush=True)


def speed(text: Path) -> None:
    values, recorder = text.with_name("activations"), cache.SCRIPTS / "record_activations.py"
    cache.run(
        "Recording activations", cache.python(), recorder, make_models.smollm2(), text, values
    )
    subprocess.run(["cargo", "bench", "--bench", "outliers", "--", values], cwd=ROOT, check=True)


STEPS = {step.__name__: step for step in (error, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS, help="steps to run")
    steps = parser.parse_args().only
    with TemporaryDirectory() as folder:
        text = Path(folder) / "text"
        text.write_bytes(english())
        for step in steps:
            STEPS[step](text)


if __name__ == "__main__":
    main()
