"""Data-free quantization with compressed-tensors: each group's range sets its scale and zero."""

from typing import Any

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam


def compress(
    model: torch.nn.Module,
    weights: dict[str, Any],
    layout: str = "pack-quantized",
    g_idx: torch.Tensor | None = None,
) -> ModelCompressor:
    """Quantize and pack every linear layer but the output head, in place."""
    scheme = {"targets": ["Linear"], "weights": weights}
    config = QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for layer in model.modules():
        if not hasattr(layer, "weight_scale"):
            continue
        values = layer.weight.data
        if g_idx is not None:
            layer.weight_g_idx.data.copy_(g_idx)
            values = values[:, g_idx.argsort()]
        arguments = layer.quantization_scheme.weights
        if arguments.block_structure:
            rows, columns = arguments.block_structure
            values = values.unflatten(1, (-1, columns)).unflatten(0, (-1, rows)).transpose(1, 2)
        groups = values.reshape(*layer.weight_scale.shape, -1)
        factor = getattr(layer, "weight_global_scale", None)
        if factor is not None:
            factor.data.copy_(generate_gparam(values.min(), values.max()))
        scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments, factor)
        layer.weight_scale.data.copy_(scale)
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data.copy_(zero)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=layout)
    compressor.compress_model(model)
    return compressor
