"""What the functions for arrays run on."""

from . import _native

GEMM = _native.Gemm()
