"""Serve ONNX Runtime or OpenVINO to the benchmark. peers/server.py describes the protocol."""

import argparse
import os

import cache


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["onnxruntime", "openvino"])
    peer: str = parser.parse_args().peer
    python = cache.python("requirements-peers.txt")
    # NumPy's BLAS would start spinning threads of its own.
    environment = os.environ | cache.NO_TELEMETRY | {"OPENBLAS_NUM_THREADS": "1"}
    os.execve(python, (python, cache.SCRIPTS / "peers" / "server.py", peer), environment)


if __name__ == "__main__":
    main()
