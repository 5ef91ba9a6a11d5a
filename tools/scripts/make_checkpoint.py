"""Quantize SmolLM2-135M-Instruct to an int4 checkpoint in the cache folder, and print its path.

The first run installs PyTorch in the cache folder, which takes gigabytes.
"""

import tempfile
from pathlib import Path

import cache
from make_models import MODEL


def main() -> None:
    models = cache.CACHE / "models"
    models.mkdir(parents=True, exist_ok=True)
    target = models / f"{MODEL.split('/')[1]}-W4A16-G64"
    if not target.exists():
        python = cache.python("requirements-checkpoints.txt")
        writer = cache.SCRIPTS / "woq" / "write_checkpoint.py"
        with tempfile.TemporaryDirectory(dir=models) as folder:
            partial = Path(folder) / target.name
            cache.run(f"Fetching and quantizing {MODEL}", python, writer, MODEL, partial)
            partial.rename(target)
    print(target)


if __name__ == "__main__":
    main()
