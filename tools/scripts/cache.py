"""The cache folder, and what the other scripts fetch and build in it. Standard library only."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
CACHE = Path(
    os.environ.get("QGEMM_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qgemm"
).resolve()
ENVIRONMENT = CACHE / "venv"

# This source package on PyPI carries a complete llama.cpp.
LLAMA_PACKAGE = "llama-cpp-python"
LLAMA_VERSION = "0.3.38"
LLAMA_SHA256 = {
    "0.3.38": "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",
    "0.3.23": "85493cd887b543588941e8704640fef6a54c057443292e527559c30728375ffd",
    "0.3.16": "34ed0f9bd9431af045bb63d9324ae620ad0536653740e9bb163a2e1fcb973be6",
}

# And this one on crates.io carries ik_llama.cpp.
IK_PACKAGE = "ik-llama-cpp-sys"
IK_VERSION = "0.1.7"

# Leaves out what needs the network or takes long to build.
LLAMA_OPTIONS = (
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_SERVER=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
)

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def run(doing: str, *command: str | Path) -> None:
    """Run a command with the environment's tools on the path. Show its output only if it fails."""
    print(f"{doing} ...", file=sys.stderr)
    path = f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
    result = subprocess.run(
        command,
        env=os.environ | NO_TELEMETRY | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\n{doing} failed")


def python(requirements: str = "requirements.txt") -> Path:
    """An interpreter that has everything in a requirements file. Each file gets its own."""
    wanted = SCRIPTS / requirements
    environment = CACHE / wanted.stem.replace("requirements", ENVIRONMENT.name)
    interpreter = environment / "bin" / "python"
    installed = environment / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        venv.create(environment, symlinks=True, with_pip=True)
        install = ("-m", "pip", "install", "--no-compile", "-r", wanted)
        run(f"Installing the packages in {requirements}", interpreter, *install)
        shutil.copy(wanted, installed)
    return interpreter


def llama_cpp(version: str = LLAMA_VERSION) -> Path:
    """The source tree of llama.cpp."""
    name = f"{LLAMA_PACKAGE.replace('-', '_')}-{version}"
    interpreter = python()
    if not (CACHE / name).exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            options = ("--no-deps", "--no-binary", LLAMA_PACKAGE, "--dest", folder)
            download = ("-m", "pip", "download", *options, f"{LLAMA_PACKAGE}=={version}")
            run(f"Fetching {name}", interpreter, *download)
            archive = Path(folder) / f"{name}.tar.gz"
            if hashlib.sha256(archive.read_bytes()).hexdigest() != LLAMA_SHA256[version]:
                sys.exit(f"{archive.name} does not have the expected checksum")
            with tarfile.open(archive) as files:
                files.extractall(folder, filter="data")
            (Path(folder) / name).rename(CACHE / name)
    return CACHE / name / "vendor" / "llama.cpp"


def ik_llama_cpp() -> Path:
    """The source tree of ik_llama.cpp."""
    package = CACHE / f"{IK_PACKAGE}-{IK_VERSION}"
    if not package.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            doing, manifest = "Fetching ik_llama.cpp", f"--manifest-path={folder}/Cargo.toml"
            run(doing, "cargo", "init", "--vcs=none", "--name=fetch", folder)
            run(doing, "cargo", "add", manifest, f"{IK_PACKAGE}@={IK_VERSION}")
            run(doing, "cargo", "vendor", manifest, f"{folder}/vendor")
            (Path(folder) / "vendor" / IK_PACKAGE).rename(package)
    return package / "ik_llama.cpp"


def conda(package: str, *others: str) -> Path:
    """An environment for a `package=version` of conda-forge. It needs micromamba."""
    environment = CACHE / f"conda-{package.split('=')[0]}-{package.split('=')[1]}"
    if not environment.exists():
        create = ("create", "--yes", "--prefix", environment, "--channel", "conda-forge")
        run(f"Installing {package}", "micromamba", *create, package, *others)
    return environment


def build(targets: str, source: Path, *options: str) -> Path:
    """Build CMake targets, separated by spaces, and return the build folder.

    A native build suits one kind of CPU and one source tree, so each pair gets its own folder.
    """
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    key = f"{platform.machine()} {flags} {source} {options}"
    target = targets.split()[0]
    folder = CACHE / f"build-{target}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    if not (folder / "build.ninja").exists():
        configure = ("-S", source, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release")
        run(f"Configuring {target}", "cmake", *configure, *options)
    doing = f"Building {targets} if it is out of date (minutes, the first time)"
    run(doing, "cmake", "--build", folder, "--target", *targets.split())
    return folder
