"""Fixtures from compressed-tensors. make_woq_fixtures.py runs this, once for each release."""

import functools
import sys

import calibrate
import fixture
import torch

GROUP = 32


def write(
    case: str,
    n: int,
    k: int,
    dtype: torch.dtype,
    layout: str = "pack-quantized",
    **weights: object,
) -> None:
    if weights.setdefault("strategy", "group") == "group":
        weights["group_size"] = GROUP
    values = fixture.weights(case, n, k, GROUP)
    g_idx = None
    if "actorder" in weights:
        g_idx = fixture.shuffled_groups(case, k, GROUP)
        values[:, g_idx.argsort(stable=True)] = values.clone()
    layer = torch.nn.Linear(k, n, bias=False, dtype=dtype)
    layer.weight.data.copy_(values)
    model = torch.nn.ModuleDict({"layer": layer})

    compressor = calibrate.compress(model, weights, layout, g_idx)
    compressor.update_config(fixture.folder(case))
    stored = {suffix: tensor.clone() for suffix, tensor in layer.state_dict().items()}
    # It dequantizes in the type of the scales.
    if layer.weight_scale.element_size() > 1:
        layer.weight_scale.data = layer.weight_scale.data.float()
    compressor.decompress_model(model)
    fixture.save(case, stored, layer.weight.data.float())


def main() -> None:
    if sys.argv[1:] == ["order"]:
        write("ct-int4-order", 19, 128, torch.float16, num_bits=4, actorder="group")
        return
    write("ct-int4", 24, 96, torch.bfloat16, num_bits=4)
    write("ct-int4-zeros", 19, 160, torch.float16, num_bits=4, symmetric=False)
    write("ct-int8-channel", 19, 99, torch.bfloat16, num_bits=8, strategy="channel")
    write("ct-int8-zeros", 19, 96, torch.float32, num_bits=8, symmetric=False)
    write("ct-int8-unpacked", 19, 96, torch.bfloat16, "int-quantized", num_bits=8)
    fp8 = functools.partial(write, layout="float-quantized", num_bits=8, type="float")
    fp8("ct-fp8-tensor", 19, 64, torch.bfloat16, strategy="tensor")
    fp8("ct-fp8-channel", 19, 70, torch.bfloat16, strategy="channel")
    fp8("ct-fp8-block", 32, 96, torch.float32, strategy="block", block_structure=[16, 32])
    # The old release has no such module.
    from compressed_tensors.compressors.nvfp4 import base as fp4_compressor

    # By itself it would round the weights to bf16.
    unpack = functools.partial(fp4_compressor.unpack_fp4_from_uint8, dtype=torch.float32)
    fp4_compressor.unpack_fp4_from_uint8 = unpack
    fp4 = functools.partial(write, n=19, k=96, dtype=torch.float32, num_bits=4, type="float")
    in_e4m3 = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}
    fp4("ct-nvfp4", layout="nvfp4-pack-quantized", **in_e4m3)
    fp4("ct-mxfp4", layout="mxfp4-pack-quantized", scale_dtype=torch.uint8)


if __name__ == "__main__":
    main()
