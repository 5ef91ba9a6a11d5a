"""Write tests/fixtures/woq: one layer a folder, packed and dequantized by tools that are not ours.

The first run installs PyTorch in the cache folder, which takes gigabytes.
"""

import cache

WRITERS = cache.SCRIPTS / "woq"

# The current release has dropped weight_g_idx, but published checkpoints still have it.
OLD_RELEASE = "0.13.0"


def main() -> None:
    python = cache.python("requirements-checkpoints.txt")
    for tool in ("onnx", "ct", "bnb", "gptq", "floats", "mlx"):
        cache.run(f"Writing the {tool} fixtures", python, WRITERS / f"write_{tool}.py")

    old = cache.CACHE / f"compressed-tensors-{OLD_RELEASE}"
    if not old.exists():
        package = f"compressed-tensors=={OLD_RELEASE}"
        install = ("-m", "pip", "install", "--no-deps", "--target", old, package)
        cache.run(f"Installing {package}", python, *install)
    writer = (python, WRITERS / "write_ct.py", "order")
    cache.run("Writing ct-int4-order", "env", f"PYTHONPATH={old}", *writer)


if __name__ == "__main__":
    main()
