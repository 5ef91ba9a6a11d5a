"""Install the Python package in an environment in the cache folder, and test it from outside."""

import argparse
import os
import subprocess
import sys
import tempfile

import cache
from programs import ROOT

PACKAGE = ROOT / "integrations" / "python"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="also with PyTorch and a real model")
    parser.add_argument("--git", action="store_true", help="install the last commit, by its URL")
    parser.add_argument("--bench", action="store_true", help="time it beside PyTorch instead")
    arguments = parser.parse_args()
    has_torch = arguments.torch or arguments.bench
    python = cache.python(f"requirements-{'pytorch' if has_torch else 'python'}.txt")
    url = f"git+{ROOT.as_uri()}#subdirectory={PACKAGE.relative_to(ROOT)}"
    install = ["-m", "pip", "install", "--force-reinstall", "--no-deps"]
    if not (has_torch or arguments.git):
        # It reuses what `cargo test` has built.
        install.append("--config-settings=build-args=--profile=dev")
    cache.run("Building the package", python, *install, url if arguments.git else PACKAGE)
    variables = os.environ | cache.NO_TELEMETRY
    if arguments.torch:
        maker = [sys.executable, str(cache.SCRIPTS / "make_checkpoint.py")]
        variables["QGEMM_CHECKPOINT"] = subprocess.check_output(maker, text=True).strip()
    tests = ["-m", "pytest", "-q", "-p", "no:cacheprovider", str(PACKAGE / "tests")]
    command = [str(PACKAGE / "benches" / "compare.py")] if arguments.bench else tests
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(subprocess.call([python, "-B", *command], cwd=folder, env=variables))


if __name__ == "__main__":
    main()
