"""FP8 and FP4 fixtures from ModelOpt and transformers. make_woq_fixtures.py runs this."""

import json
from types import SimpleNamespace

import fixture
import torch
from safetensors.torch import save_file
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

# ModelOpt still uses this decorator, which PyTorch has dropped.
torch.jit.script = lambda function: function
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, NVFP4QTensor  # noqa: E402


def save_modelopt(
    case: str, algorithm: str, layer: dict[str, torch.Tensor], expected: torch.Tensor
) -> None:
    fixture.save(case, layer | {"input_scale": torch.tensor(0.5)}, expected)
    fixture.save_config(case, {"quant_method": "modelopt", "quant_algo": algorithm})
    side = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": algorithm}}
    (fixture.folder(case) / "hf_quant_config.json").write_text(json.dumps(side) + "\n")


def write_modelopt() -> None:
    codes, scale = FP8QTensor.quantize(fixture.weights("modelopt-fp8", 19, 64, 32))
    layer = {"weight": codes._quantized_data, "weight_scale": scale}
    save_modelopt("modelopt-fp8", "FP8", layer, codes.dequantize(scale=scale))

    codes, scale, factor = NVFP4QTensor.quantize(fixture.weights("modelopt-nvfp4", 19, 96, 16), 16)
    layer = {"weight": codes._quantized_data, "weight_scale": scale, "weight_scale_2": factor}
    expected = codes.dequantize(scale=scale, double_scale=factor, block_sizes={-1: 16})
    save_modelopt("modelopt-nvfp4", "NVFP4", layer, expected)


def write_blocks(case: str, n: int, k: int, block: tuple[int, int], scale_format: str) -> None:
    config = FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_format)
    owner = SimpleNamespace(quantization_config=config)
    stored = Fp8Quantize(owner).convert({"layer.weight": fixture.weights(case, n, k, 32)})
    expected = Fp8Dequantize(owner)._dequantize_one(*stored.values(), torch.float32)
    fixture.save(case, {name.split(".")[1]: tensor for name, tensor in stored.items()}, expected)
    fixture.save_config(case, config.to_dict())


def write_gpt_oss(case: str, count: int, n: int, k: int) -> None:
    """Its own quantizer needs a GPU, so ModelOpt's makes the bytes. transformers reads them."""
    codes, scales = MXFP4QTensor.quantize(fixture.weights(case, count * n, k, 32), 32)
    blocks, scales = codes._quantized_data.view(count, n, -1, 16), scales.view(count, n, -1)
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    tensors = {"layer_blocks": blocks, "layer_scales": scales, "expected": expected.contiguous()}
    save_file(tensors, fixture.folder(case) / "model.safetensors")
    fixture.save_config(case, {"quant_method": "mxfp4"})


def main() -> None:
    write_modelopt()
    write_blocks("fp8-block", 128, 256, (128, 128), "float")
    write_blocks("fp8-block-powers", 32, 96, (16, 32), "ue8m0")
    write_gpt_oss("gpt-oss-mxfp4", 3, 10, 96)


if __name__ == "__main__":
    main()
