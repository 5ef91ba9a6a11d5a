"""Serve ONNX Runtime, OpenVINO or PyTorch to the benchmark. peers/server.py has the protocol."""

import argparse
import os

import cache


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["onnxruntime", "openvino", "pytorch"])
    peer: str = parser.parse_args().peer
    if peer == "pytorch":
        # PyPI's brings gigabytes of CUDA along.
        python = cache.conda("pytorch-cpu=2.14.1", "numpy") / "bin" / "python"
        server = "pytorch_attention.py"
    else:
        python, server = cache.python("requirements-peers.txt"), "server.py"
    # NumPy's BLAS would start spinning threads of its own.
    environment = os.environ | cache.NO_TELEMETRY | {"OPENBLAS_NUM_THREADS": "1"}
    os.execve(python, (python, cache.SCRIPTS / "peers" / server, peer), environment)


if __name__ == "__main__":
    main()
