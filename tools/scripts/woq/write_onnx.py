"""Fixtures from ONNX Runtime's MatMulNBits quantizers. make_woq_fixtures.py runs this."""

import fixture
import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    HQQWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)

GROUP = 32


def write(case: str, n: int, k: int, config: object) -> None:
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"], name="layer")],
        case,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [k, k])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [k, n])],
        [numpy_helper.from_array(fixture.weights(case, n, k, GROUP).numpy().T, "w")],
    )
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    quantizer = MatMulNBitsQuantizer(source, algo_config=config)
    quantizer.process()
    model = quantizer.model.model
    (node,) = model.graph.node
    node.attribute.append(helper.make_attribute("accuracy_level", 1))

    session = onnxruntime.InferenceSession(model.SerializeToString())
    (transposed,) = session.run(None, {"x": np.eye(k, dtype=np.float32)})
    stored = {t.name: torch.tensor(numpy_helper.to_array(t)) for t in model.graph.initializer}
    inputs = zip(("B", "scales", "zero_points"), node.input[1:], strict=False)
    layer = {suffix: stored[name] for suffix, name in inputs}
    metadata = {a.name: str(a.i) for a in node.attribute if a.name != "accuracy_level"}
    fixture.save(case, layer, torch.tensor(transposed.T), metadata)


def main() -> None:
    default = DefaultWeightOnlyQuantConfig
    write("onnx-int4", 19, 128, default(GROUP, is_symmetric=True, bits=4))
    write("onnx-int4-zeros", 19, 150, default(GROUP, is_symmetric=False, bits=4))
    write("onnx-int4-float-zeros", 19, 96, HQQWeightOnlyQuantConfig(GROUP, bits=4))
    write("onnx-int8-zeros", 19, 96, default(GROUP, is_symmetric=False, bits=8))


if __name__ == "__main__":
    main()
