"""ONNX Runtime's MatMulNBits and MatMulBnb4."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from problem import Array, Call, Weights, pack, stamp

VERSION: str = ort.__version__
BLOCKS = (16, 32, 64, 128, 256)
BNB_NF4 = 1


def prepare(
    nodes: list[Any], constants: list[Any], x: Array, outputs: list[Array], threads: int
) -> Call:
    """Bind a graph from `x` to `y0`, `y1` ... to our buffers."""
    results = {f"y{index}": y for index, y in enumerate(outputs)}
    declared = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, values.shape)
        for name, values in ({"x": x} | results).items()
    ]
    graph = helper.make_graph(nodes, "products", declared[:1], declared[1:], constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Long enough to span the gap between two calls, short enough to end soon after a sample.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x))
    for name, y in results.items():
        binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(y))
    return lambda: session.run_with_iobinding(binding)


def trivial(x: Array, y: Array, threads: int) -> Call:
    return prepare([helper.make_node("Relu", ["x"], ["y0"])], [], x, [y], threads)


def blocks(weights: Weights) -> list[int]:
    """The group if the operators have that size, or else the two largest that can stand for it."""
    p = weights.problem
    fitting = [block for block in BLOCKS if p.group % block == 0 or p.group >= p.k]
    if p.codes == "nf4":
        # MatMulBnb4's blocks run on from one row into the next.
        return [block for block in fitting if p.k % block == 0][-1:]
    return [p.group] if p.group in BLOCKS else fitting[-2:]


def operands(weights: Weights, block: int) -> list[Array]:
    p = weights.problem
    scales = weights.regroup(weights.scales, block)
    if p.codes == "nf4":
        high_first = weights.codes[:, ::2] << 4 | weights.codes[:, 1::2]
        return [high_first.ravel(), scales.ravel()]
    padded = np.pad(weights.codes, ((0, 0), (0, -p.k % block)))
    arrays = [pack(padded.reshape(p.n, -1, block), p.bits), scales]
    if p.asymmetric:
        arrays.append(pack(weights.regroup(weights.zeros, block), p.bits))
    return arrays


def paths(weights: Weights, x: Array, outputs: list[Array]) -> Iterator[tuple[str, Call]]:
    p = weights.problem
    if p.bits == 16:
        return
    settings: dict[str, dict[str, int]]
    if p.codes == "nf4":
        operator, settings = "MatMulBnb4", {"bnb4": {"quant_type": BNB_NF4}}
    else:
        levels = (4, 1) if p.precision == "int8" else (1,)
        operator = "MatMulNBits"
        settings = {f"level{i}": {"bits": p.bits, "accuracy_level": i} for i in levels}

    for block in blocks(weights):
        arrays = operands(weights, block)
        inputs = [[f"w{copy}.{i}" for i in range(len(arrays))] for copy in range(p.copies)]
        constants = [
            numpy_helper.from_array(stamp(array, copy), name)
            for copy, names in enumerate(inputs)
            for array, name in zip(arrays, names, strict=True)
        ]
        for label, setting in settings.items():
            fields = {"domain": "com.microsoft", "N": p.n, "K": p.k, "block_size": block} | setting
            nodes = [
                helper.make_node(operator, ["x", *names], [f"y{copy}"], **fields)
                for copy, names in enumerate(inputs)
            ]
            suffix = "" if block == p.group else f"-g{block}"
            yield label + suffix, prepare(nodes, constants, x, outputs, p.threads)
