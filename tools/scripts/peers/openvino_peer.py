"""OpenVINO's MatMul with compressed weights, in the graph patterns that its CPU plugin fuses."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from problem import Array, Call, Problem, Weights, pack, stamp

VERSION: str = ov.__version__.split("-")[0]
CORE = ov.Core()
# How it can hold each kind of code. It holds scales as f32 whatever their type in the graph.
TYPES = {
    "int4": ("u4", "i4"),
    "int8": ("u8", "i8"),
    "nf4": ("nf4",),
    "bf16": ("bf16", "expanded"),
    "f16": ("f16", "expanded"),
}

Node: TypeAlias = Any


def prepare(
    model: ov.Model, x: Array, outputs: list[Array], threads: int, setting: dict[str, str]
) -> Call:
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": str(threads),
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    }
    request = CORE.compile_model(model, "CPU", config | setting).create_infer_request()
    request.set_input_tensor(ov.Tensor(x, shared_memory=True))
    for index, y in enumerate(outputs):
        request.set_output_tensor(index, ov.Tensor(y, shared_memory=True))
    return lambda: request.infer(share_outputs=True)


def trivial(x: Array, y: Array, threads: int) -> Call:
    source = ops.parameter(x.shape, np.float32)
    return prepare(ov.Model([ops.relu(source)], [source]), x, [y], threads, {})


def widened(data: Array, kind: str, shape: tuple[int, ...]) -> Node:
    """A constant of packed data, converted to f32."""
    tensor = ov.Tensor(getattr(ov.Type, kind), ov.Shape(shape))
    tensor.data.reshape(-1).view(np.uint8)[:] = data.reshape(-1).view(np.uint8)
    return ops.convert(ov.op.Constant(tensor, shared_memory=True), ov.Type.f32)


def matrices(weights: Weights, kind: str, group: int) -> Iterator[Node]:
    """The [N, K] weights of each copy."""
    p = weights.problem
    if p.bits == 16:
        for copy in range(p.copies):
            node = widened(stamp(weights.codes, copy), p.codes, (p.n, p.k))
            if kind != "expanded":
                # The mark that its own converter leaves. Without it the weights are held as f32.
                node.get_rt_info()["decompression_0"] = ""
            yield node
        return
    rows = (p.n,) if group == p.k else (p.n, p.k // group)
    middle = 1 << p.bits - 1
    signed = kind.startswith("i")
    codes = pack((weights.codes ^ middle if signed else weights.codes).ravel(), p.bits)
    scales = weights.regroup(weights.scales, group).reshape(*rows, 1)
    zeros = pack(weights.regroup(weights.zeros, group).ravel(), p.bits) if p.asymmetric else None
    for copy in range(p.copies):
        node = widened(stamp(codes, copy), kind, (*rows, group))
        if zeros is not None:
            node = ops.subtract(node, widened(stamp(zeros, copy), kind, scales.shape))
        elif kind.startswith("u"):
            node = ops.subtract(node, widened(np.array([middle], np.uint8), kind, ()))
        node = ops.multiply(node, ops.constant(stamp(scales, copy)))
        yield node if group == p.k else ops.reshape(node, [p.n, p.k], special_zero=False)


def settings(p: Problem, group: int) -> dict[str, dict[str, str]]:
    """The ways to treat the activations."""
    found: dict[str, dict[str, str]] = {"f32": {}}
    if p.precision == "f32":
        return found
    if p.precision == "int8" and p.codes.startswith("int"):
        for size in [group] if group < p.k else [group, math.gcd(group, 128)]:
            found[f"dq{size}"] = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": str(size)}
    if "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        found["bf16"] = {"INFERENCE_PRECISION_HINT": "bf16"}
    return found


def paths(weights: Weights, x: Array, outputs: list[Array]) -> Iterator[tuple[str, Call]]:
    p = weights.problem
    # It has no short last group, so the groups shrink until they divide K.
    group = p.k if p.bits == 16 or p.group >= p.k else math.gcd(p.group, p.k)
    if group < min(16, p.group, p.k):
        return
    # It accepts rows that end inside a byte, but gives wrong results for them.
    if p.bits == 4 and p.k % 2:
        return
    for kind in TYPES[p.codes][: 1 if p.asymmetric else None]:
        source = ops.parameter(x.shape, np.float32)
        products = [ops.matmul(source, w, False, True) for w in matrices(weights, kind, group)]
        model = ov.Model(products, [source])
        for label, setting in settings(p, group).items():
            yield f"{kind}-{label}", prepare(model, x, outputs, p.threads, setting)
