"""GPTQ and AWQ fixtures from GPTQModel's packers. make_woq_fixtures.py runs this.

The weights are rounded to nearest: calibration would change the values but not the layout.
"""

import fixture
import gptqmodel
import torch
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear
from gptqmodel.quantization import FORMAT, Quantizer
from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm
from gptqmodel.quantization.config import AWQConfig, GPTQConfig
from gptqmodel.utils.model import (
    convert_gptq_v1_to_v2_format_module,
    convert_gptq_v2_to_v1_format_module,
)

N, K, GROUP = 24, 96, 32
# Offloading would put the name of a temporary folder in config.json.
SETTINGS = {"group_size": GROUP, "sym": False, "offload_to_disk": False}


def quantize(
    values: torch.Tensor, bits: int, g_idx: torch.Tensor
) -> tuple[torch.nn.Linear, torch.Tensor, torch.Tensor]:
    """What a packer takes: a layer of rounded weights, and [N, G] scales and zero points."""
    quantizer = Quantizer(GPTQConfig(bits=bits, **SETTINGS))
    quantizer.configure(perchannel=True)
    linear = torch.nn.Linear(K, len(values), bias=False)
    scales, zeros = [], []
    for index, group in enumerate(values.split(GROUP, dim=1)):
        quantizer.find_params(group, weight=True)
        linear.weight.data[:, g_idx == index] = quantizer.quantize(group)
        scales.append(quantizer.scale)
        zeros.append(quantizer.zero)
    return linear, torch.cat(scales, dim=1), torch.cat(zeros, dim=1)


def write_gptq(
    case: str, bits: int, layout: FORMAT, order: bool = False, skew: float = 0.75
) -> None:
    v1 = layout == FORMAT.GPTQ
    config = GPTQConfig(bits=bits, desc_act=order, format=layout, **SETTINGS)
    g_idx = fixture.shuffled_groups(case, K, GROUP)
    if not order:
        g_idx = g_idx.sort().values
    # Narrower zero points fill whole words only in 32 rows.
    n = N if bits >= 4 else 32
    values = fixture.weights(case, n, K, GROUP, skew=skew)
    linear, scales, zeros = quantize(values, bits, g_idx)
    assert (zeros.min() == 0) == (skew > 1), "only skewed weights have a zero point of 0"

    layer = TorchLinear(bits, GROUP, sym=False, desc_act=order, in_features=K, out_features=n)
    layer.pack_original(linear, scales, zeros, g_idx)
    if v1:
        convert_gptq_v2_to_v1_format_module(layer, config)
    stored = {suffix: tensor.clone() for suffix, tensor in layer.state_dict().items()}
    if v1:
        convert_gptq_v1_to_v2_format_module(layer, bits, torch.int32)
    layer.scales = layer.scales.float()
    fixture.save(case, stored, layer.dequantize_weight().T)
    if bits == 3:
        # As `save_quantized` does. Its version decides what v1 means.
        config.meta_set_versionable("quantizer", [f"gptqmodel:{gptqmodel.__version__}"])
    fixture.save_config(case, config.to_dict())


def write_awq(case: str) -> None:
    layer = AwqTorchLinear(4, GROUP, sym=False, desc_act=False, in_features=K, out_features=N)
    layer.pack(*quantize(fixture.weights(case, N, K, GROUP), 4, torch.arange(K) // GROUP))
    transposed = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, GROUP)
    fixture.save(case, layer.state_dict(), transposed.T)
    config = AWQConfig(bits=4, format=FORMAT.GEMM, **SETTINGS)
    fixture.save_config(case, config.to_dict())


def main() -> None:
    write_gptq("gptq-v1-int4", 4, FORMAT.GPTQ)
    write_gptq("gptq-v1-int4-order", 4, FORMAT.GPTQ, order=True)
    write_gptq("gptq-v1-int4-borrow", 4, FORMAT.GPTQ, skew=1.2)
    write_gptq("gptq-v2-int4", 4, FORMAT.GPTQ_V2, skew=1.2)
    write_gptq("gptq-v1-int8", 8, FORMAT.GPTQ)
    write_gptq("gptq-v1-int2", 2, FORMAT.GPTQ, skew=1.2)
    write_gptq("gptq-v1-int3", 3, FORMAT.GPTQ, order=True, skew=1.2)
    write_gptq("gptq-v2-int3", 3, FORMAT.GPTQ_V2, skew=1.2)
    write_awq("awq-int4")


if __name__ == "__main__":
    main()
