"""Fixtures from MLX. make_woq_fixtures.py runs this."""

import json

import fixture
import mlx.core as mx


def write(
    case: str, bits: int, group_size: int, dtype: mx.Dtype, mode: str = "affine", count: int = 1
) -> None:
    values = mx.array(fixture.weights(case, count * 10, 128, group_size).numpy()).astype(dtype)
    values = values.reshape(count, 10, -1) if count > 1 else values
    codes, *numbers = mx.quantize(values, group_size, bits, mode)
    names = ("layer.weight", "layer.scales", "layer.biases")
    tensors = dict(zip(names, (codes, *numbers), strict=False))
    # It dequantizes in the type of the scales.
    numbers = [part.astype(mx.float32) if mode == "affine" else part for part in numbers]
    settings = {"group_size": group_size, "bits": bits, "mode": mode}
    tensors["expected"] = mx.dequantize(codes, *numbers, **settings, dtype=mx.float32)
    mx.save_safetensors(str(fixture.folder(case) / "model.safetensors"), tensors, {"format": "mlx"})
    (fixture.folder(case) / "config.json").write_text(json.dumps({"quantization": settings}) + "\n")


def main() -> None:
    for bits, group_size in ((2, 128), (3, 64), (5, 32), (6, 64), (8, 64)):
        write(f"mlx-int{bits}", bits, group_size, mx.bfloat16 if bits % 2 else mx.float16)
    write("mlx-int4-experts", 4, 64, mx.bfloat16, count=3)
    write("mlx-mxfp4", 4, 32, mx.bfloat16, "mxfp4")
    write("mlx-nvfp4", 4, 16, mx.bfloat16, "nvfp4")
    write("mlx-mxfp8", 8, 32, mx.bfloat16, "mxfp8")


if __name__ == "__main__":
    main()
